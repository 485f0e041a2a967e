# `make wasm`: the C API as a WebAssembly module, in a folder that is an npm package. Emscripten must be on PATH.
WASM_ISA ?= simd128
WASM ?= $(BUILD)/wasm
WASM_OBJECTS := $(BUILD)/wasm-objects
WASM_SOURCES ?= $(DEV_CACHE)/wasm-sources
WASM_LIBRARIES := $(WASM_OBJECTS)/libraries.a

WASM_TARGET := -pthread -fwasm-exceptions
WASM_COMPILE = em++ $(filter-out $(OPENMP),$(COMMON_FLAGS)) $(CLANG_FLAGS) $(WASM_TARGET) -isystem $(WASM_OBJECTS)/include \
  -DFMT_STATIC_THOUSANDS_SEPARATOR=44 -DFMT_USE_LONG_DOUBLE=0 -DFMT_USE_FLOAT128=0 -DFMT_USE_INT128=0 \
  -Wno-missing-field-initializers -Wno-deprecated-declarations -fno-caret-diagnostics
WASM_FLAGS_simd128 := -msimd128 -DIX_WITHOUT_SCALAR
# The linker leaves a file in the folder where it runs.
WASM_LINK := cd $(WASM_OBJECTS) && em++ $(WASM_TARGET) -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB -sDEFAULT_PTHREAD_STACK_SIZE=2MB \
  -sWASM_BIGINT -sAUTO_NATIVE_LIBRARIES=0 -Wno-pthreads-mem-growth
API_FUNCTIONS := $(shell sed -n '/^typedef/!s/^[a-z][a-z0-9_* ]* \(ix_[a-z_]*\).*/\1/p' runtime/api/inference-x.h)
PACKAGE_FILES := $(patsubst runtime/wasm/package/%,$(WASM)/%,$(wildcard runtime/wasm/package/*))

wasm: $(WASM)/engine.mjs $(WASM)/package.json $(WASM)/LICENSE $(PACKAGE_FILES)

$(WASM_LIBRARIES): scripts/wasm_libraries.sh | have-packages
	@command -v em++ >/dev/null || { echo "error: em++ is not on PATH; see docs/webassembly.md" >&2; exit 1; }
	scripts/debian_sources.sh --or-older $(WASM_SOURCES) pcre2 utf8proc libmd
	$< $(WASM_SOURCES) $(@D) $(WASM_TARGET)

$(WASM_OBJECTS)/backends/%.o: backends/%.cpp | $(WASM_LIBRARIES)
	@mkdir -p $(@D)
	$(WASM_COMPILE) -O2 -fno-unroll-loops $(WASM_FLAGS_$*) -c $< -o $@

# RTTI would keep the long name of every lambda that is in a std::function.
$(WASM_OBJECTS)/library-%.o: runtime/api/library.cpp | $(WASM_LIBRARIES)
	$(WASM_COMPILE) -Oz -flto -fno-rtti -mnontrapping-fptoint -DNDEBUG $(WASM_FLAGS_$*) -c $< -o $@

WASM_PLATFORM_SOURCES := $(addprefix runtime/platform/,wasm.cpp posix/files.cpp posix/memory.cpp posix/process.cpp)
$(WASM_OBJECTS)/platform.o: $(WASM_PLATFORM_SOURCES) | $(WASM_LIBRARIES)
	$(WASM_COMPILE) -Oz -flto -c $(call together,$(WASM_PLATFORM_SOURCES)) -o $@

$(WASM_OBJECTS)/unicode.o: runtime/wasm/unicode.cpp | $(WASM_LIBRARIES)
	$(WASM_COMPILE) -Oz -c $< -o $@

# Propagating constants would write each of the kernels' 16-byte masks at every use: 220 KB.
$(WASM)/engine.mjs: $(addprefix $(WASM_OBJECTS)/,library-$(WASM_ISA).o backends/$(WASM_ISA).o platform.o unicode.o) $(WASM_LIBRARIES) runtime/wasm/prelude.js
	@mkdir -p $(@D)
	$(WASM_COMPILE) $(STAMP) -c -o $(WASM_OBJECTS)/version-$(WASM_ISA).o
	$(WASM_LINK) version-$(WASM_ISA).o -Oz -sBINARYEN_EXTRA_PASSES=--skip-pass=precompute-propagate,--converge $(WASM_LDFLAGS) --no-entry \
	  --pre-js $(abspath runtime/wasm/prelude.js) -sPTHREAD_POOL_SIZE=Module.helpers -sALLOW_TABLE_GROWTH \
	  -sFORCE_FILESYSTEM -sDYNAMIC_EXECUTION=0 -sEXPORTED_FUNCTIONS=$$(echo _malloc _free _strlen $(API_FUNCTIONS:%=_%) | tr ' ' ,) \
	  -sEXPORTED_RUNTIME_METHODS=FS,PThread,wasmMemory,addFunction $(abspath $(filter %.o %.a,$^)) -o $(abspath $@)

$(PACKAGE_FILES): $(WASM)/%: runtime/wasm/package/%
	install -D -m $(if $(filter cli.mjs,$*),755,644) $< $@

$(WASM)/package.json: runtime/wasm/package.json core/version.h
	@mkdir -p $(@D)
	sed 's/0.0.0/$(VERSION)/' $< >$@

$(WASM)/LICENSE: LICENSE $(WASM_LIBRARIES)
	@mkdir -p $(@D)
	cat $< $(WASM_OBJECTS)/licences.txt >$@

# The tests of the kernels, for Node. The module has no image encoder.
WASM_TESTS := $(WASM_OBJECTS)/kernel_tests.o
$(WASM_TESTS): $(filter-out %/encoder_test.cpp,$(wildcard tests/backends/*_test.cpp)) | $(WASM_LIBRARIES)
	$(WASM_COMPILE) -O0 $(WASM_FLAGS_simd128) -isystem $(GTEST_SOURCE)/include -c $(call together,$(filter %_test.cpp,$^)) -o $@

$(WASM_OBJECTS)/kernel_tests.js: $(WASM_TESTS) $(WASM_OBJECTS)/backends/simd128.o $(WASM_OBJECTS)/platform.o
	$(WASM_LINK) -std=c++20 -sASSERTIONS=0 -sEXIT_RUNTIME -sNODERAWFS -I$(GTEST_SOURCE) -I$(GTEST_SOURCE)/include \
	  $(GTEST_SOURCE)/src/gtest-all.cc $(GTEST_SOURCE)/src/gtest_main.cc $(abspath $^) -o $(abspath $@)

$(WASM_OBJECTS)/fusion_bench.js: tests/bench/fusion_bench.cpp $(WASM_OBJECTS)/backends/simd128.o $(WASM_OBJECTS)/platform.o
	$(WASM_COMPILE) -O1 $(WASM_FLAGS_simd128) -c $< -o $(@:.js=.o)
	$(WASM_LINK) -sASSERTIONS=0 -sEXIT_RUNTIME $(abspath $(@:.js=.o) $(filter %.o,$^)) -o $(abspath $@)

.PHONY: wasm
-include $(wildcard $(WASM_OBJECTS)/*.d $(WASM_OBJECTS)/backends/*.d)
