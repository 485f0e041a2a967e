# Builds the libraries for one system as static ones, in the current folder: bin/ has the compilers, and include/ and lib/
# the results. cross.mk runs it with SYSTEM, TRIPLE (Zig's name of the target), ZIG and SOURCES.
PREFIX := $(CURDIR)
CC := $(PREFIX)/bin/cc
AR := $(PREFIX)/bin/ar
RANLIB := $(PREFIX)/bin/ranlib
CPU := $(firstword $(subst -, ,$(TRIPLE)))

LIBRARIES := crypto curl csv exif expat jpeg md4c minizip pcre2-8 png utf8proc webp z
LIBRARIES_windows := iconv
LIBRARIES_macos := iconv edit
LIBRARIES_linux := edit
all: $(patsubst %,lib/lib%.a,$(LIBRARIES) $(LIBRARIES_$(SYSTEM))) include/fmt

# For the large libraries, whose speed is in their assembly or in the network. windows.h would include every x86
# intrinsic, which takes three quarters of the time.
QUICK_CFLAGS := -O1 -w $(if $(filter windows,$(SYSTEM)),-D__X86INTRIN_H)

# Zig's defaults are for debugging.
tools:
	mkdir -p bin include lib work
	for tool in cc c++; do \
	  printf '#!/bin/sh\nexec "%s" %s -target %s -g0 -fno-sanitize=all "$$@"\n' '$(ZIG)' $$tool $(TRIPLE) >bin/$$tool; done
	for tool in ar ranlib rc; do printf '#!/bin/sh\nexec "%s" %s "$$@"\n' '$(ZIG)' $$tool >bin/$$tool; done
	chmod +x bin/*
	touch $@

include/fmt: | tools
	cp -R $(SOURCES)/cli11/include/CLI $(SOURCES)/nlohmann-json3/include/nlohmann $(SOURCES)/fmtlib/include/fmt include

# $(call start,NAME): a recipe's first line. It leaves the shell in an empty folder, and its output in a log.
start = set -e; echo 'Building $(1) for $(TRIPLE)'; rm -rf work/$(1); mkdir work/$(1); cd work/$(1); \
  exec 9>&2 >log 2>&1; trap '[ $$? = 0 ] || tail -n 30 log >&9' EXIT
# $(call compile,FLAGS AND FILES): for the libraries that need no configuring.
compile = for file in $(filter %.c,$(1)); do \
    $(CC) -O2 -w -I. -I$(PREFIX)/include $(filter-out %.c,$(1)) -c $$file -o $$(basename $$file .c).o; done; \
  $(AR) rcs $(PREFIX)/$@ *.o

lib/libz.a: | tools
	@$(call start,zlib); cp $(addprefix $(SOURCES)/zlib/,zlib.h zconf.h) $(PREFIX)/include; \
	  $(call compile,$(filter-out $(SOURCES)/zlib/gz%,$(wildcard $(SOURCES)/zlib/*.c)))

MINIZIP := $(SOURCES)/zlib/contrib/minizip
lib/libminizip.a: lib/libz.a
	@$(call start,minizip); cp $(addprefix $(MINIZIP)/,ioapi.h unzip.h zip.h) $(PREFIX)/include; \
	  $(call compile,-DNOCRYPT $(addprefix $(MINIZIP)/,ioapi.c unzip.c zip.c))

lib/libmd4c.a: | tools
	@$(call start,md4c); cp $(SOURCES)/md4c/src/md4c.h $(PREFIX)/include; $(call compile,$(SOURCES)/md4c/src/md4c.c)

PNG := $(SOURCES)/libpng1.6
lib/libpng.a: lib/libz.a
	@$(call start,libpng); cp $(PNG)/png.h $(PNG)/pngconf.h $(PREFIX)/include; \
	  cp $(PNG)/scripts/pnglibconf.h.prebuilt $(PREFIX)/include/pnglibconf.h; \
	  $(call compile,-DPNG_ARM_NEON_OPT=0 $(filter-out %/pngtest.c,$(wildcard $(PNG)/png*.c)))

WEBP := $(SOURCES)/libwebp
WEBP_FILES := $(wildcard $(patsubst %,$(WEBP)/src/%/*.c,dec demux dsp utils))
lib/libwebp.a: | tools
	@$(call start,libwebp); cp -R $(WEBP)/src/webp $(PREFIX)/include; \
	  $(call compile,-I$(WEBP) $(foreach file,$(WEBP_FILES),$(if $(findstring enc,$(notdir $(file))),,$(file))))

EXIF := $(SOURCES)/libexif
lib/libexif.a: | tools
	@$(call start,libexif); mkdir -p $(PREFIX)/include/libexif; cp $(EXIF)/libexif/*.h $(PREFIX)/include/libexif; \
	  echo '#include <stdint.h>' >$(PREFIX)/include/libexif/_stdint.h; echo '#define GETTEXT_PACKAGE ""' >config.h; \
	  $(call compile,-I$(EXIF) $(wildcard $(EXIF)/libexif/*.c $(EXIF)/libexif/*/*.c))

