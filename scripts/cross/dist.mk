# `make dist`: what a release offers, in $(DIST). RELEASE_URL is the folder from which it will be downloaded.
DIST := $(BUILD)/dist
RELEASE_URL ?= file://$(abspath $(DIST))
HOMEPAGE ?= $(RELEASE_URL)
DIST_NAME := inference-x-$(VERSION)
ARCHIVE_windows := windows-x86_64.zip
ARCHIVE_macos := macos-arm64.tar.gz
ARCHIVE_linux-x86_64 := linux-x86_64.tar.gz
ARCHIVE_linux-aarch64 := linux-aarch64.tar.gz
PINNED_HTTPLIB := $(DEV_CACHE)/cpp-httplib-$(call pin_of,httplib)

dist: page-libraries $(CROSS_TARGETS)
	@scripts/packages.sh install dist
	rm -rf $(DIST)
	mkdir -p $(DIST)
	$(foreach target,$(CROSS_TARGETS),scripts/cross/archive.sh $(call cross_program,$(target)) \
	  $(DIST)/$(DIST_NAME)-$(ARCHIVE_$(target)) $(CROSS_CACHE) $(PINNED_HTTPLIB) $(PAGE_LIBRARIES) &&) true
	git archive --prefix=$(DIST_NAME)/ --output $(DIST)/$(DIST_NAME)-sources.tar HEAD
	tar --append --file $(DIST)/$(DIST_NAME)-sources.tar -C $(CROSS_SOURCES) libcsv libexif node-iconv
	gzip $(DIST)/$(DIST_NAME)-sources.tar
	cd $(DIST) && sha256sum * >SHA256SUMS
	sed -n 's/^\([0-9a-f]*\)  $(DIST_NAME)-\(.*\)\.tar\.gz$$/s|@\2@|\1|/p' $(DIST)/SHA256SUMS | sed -f - -e 's|@VERSION@|$(VERSION)|' \
	  -e 's|@URL@|$(RELEASE_URL)|' -e 's|@HOMEPAGE@|$(HOMEPAGE)|' packaging/inference-x.rb.in >$(DIST)/inference-x.rb

# The archives' contents, and the two programs for Linux; that for AArch64 runs under qemu, whose glibc has no modules
# for other encodings, and which is too slow for the long batch run.
test-dist: dist
	@scripts/packages.sh install python emulator cross sanitizer
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	IX_DIST=$(abspath $(DIST)) $(VENV)/bin/python -m pytest tests/dist
	IX_BINARY=$(abspath $(call cross_program,linux-x86_64)) $(VENV)/bin/python -m pytest tests/portable
	IX_BINARY=$(abspath tests/dist/under_qemu) IX_ARM_PROGRAM=$(abspath $(call cross_program,linux-aarch64)) \
	  $(VENV)/bin/python -m pytest tests/portable -k 'not another_encoding and not killed_resumes'

.PHONY: dist test-dist
