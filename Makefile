# `make` builds ./inference-x. `make chat` and `make test` also install what is missing.
BUILD ?= build
BIN ?= inference-x
OPTIMIZE ?= -O2
# What is slow to fetch outlives `make clean`, and serves every clone.
DEV_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/inference-x-dev

# The system and the processor that the compiler builds for.
TRIPLE := $(shell $(CXX) -dumpmachine 2>/dev/null)
SYSTEM := $(if $(findstring apple,$(TRIPLE)),macos,linux)
MACHINE := $(patsubst arm64,aarch64,$(firstword $(subst -, ,$(TRIPLE))))
# Apple's Clang has no OpenMP. Without it the threads come from a pool of our own.
OPENMP := $(shell echo 'int main() {}' | $(CXX) -fopenmp -include omp.h -x c++ - -o /dev/null 2>/dev/null && echo -fopenmp || echo -fopenmp-simd)
ifeq ($(SYSTEM),macos)
HOMEBREW := $(shell brew --prefix 2>/dev/null)
export CPLUS_INCLUDE_PATH ?= $(if $(HOMEBREW),$(HOMEBREW)/include)
SYSTEM_LIBS := $(if $(HOMEBREW),-L$(HOMEBREW)/lib) -liconv
endif

IMAGE_PACKAGES := libjpeg libpng libwebp libwebpdemux libexif
PACKAGES := libcurl libpcre2-8 libutf8proc libedit libcrypto expat md4c minizip zlib $(IMAGE_PACKAGES)
# Contraction is off because fused and unfused multiply-adds round differently; kernels say which they mean.
COMMON_FLAGS := -std=c++20 -I. -I$(BUILD) $(OPENMP) -ffp-contract=off -fno-math-errno -DFMT_HEADER_ONLY -Wall -Wextra -MMD -MP
PACKAGE_FLAGS = $(patsubst -I%,-isystem %,$(HTTPLIB_FLAGS) $(shell pkg-config --cflags $(PACKAGES)))
PACKAGE_LIBS = $(HTTPLIB_LIBS) $(shell pkg-config --libs $(PACKAGES)) $(SYSTEM_LIBS) -lcsv
LINK = $(CXX) $(OPENMP) $(LDFLAGS)

