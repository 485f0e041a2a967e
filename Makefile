# `make` builds ./inference-x. `make chat` and `make test` also install what is missing.
BUILD ?= build
BIN ?= inference-x
OPTIMIZE ?= -O2

PACKAGES := cpp-httplib libpcre2-8 libutf8proc libedit openssl
# Contraction is off because fused and unfused multiply-adds round differently; kernels say which they mean.
COMMON_FLAGS := -std=c++20 -I. -fopenmp -ffp-contract=off -fno-math-errno -DFMT_HEADER_ONLY -Wall -Wextra -MMD -MP
PACKAGE_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(PACKAGES)))
PACKAGE_LIBS = $(shell pkg-config --libs $(PACKAGES))

ISAS := scalar
ifneq ($(filter x86_64%,$(shell $(CXX) -dumpmachine)),)
ISAS += avx2 avx512 avx512_vnni
endif
ISA_FLAGS_avx2 := -mavx2 -mfma -mf16c -mbmi2
ISA_FLAGS_avx512 := $(ISA_FLAGS_avx2) -mavx512f -mavx512bw -mavx512dq -mavx512vl
ISA_FLAGS_avx512_vnni := $(ISA_FLAGS_avx512) -mavx512vnni

BACKENDS := $(patsubst %.cpp,$(BUILD)/%.o,$(ISAS:%=backends/%.cpp))
FRONTS := $(patsubst %.cpp,$(BUILD)/%.o,infer.cpp $(wildcard runtime/cli/fronts/*.cpp))
UNIT_TESTS := $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard tests/*/*_test.cpp))

$(BIN): $(FRONTS) $(BACKENDS)
	$(CXX) -fopenmp $(LDFLAGS) $^ $(PACKAGE_LIBS) -o $@

$(BUILD)/backends/%.o: backends/%.cpp
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -O2 $(ISA_FLAGS_$*) $(CXXFLAGS) -c $< -o $@

$(BUILD)/tests/%.o: OPTIMIZE := -O0
$(BUILD)/%.o: %.cpp
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) $(OPTIMIZE) $(PACKAGE_FLAGS) $(CXXFLAGS) -c $< -o $@

$(BUILD)/unit_tests: $(UNIT_TESTS) $(BACKENDS)
	$(CXX) -fopenmp $(LDFLAGS) $^ $(PACKAGE_LIBS) -lgtest_main -lgtest -o $@

# One file's tests alone: make build/tests/core/gguf_test
$(BUILD)/tests/%_test: $(BUILD)/tests/%_test.o $(BACKENDS)
	$(CXX) -fopenmp $(LDFLAGS) $^ $(PACKAGE_LIBS) -lgtest_main -lgtest -o $@

include scripts/tasks.mk

clean:
	rm -rf $(BUILD) $(BIN)

.PHONY: clean
.SECONDARY:
-include $(patsubst %.o,%.d,$(BACKENDS) $(FRONTS) $(UNIT_TESTS))
