# `make windows`, `make macos`, `make linux-x86_64` and `make linux-aarch64`: the program as one file for that system, built
# on Debian or Ubuntu with Zig's Clang. Each runs this Makefile again, with CROSS set.
CROSS_TARGETS := windows macos linux-x86_64 linux-aarch64
TRIPLE_windows := x86_64-windows-gnu
TRIPLE_macos := aarch64-macos.13.3
TRIPLE_linux-x86_64 := x86_64-linux-gnu.2.28
TRIPLE_linux-aarch64 := aarch64-linux-gnu.2.28

CROSS_CACHE := $(DEV_CACHE)/cross
CROSS_SOURCES := $(CROSS_CACHE)/sources
# The libraries serve every clone, until a pin or a recipe changes.
CROSS_RECIPES := $(addprefix scripts/cross/,libraries.mk sources.txt zig-requirements.txt)
cross_prefix = $(CROSS_CACHE)/$(TRIPLE_$(1))-$(firstword $(shell cat $(CROSS_RECIPES) | cksum))
cross_system = $(firstword $(subst -, ,$(1)))
cross_suffix = $(if $(filter windows,$(1)),.exe)
cross_program = $(BUILD)/$(1)/inference-x$(call cross_suffix,$(1))
# The shell looks for it, once it is installed.
ZIG = $$(echo $(CROSS_CACHE)/zig/lib/*/site-packages/ziglang/zig)
export ZIG_GLOBAL_CACHE_DIR := $(CROSS_CACHE)/zig-cache
export ZIG_LOCAL_CACHE_DIR := $(ZIG_GLOBAL_CACHE_DIR)

# Zig would drop the assertions, and at -O0 passes a flag that Clang does not use. This fmt's check of format strings fails
# with this Clang; the native build makes it.
CROSS_FLAGS := -UNDEBUG -Wno-unused-command-line-argument -DFMT_CONSTEVAL= -Werror -DCURL_STATICLIB -DPCRE2_STATIC -DUTF8PROC_STATIC -DXML_STATIC
# Zig's own iconv.h comes before ours, and names the functions of a library that is not part of libSystem.
CROSS_FLAGS_macos := -Diconv=libiconv -Diconv_open=libiconv_open -Diconv_close=libiconv_close
CROSS_FLAGS_windows := -DWIN32_LEAN_AND_MEAN -DNOMINMAX -DNOGDI -D_POSIX_THREAD_SAFE_FUNCTIONS -DCPPHTTPLIB_LISTEN_BACKLOG=SOMAXCONN

# $(call cross_make,TARGET) GOAL...
cross_make = $(MAKE) $(PARALLEL) CROSS=$(1) SYSTEM=$(call cross_system,$(1)) TRIPLE=$(TRIPLE_$(1)) BUILD=$(BUILD)/$(1) \
  BIN=$(call cross_program,$(1)) CXX=$(call cross_prefix,$(1))/bin/c++ OPENMP=-fopenmp-simd HTTPLIB=pinned \
  JSONCONS=$(CROSS_SOURCES)/jsoncons/include GTEST_SOURCE=$(CROSS_SOURCES)/googletest/googletest

cross-tools:
	@scripts/packages.sh install download zig
	@scripts/venv.sh $(CROSS_CACHE)/zig scripts/cross/zig-requirements.txt
	@scripts/cross/sources.sh fetch $(CROSS_SOURCES)

$(CROSS_TARGETS:%=cross-libraries/%): cross-libraries/%: cross-tools
	@mkdir -p $(call cross_prefix,$*)
	@$(MAKE) $(PARALLEL) --silent -C $(call cross_prefix,$*) -f $(CURDIR)/scripts/cross/libraries.mk MAKEOVERRIDES= \
	  SYSTEM=$(call cross_system,$*) TRIPLE=$(TRIPLE_$*) SOURCES=$(CROSS_SOURCES) ZIG=$(ZIG)

$(CROSS_TARGETS): %: cross-libraries/%
	+@$(call cross_make,$*) $(call cross_program,$*)

$(CROSS_TARGETS:%=unit-tests/%): unit-tests/%: cross-libraries/%
	+@$(call cross_make,$*) $(BUILD)/$*/unit_tests$(call cross_suffix,$*)

# The code that only Windows or macOS compiles.
TIDY_FILES_windows := $(wildcard runtime/platform/windows/*.cpp) runtime/platform/sockets.cpp
TIDY_FILES_macos := runtime/platform/macos.cpp runtime/platform/sockets.cpp runtime/platform/posix/files.cpp
tidy-cross/windows tidy-cross/macos: tidy-cross/%: cross-tools
	@scripts/cross/tidy.sh $(ZIG) $(firstword $(TIDY_FILES_$*)) $(filter-out $(firstword $(TIDY_FILES_$*)),$(call together,$(TIDY_FILES_$*))) \
	  -target $(TRIPLE_$*) -std=c++20 -I. -isystem $(CROSS_SOURCES)/fmtlib/include -DFMT_HEADER_ONLY $(CLANG_FLAGS) $(CROSS_FLAGS) $(CROSS_FLAGS_$*)
tidy: tidy-cross/windows tidy-cross/macos

ifdef CROSS
CROSS_PREFIX := $(dir $(CXX))..
NEEDED_PACKAGES := zig
GTEST_LIBS :=
$(UNIT_TEST_PROGRAM): $(BUILD)/gtest-all.o $(BUILD)/gtest_main.o

override CXXFLAGS += -isystem $(CROSS_PREFIX)/include $(CROSS_FLAGS) $(CROSS_FLAGS_$(SYSTEM))
PACKAGE_FLAGS := -isystem $(HTTPLIB_COPY) -isystem $(GTEST_SOURCE)/include
PACKAGE_LIBS := $(wildcard $(CROSS_PREFIX)/lib/*.a)
override LDFLAGS += -O2 -s

# Zig names processors in its own way.
ARM_BASELINE := $(if $(filter macos,$(SYSTEM)),apple_m1,generic+v8_2a)
ISA_FLAGS_neon_dot := -mcpu=$(ARM_BASELINE)+dotprod
ISA_FLAGS_neon_i8mm := -mcpu=$(ARM_BASELINE)+dotprod+i8mm

ifeq ($(SYSTEM),windows)
PACKAGE_LIBS += -lws2_32 -lbcrypt -lcrypt32 -lsecur32 -liphlpapi -lapi-ms-win-core-synch-l1-2-0
override LDFLAGS += -Wl,--stack,8388608
$(BIN) $(UNIT_TEST_PROGRAM): $(BUILD)/manifest.res
$(BUILD)/manifest.res: runtime/platform/windows/inference-x.manifest
	@mkdir -p $(@D)
	echo '1 24 "$(abspath $<)"' >$(@:.res=.rc)
	$(CROSS_PREFIX)/bin/rc /:auto-includes none /fo $@ -- $(@:.res=.rc)
endif
endif

.PHONY: cross-tools tidy-cross/windows tidy-cross/macos $(CROSS_TARGETS) $(CROSS_TARGETS:%=cross-libraries/%) $(CROSS_TARGETS:%=unit-tests/%)