ISAS_x86_64 := avx2 avx_vnni avx512 avx512_vnni
ISAS_aarch64 := neon neon_dot neon_i8mm
ALL_ISAS := $(ISAS_$(MACHINE)) scalar
# KERNELS=native builds only the best kernels that this CPU runs, and links those that are built already.
ISAS := $(ALL_ISAS)
ifeq ($(KERNELS),native)
BUILT_ISAS := $(basename $(notdir $(wildcard $(BUILD)/backends/*.o)))
ISAS := $(filter $(or $(shell scripts/native_isa.sh),$(ALL_ISAS)) scalar $(BUILT_ISAS),$(ALL_ISAS))
endif
ISA_FLAGS_neon_dot := -march=armv8.2-a+dotprod
ISA_FLAGS_neon_i8mm := -march=armv8.2-a+dotprod+i8mm
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c -mprfchw
ISA_FLAGS_avx_vnni := $(ISA_FLAGS_avx2) -mavxvnni
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
ISA_FLAGS_avx512_vnni := $(ISA_FLAGS_avx512) -mavx512vnni

# One statement a line: no comma chains. Clang also warns of what GCC 12's library does inside std::stable_sort.
CLANG_FLAGS := -Wcomma -Werror=comma -Wno-deprecated-declarations
# GCC 13 and later take any reference that a function returns for one to its temporary argument, such as a JSON key.
GCC_FLAGS := -Wno-dangling-reference
# Both compilers' schedulers bunch the tiles' prefetches together, so the kernels are built without them.
ifneq ($(or $(CROSS),$(findstring clang,$(shell $(CXX) --version))),)
COMMON_FLAGS += $(CLANG_FLAGS)
KERNEL_FLAGS := -mllvm -enable-misched=false $(if $(filter x86_64,$(MACHINE)),-fomit-frame-pointer)
else
HOST_FLAGS := $(GCC_FLAGS)
KERNEL_FLAGS := -fno-schedule-insns -fno-schedule-insns2
endif

BACKENDS := $(patsubst %.cpp,$(BUILD)/%.o,$(ISAS:%=backends/%.cpp))
PROGRAM_SOURCES := $(sort $(wildcard runtime/cli/units/*.cpp)) infer.cpp
VALIDATOR := $(BUILD)/runtime/text/schema_validator.o
VISION_SOURCES := $(sort $(wildcard runtime/image/*.cpp runtime/vision/*.cpp))
VISION := $(BUILD)/vision.o
# The system's own part of runtime/platform/. Only the program has a terminal and sockets.
PLATFORM_FOLDER := runtime/platform/$(if $(filter windows,$(SYSTEM)),windows,posix)
PLATFORM_SOURCES := $(wildcard runtime/platform/$(SYSTEM).cpp) $(filter-out %/line_input.cpp,$(wildcard $(PLATFORM_FOLDER)/*.cpp))
PLATFORM := $(BUILD)/platform.o
PROGRAM_SOURCES += $(PLATFORM_FOLDER)/line_input.cpp runtime/platform/sockets.cpp
PROGRAM_OBJECTS := $(PROGRAM_SOURCES:%.cpp=$(BUILD)/%.o) $(BUILD)/page_files.o
# What any program that runs a model needs.
BASE_OBJECTS := $(BACKENDS) $(BUILD)/absent_kernels.o $(PLATFORM)
# Compiled once for the program, the C library and the tests.
SHARED_OBJECTS := $(BASE_OBJECTS) $(VALIDATOR) $(VISION)

# Some sources as one translation unit, so that the headers that they share are compiled once.
together = $(addprefix -include ,$(wordlist 2,$(words $(1)),$(1))) $(firstword $(1))

# For a link's recipe: it names the commit, and sums the objects.
COMMIT = $(or $(shell test -e .git && git describe --always --dirty --abbrev=12 --exclude '*' 2>/dev/null),unknown)
STAMP = -std=c++20 -I. -DIX_COMMIT='"$(COMMIT)"' -DIX_BUILD="\"$$(cat $^ | cksum)\"" core/version.cpp

$(BIN): $(PROGRAM_OBJECTS) $(SHARED_OBJECTS)
	$(LINK) $(STAMP) $^ $(PACKAGE_LIBS) -o $@

$(BUILD)/backends/%.o: backends/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -O2 -fPIC $(KERNEL_FLAGS) $(ISA_FLAGS_$*) $(CXXFLAGS) -c $< -o $@

# An empty table for each ISA that is left out. The file is written only when they change, and then all is linked again.
$(BUILD)/absent_kernels.cpp: have-packages
	@mkdir -p $(@D)
	@{ echo '#include "core/kernel_table.h"'; sed -n 's/^extern constinit \(.*\) = .*/namespace ix { extern \1 = {}; }/p' \
	  $(patsubst %,backends/%.cpp,$(filter-out $(ISAS),$(ALL_ISAS))) /dev/null; } >$@.new
	@if cmp -s $@.new $@; then rm $@.new; else mv $@.new $@; fi
$(BUILD)/absent_kernels.o: $(BUILD)/absent_kernels.cpp
	$(CXX) $(COMMON_FLAGS) -fPIC $(CXXFLAGS) -c $< -o $@

$(PLATFORM): $(PLATFORM_SOURCES)
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -O1 -fPIC $(CXXFLAGS) -c $(call together,$(PLATFORM_SOURCES)) -o $@

# Loops over pixels are too slow for any use unless they are optimized.
$(VISION): $(VISION_SOURCES)
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) $(HOST_FLAGS) -O2 -fPIC -fvisibility-inlines-hidden -fno-semantic-interposition $(PACKAGE_FLAGS) $(CXXFLAGS) \
	  -c $(call together,$(VISION_SOURCES)) -o $@

$(BUILD)/runtime/cli/units/options.o $(BUILD)/tests/%.o: OPTIMIZE := -O0
$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) $(HOST_FLAGS) $(OPTIMIZE) $(PACKAGE_FLAGS) $(CXXFLAGS) -c $< -o $@

# A global function there would be built for a newer CPU, and the linker might keep that copy for all of them.
check-backends: $(BACKENDS)
	@! nm -C --defined-only $^ | grep ' [TW] '

# The start of the hash in scripts/NAME-source.txt.
pin_of = $(shell sed -n 's/.*sha256:\(.\{12\}\).*/\1/p' scripts/$(1)-source.txt)

include scripts/httplib.mk scripts/jsoncons.mk scripts/page.mk scripts/unit_tests.mk scripts/library.mk scripts/wasm.mk scripts/install.mk
include scripts/mpi.mk scripts/chat.mk scripts/tasks.mk scripts/fuzz.mk scripts/versions.mk scripts/cross/cross.mk scripts/cross/dist.mk

clean:
	rm -rf $(BUILD) $(BIN) $(MPI_BIN)

# Without this, make would try to build the included lists of dependencies.
%.d: ;

.PHONY: check-backends clean
.SECONDARY:
-include $(patsubst %.o,%.d,$(PROGRAM_OBJECTS) $(SHARED_OBJECTS))