lib/libcsv.a: | tools
	@$(call start,libcsv); cp $(SOURCES)/libcsv/csv.h $(PREFIX)/include; $(call compile,$(SOURCES)/libcsv/libcsv.c)

lib/libutf8proc.a: | tools
	@$(call start,utf8proc); cp $(SOURCES)/utf8proc/utf8proc.h $(PREFIX)/include; \
	  $(call compile,-DUTF8PROC_STATIC $(SOURCES)/utf8proc/utf8proc.c)

# glibc has an iconv of its own, so Debian carries GNU libiconv only within this package. Its header gets POSIX's signature.
ICONV := $(SOURCES)/node-iconv
lib/libiconv.a: | tools
	@$(call start,libiconv); sed 's/const char\* \* inbuf/char** inbuf/' $(ICONV)/support/iconv.h >$(PREFIX)/include/iconv.h; \
	  $(call compile,-std=gnu11 -DICONV_CONST= -DENABLE_EXTRA=1 -I$(ICONV)/support $(ICONV)/deps/libiconv/lib/iconv.c \
	    $(ICONV)/support/localcharset.c)

PCRE2 := $(SOURCES)/pcre2/src
PCRE2_UNUSED := $(patsubst %,$(PCRE2)/pcre2_%.c,dftables fuzzsupport jit_match jit_misc jit_test printint ucptables)
lib/libpcre2-8.a: | tools
	@$(call start,pcre2); cp $(PCRE2)/pcre2.h.generic $(PREFIX)/include/pcre2.h; cp $(PCRE2)/config.h.generic config.h; \
	  cp $(PCRE2)/pcre2_chartables.c.dist pcre2_chartables.c; \
	  $(call compile,-I$(PCRE2) -DHAVE_CONFIG_H -DHAVE_MEMMOVE -DPCRE2_CODE_UNIT_WIDTH=8 -DPCRE2_STATIC -DSUPPORT_JIT -DSUPPORT_UNICODE \
	    pcre2_chartables.c $(filter-out $(PCRE2_UNUSED),$(wildcard $(PCRE2)/pcre2_*.c)))

CMAKE_SYSTEM_windows := Windows
CMAKE_SYSTEM_macos := Darwin
CMAKE_SYSTEM_linux := Linux
CMAKE := cmake -DCMAKE_SYSTEM_NAME=$(CMAKE_SYSTEM_$(SYSTEM)) -DCMAKE_SYSTEM_PROCESSOR=$(CPU) -DCMAKE_C_COMPILER=$(CC) \
  -DCMAKE_AR=$(AR) -DCMAKE_RANLIB=$(RANLIB) -DCMAKE_RC_COMPILER=$(PREFIX)/bin/rc -DCMAKE_INSTALL_NAME_TOOL=true \
  -DCMAKE_BUILD_TYPE=None -DCMAKE_POLICY_VERSION_MINIMUM=3.5 -DCMAKE_INSTALL_PREFIX=$(PREFIX) -DCMAKE_FIND_ROOT_PATH=$(PREFIX) \
  -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_LIBRARY=ONLY -DCMAKE_FIND_ROOT_PATH_MODE_PACKAGE=ONLY

# Its SIMD code needs NASM and gives the same pixels; decoding is a small part of reading a picture.
JPEG := $(SOURCES)/libjpeg-turbo
lib/libjpeg.a: | tools
	+@$(call start,libjpeg-turbo); \
	  $(CMAKE) -DCMAKE_C_FLAGS='-O2 -w' -DENABLE_SHARED=OFF -DWITH_SIMD=OFF -DWITH_TURBOJPEG=OFF $(JPEG); \
	  $(MAKE) jpeg-static; cp jconfig.h $(addprefix $(JPEG)/,jpeglib.h jmorecfg.h jerror.h) $(PREFIX)/include; cp libjpeg.a $(PREFIX)/$@

EXPAT := $(SOURCES)/expat/expat
lib/libexpat.a: | tools
	+@$(call start,expat); \
	  $(CMAKE) -DCMAKE_CXX_COMPILER=$(PREFIX)/bin/c++ -DCMAKE_C_FLAGS='-O2 -w' -DEXPAT_SHARED_LIBS=OFF -DEXPAT_DTD=OFF \
	    $(patsubst %,-DEXPAT_BUILD_%=OFF,DOCS EXAMPLES PKGCONFIG TESTS TOOLS) $(EXPAT); \
	  $(MAKE) expat; cp $(addprefix $(EXPAT)/lib/,expat.h expat_external.h) $(PREFIX)/include; cp libexpat.a $(PREFIX)/$@

OPENSSL_TARGET_windows := mingw64
OPENSSL_TARGET_macos := darwin64-arm64
OPENSSL_TARGET_linux := linux-$(CPU)
OPENSSL_UNUSED := shared module dso engine legacy autoload-config apps docs tests ui-console aria async bf blake2 camellia cast cmp cms \
  comp ct dgram dtls ec2m gost http idea md4 mdc2 nextprotoneg psk quic rc2 rc4 rmd160 seed siphash sm2 sm3 sm4 srp srtp ts whirlpool
