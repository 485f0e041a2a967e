# `make install`, `make deb` and `make static`.
PREFIX ?= /usr/local
TARGET = $(DESTDIR)$(PREFIX)

install: $(BIN)
	install -D -m 755 $(BIN) "$(TARGET)/bin/inference-x"
	install -D -m 644 packaging/inference-x.bash "$(TARGET)/share/bash-completion/completions/inference-x"
	install -D -m 644 -t "$(TARGET)/share/doc/inference-x" README.md ARCHITECTURE.md LICENSE
	install -D -m 644 -t "$(TARGET)/share/doc/inference-x/docs" docs/*
	packaging/man_page.sh $(abspath $(BIN)) "$(PREFIX)/share/doc/inference-x" >$(BUILD)/inference-x.1
	install -D -m 644 -t "$(TARGET)/share/man/man1" $(BUILD)/inference-x.1
	sed 's|@PREFIX@|$(PREFIX)|' packaging/inference-x.service >$(BUILD)/inference-x.service
	install -D -m 644 -t "$(TARGET)/lib/systemd/system" $(BUILD)/inference-x.service

install-lib: lib
	install -D -m 644 -t "$(TARGET)/include" $(SDK)/include/inference-x.h
	install -D -m 644 -t "$(TARGET)/lib/pkgconfig" $(SDK)/lib/pkgconfig/inference-x.pc
	install -m 644 $(SDK)/lib/libinference-x.so.0 "$(TARGET)/lib"
	ln -sf libinference-x.so.0 "$(TARGET)/lib/libinference-x.so"

uninstall:
	cd "$(TARGET)" && rm -rf bin/inference-x share/bash-completion/completions/inference-x share/doc/inference-x \
	  share/man/man1/inference-x.1 lib/systemd/system/inference-x.service \
	  include/inference-x.h lib/pkgconfig/inference-x.pc lib/libinference-x.so lib/libinference-x.so.0

# dpkg-shlibdeps wants to run beside a debian/control.
DEB := $(BUILD)/deb
deb:
	@scripts/packages.sh install build download package
	@$(MAKE) $(PARALLEL) $(BIN)
	rm -rf $(DEB)
	@$(MAKE) --no-print-directory install DESTDIR=$(DEB)/root PREFIX=/usr
	strip $(DEB)/root/usr/bin/inference-x
	gzip -9n $(DEB)/root/usr/share/man/man1/inference-x.1
	install -m 644 LICENSE $(DEB)/root/usr/share/doc/inference-x/copyright
	install -d -m 755 $(DEB)/debian $(DEB)/root/DEBIAN && touch $(DEB)/debian/control
	libraries=$$(cd $(DEB) && dpkg-shlibdeps -O root/usr/bin/inference-x) && printf '%s\n' 'Package: inference-x' \
	  'Version: $(VERSION)' "Architecture: $$(dpkg --print-architecture)" 'Maintainer: The inference-x authors' \
	  "Depends: $${libraries#*=}, ca-certificates" 'Section: science' 'Priority: optional' \
	  'Description: open language models on ordinary CPUs' ' A chat, a server and a batch runner for GGUF files.' \
	  >$(DEB)/root/DEBIAN/control
	dpkg-deb --root-owner-group --build $(DEB)/root $(BUILD)

# Debian has cpp-httplib only as a shared library, so this takes the pinned one, and objects of its own if the others do not.
STATIC := $(BUILD)/static
STATIC_HTTPLIB := $(patsubst system,pinned,$(HTTPLIB))
static:
	@HTTPLIB='$(STATIC_HTTPLIB)' scripts/packages.sh install build download sources static
	@$(MAKE) $(PARALLEL) HTTPLIB='$(STATIC_HTTPLIB)' STATIC=$(STATIC) $(if $(filter system,$(HTTPLIB)),BUILD=$(STATIC)/objects) \
	  $(STATIC)/inference-x

$(STATIC)/curl/libcurl.a: scripts/static_curl.sh
	rm -rf $(@D)
	$< $(@D) $(JOBS)

# Debian has md4c only as a shared library too.
$(STATIC)/md4c.o: scripts/cross/sources.txt
	scripts/cross/sources.sh fetch $(STATIC)/sources md4c
	$(CC) -O2 -w -c $(STATIC)/sources/md4c/src/md4c.c -o $@

$(STATIC)/inference-x: $(PROGRAM_OBJECTS) $(SHARED_OBJECTS) $(HTTPLIB_OBJECT) $(STATIC)/md4c.o $(STATIC)/curl/libcurl.a
	$(LINK) -static -s $(STAMP) $^ -lcsv \
	  $(shell pkg-config --static --libs libssl $(filter-out libcurl md4c,$(PACKAGES))) -o $@

.PHONY: install install-lib uninstall deb static
