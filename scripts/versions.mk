# `make test-versions`: the sources must compile, without a warning, with the oldest and the newest compiler and libraries
# that conda-forge has of those in supported systems. The oldest are Ubuntu 22.04's, and Debian 13's cpp-httplib.
COMPILER_oldest := gxx_linux-64=11.4.0 sysroot_linux-64=2.34 openssl=3.0.2
LIBRARIES_oldest := fmt=8.1.1 cli11=2.3.1 nlohmann_json=3.10.5 cpp-httplib=0.18.7 libcurl=7.81.0 pcre2=10.37 \
  libutf8proc=2.7.0 libedit=3.1.20191231 gtest=1.11.0 libjpeg-turbo=2.1.1 libpng=1.6.37 libwebp-base=1.2.2 libexif=0.6.21
COMPILER_newest := gxx_linux-64=16.2.0 sysroot_linux-64=2.34 openssl=4.0.1
LIBRARIES_newest := fmt=12.2.0 cli11=2.7.2 nlohmann_json=3.12.0 cpp-httplib=0.43.2 libcurl=8.23.0 pcre2=10.47 \
  libutf8proc=2.11.3 libedit=3.1.20260512 gtest=1.18.0 libjpeg-turbo=3.2.0 libpng=1.6.59 libwebp-base=1.6.0 libexif=0.6.26
VERSION_TESTS := test-versions/oldest test-versions/newest

ifeq ($(and $(shell command -v micromamba),$(filter x86_64,$(MACHINE))),)
test-versions:
	@echo "SKIPPED: $@ needs micromamba on PATH, and x86-64"
else
test-versions: $(VERSION_TESTS)
endif

# Only headers are used, so the libraries come without what they depend on. OpenSSL comes with the compiler, where their
# bounds do not choose its version. The system gives only libcsv, Expat, md4c and minizip.
$(VERSION_TESTS): COMPILER = $(DEV_CACHE)/$*-compiler
$(VERSION_TESTS): LIBRARIES = $(DEV_CACHE)/$*-libraries
$(VERSION_TESTS): CHECK_SYNTAX = $(COMPILER)/bin/x86_64-conda-linux-gnu-g++ $(filter-out -M%,$(COMMON_FLAGS)) $(GCC_FLAGS) \
  -Werror -fsyntax-only -isystem $(COMPILER)/include -isystem $(LIBRARIES)/include -idirafter /usr/include \
  -idirafter /usr/include/minizip
$(VERSION_TESTS): test-versions/%: $(JSONCONS_READY) | have-packages
	@scripts/conda_env.sh $(COMPILER) $(COMPILER_$*)
	@scripts/conda_env.sh $(LIBRARIES) --no-deps $(LIBRARIES_$*)
	@$(CHECK_SYNTAX) $(call together,runtime/api/library.cpp $(PROGRAM_SOURCES) $(PLATFORM_SOURCES) $(TEST_SOURCES))
	@$(CHECK_SYNTAX) $(JSONCONS_FLAGS) runtime/text/schema_validator.cpp runtime/cli/left_out.cpp
	@$(CHECK_SYNTAX) $(VISION_SOURCES)
	@$(foreach isa,$(ISAS),$(CHECK_SYNTAX) $(ISA_FLAGS_$(isa)) backends/$(isa).cpp &&) true
	@echo "PASSED: the sources compile with the $* versions"

.PHONY: test-versions $(VERSION_TESTS)