# Windows does TLS itself, which leaves hashes and Ed25519.
OPENSSL_UNUSED_windows := argon2 chacha cmac des dh dsa ml-dsa ml-kem ocb ocsp poly1305 scrypt siv slh-dsa sock winstore
OPENSSL_LIBRARIES := libcrypto.a $(if $(filter-out windows,$(SYSTEM)),libssl.a)
# Zig has no CommonCrypto headers, which OpenSSL would use for its seed on macOS; getentropy() is as good.
lib/libcrypto.a: | tools
	+@$(call start,openssl); \
	  $(SOURCES)/openssl/Configure $(OPENSSL_TARGET_$(SYSTEM)) CC=$(CC) AR=$(AR) RANLIB=$(RANLIB) --openssldir=/etc/ssl \
	    CFLAGS='$(QUICK_CFLAGS) -DOPENSSL_NO_APPLE_CRYPTO_RANDOM' $(addprefix no-,$(OPENSSL_UNUSED) $(OPENSSL_UNUSED_$(SYSTEM))); \
	  $(MAKE) build_generated; $(MAKE) $(OPENSSL_LIBRARIES); mkdir -p $(PREFIX)/include/openssl; \
	  cp $(SOURCES)/openssl/include/openssl/*.h include/openssl/*.h $(PREFIX)/include/openssl; cp $(OPENSSL_LIBRARIES) $(PREFIX)/lib

CURL_TLS := $(if $(filter windows,$(SYSTEM)),SCHANNEL,OPENSSL)
CURL_OFF := BUILD_SHARED_LIBS BUILD_CURL_EXE BUILD_TESTING BUILD_EXAMPLES BUILD_LIBCURL_DOCS BUILD_MISC_DOCS ENABLE_CURL_MANUAL \
  CURL_USE_PKGCONFIG CURL_USE_LIBPSL CURL_USE_LIBSSH2 CURL_ZLIB CURL_BROTLI CURL_ZSTD USE_LIBIDN2 USE_NGHTTP2 PICKY_COMPILER
CURL_ON := HTTP_ONLY CURL_USE_$(CURL_TLS) $(addprefix CURL_DISABLE_,ALTSVC AWS COOKIES DOH HSTS INSTALL NTLM SRP WEBSOCKETS)
# With no certificates built in, the program looks for those of the system where it runs. On macOS, curl would link two
# frameworks for the sake of literal IPv4 addresses on IPv6-only networks.
lib/libcurl.a: $(if $(filter OPENSSL,$(CURL_TLS)),lib/libcrypto.a) | tools
	+@$(call start,curl); cp -R $(SOURCES)/curl source; \
	  sed -i 's/if(APPLE AND NOT ENABLE_ARES)/if(FALSE)/' source/CMakeLists.txt; \
	  sed -i '/define CURL_MACOS_CALL_COPYPROXIES/d' source/lib/curl_setup.h; \
	  $(CMAKE) -DCMAKE_C_FLAGS='$(QUICK_CFLAGS)' $(CURL_OFF:%=-D%=OFF) $(CURL_ON:%=-D%=ON) -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=none \
	    -DOPENSSL_ROOT_DIR=$(PREFIX) source; \
	  $(MAKE) libcurl_static; cp -R source/include/curl $(PREFIX)/include; cp lib/libcurl.a $(PREFIX)/$@

AUTOCONF_HOST := $(CPU)-$(if $(filter macos,$(SYSTEM)),apple-darwin,linux-gnu)
CONFIGURE_FLAGS := --host=$(AUTOCONF_HOST) --build=$(shell uname -m)-build-linux-gnu CC=$(CC) AR=$(AR) RANLIB=$(RANLIB) CFLAGS='$(QUICK_CFLAGS)' \
  CPPFLAGS=-I$(PREFIX)/include LDFLAGS=-L$(PREFIX)/lib
# It reads the descriptions of terminals from the system where it runs. With its usual type for speeds, it wants an obsolete header.
lib/libtinfo.a: | tools
	+@$(call start,ncurses); \
	  $(SOURCES)/ncurses/configure $(CONFIGURE_FLAGS) --with-build-cc=cc --with-termlib --disable-widec --with-ospeed=int \
	    $(addprefix --without-,ada cxx debug manpages progs tests) --with-default-terminfo-dir=/usr/share/terminfo \
	    --with-terminfo-dirs=/etc/terminfo:/lib/terminfo:/usr/share/terminfo; \
	  $(MAKE) -C include; $(MAKE) -C ncurses ../lib/libtinfo.a; \
	  cp include/termcap.h include/ncurses_dll.h $(PREFIX)/include; cp lib/libtinfo.a $(PREFIX)/$@

lib/libedit.a: lib/libtinfo.a
	+@$(call start,libedit); cp -pR $(SOURCES)/libedit source; cd source; touch aclocal.m4 configure config.h.in Makefile.in */Makefile.in; \
	  ./configure $(CONFIGURE_FLAGS) --disable-shared --disable-examples --disable-dependency-tracking; \
	  $(MAKE) -C src; cp src/histedit.h $(PREFIX)/include; cp src/.libs/libedit.a $(PREFIX)/$@

.PHONY: all
.DELETE_ON_ERROR:
