# The tests and the linters. These targets install what they lack.
JOBS ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

VENV := $(BUILD)/venv
REQUIREMENTS := tests/requirements.txt tests/browser/requirements.txt scripts/lint-requirements.txt
REFERENCE_VENV ?= $(DEV_CACHE)/venv
export LLAMA_CPP_SOURCE ?= $(DEV_CACHE)/llama.cpp-source
PYTEST = IX_BINARY=$(abspath $(BIN)) $(1)/bin/python -m pytest

# Plain `make` installs nothing, but names what it lacks before the compiler stumbles on it.
NEEDED_PACKAGES := build
$(PROGRAM_OBJECTS) $(BASE_OBJECTS) $(VISION): | have-packages
have-packages:
	@CXX='$(CXX)' CXXFLAGS='$(CXXFLAGS)' scripts/packages.sh check $(NEEDED_PACKAGES)

llama-cpp-source:
	@scripts/packages.sh install download python
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@scripts/llama_cpp_source.sh $(LLAMA_CPP_SOURCE) $(VENV)/bin/python

# Many of the first use Linux's limits and /proc to watch the program.
PROGRAM_TESTS_linux := tests/e2e tests/serve tests/batch
PROGRAM_TESTS_macos := tests/portable
test: llama-cpp-source
	@scripts/packages.sh install build test
	@$(MAKE) $(PARALLEL) $(BIN) $(BUILD)/unit_tests check-backends
	$(BUILD)/unit_tests --gtest_brief=1
	$(call PYTEST,$(VENV)) $(PROGRAM_TESTS_$(SYSTEM))

# The emulator's best CPU runs the kernel tests on all three NEON tables, and the slow model tests on the best.
# The older two must not pick what they lack. The NEON wrapper is linted here, where its headers are installed.
ARM_TESTS = -L /usr/aarch64-linux-gnu $(BUILD)/arm/kernel_tests --gtest_brief=1
test-arm:
	@scripts/packages.sh install build test emulator cross lint
	@$(MAKE) $(PARALLEL) BUILD=$(BUILD)/arm CXX=aarch64-linux-gnu-g++ PACKAGE_FLAGS='-idirafter /usr/include' $(BUILD)/arm/kernel_tests
	clang-tidy-22 --quiet --experimental-custom-checks backends/neon_i8mm.cpp -- --target=aarch64-linux-gnu -std=c++20 -I. \
	  $(CLANG_FLAGS) $(ISA_FLAGS_neon_i8mm)
	qemu-aarch64 -cpu max $(ARM_TESTS) --gtest_filter='-*/scalar:*SameLogits*/neon:*SameLogits*/neon_dot'
	qemu-aarch64 -cpu neoverse-n1 $(ARM_TESTS) --gtest_filter='*NearlyAs*'
	qemu-aarch64 -cpu cortex-a53 $(ARM_TESTS) --gtest_filter='*NearlyAs*'

# The Windows program, and the tests that tests/wine/exceptions.txt does not excuse. Wine makes no symbolic links.
WITH_WINE = IX_WINDOWS_PROGRAM=$(abspath $(call cross_program,windows)) tests/wine/with_wine.sh $(DEV_CACHE)/wine
NEED_SYMBOLIC_LINKS := DraftHeadFiles.AreFoundOnTheDiskWithoutResolvingLinks:ProjectorFiles.AreFoundOnTheDisk
windows-for-tests: cross-libraries/windows
	+@$(call cross_make,windows) KERNELS=native $(call cross_program,windows) $(BUILD)/windows/unit_tests.exe
test-wine: llama-cpp-source windows-for-tests
	@scripts/packages.sh install build test wine
	@$(MAKE) $(PARALLEL) $(BIN)
	$(WITH_WINE) /usr/lib/wine/wine64 $(BUILD)/windows/unit_tests.exe --gtest_brief=1 --gtest_filter='-*/scalar:*/amx_model:$(NEED_SYMBOLIC_LINKS)'
	IX_LINUX_PROGRAM=$(abspath $(BIN)) $(WITH_WINE) $(VENV)/bin/python -m pytest \
	  -p wine.exceptions --numprocesses 3 --dist loadfile tests/wine tests/portable $(PROGRAM_TESTS_linux)

test-page: page-libraries
	@scripts/packages.sh install build python browser
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) $(BIN)
	$(call PYTEST,$(VENV)) tests/browser

test-apps:
	@scripts/packages.sh install build python apps
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) $(BIN) $(FIRST_CHAT) $(BUILD)/show_markdown
	IX_FIRST_CHAT=$(abspath $(FIRST_CHAT)) IX_SHOW_MARKDOWN=$(abspath $(BUILD))/show_markdown $(call PYTEST,$(VENV)) tests/apps

measure-page: page-libraries
	@scripts/packages.sh install python browser
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	$(VENV)/bin/python tests/browser/measure_page.py

# Clang's Archer tells ThreadSanitizer where OpenMP's regions begin and end.
test-threads:
	@scripts/packages.sh install build test sanitizer
	@$(MAKE) $(PARALLEL) $(BUILD)/thread_tests
	OMP_TOOL_LIBRARIES=/usr/lib/llvm-19/lib/libarcher.so TSAN_OPTIONS='halt_on_error=1 ignore_noninstrumented_modules=1' \
	  $(BUILD)/thread_tests --gtest_brief=1

test-memory: llama-cpp-source
	@scripts/packages.sh install build test sanitizer
	@$(MAKE) $(PARALLEL) $(BUILD)/memory_tests
	LSAN_OPTIONS=suppressions=tests/support/leaks.txt $(BUILD)/memory_tests --gtest_brief=1 --gtest_filter='-*/scalar:*/amx_model'

test-cluster:
	@scripts/packages.sh install build python cluster mpi
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) $(BIN) $(MPI_BIN)
	IX_MPI_BINARY=$(abspath $(MPI_BIN)) $(call PYTEST,$(VENV)) tests/cluster

test-library:
	@scripts/packages.sh install build python library
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) $(BIN) lib
	$(call PYTEST,$(VENV)) tests/library/test_c_api.py

ifeq ($(shell command -v em++),)
test-wasm wasm-for-tests:
	@echo "SKIPPED: $@ needs em++ on PATH"
else
wasm-for-tests: wasm $(WASM_OBJECTS)/kernel_tests.js
test-wasm:
	@scripts/packages.sh install build python test browser wasm
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) $(BIN) lib wasm-for-tests
	node $(WASM_OBJECTS)/kernel_tests.js --gtest_brief=1
	$(call PYTEST,$(VENV)) tests/library/test_node.py tests/library/test_demo_page.py
endif

test-reference: llama-cpp-source
	@scripts/packages.sh install build download python emulator benchmark
	@$(MAKE) $(PARALLEL) $(BIN) $(BUILD)/kernel_bench $(BUILD)/draft_logits $(BUILD)/image_logits $(BUILD)/kept_candidates $(BUILD)/read_image
	@scripts/venv.sh $(REFERENCE_VENV) tests/requirements.txt tests/reference/requirements.txt
	IX_DRAFT_LOGITS=$(abspath $(BUILD))/draft_logits IX_KEPT_CANDIDATES=$(abspath $(BUILD))/kept_candidates \
	  IX_READ_IMAGE=$(abspath $(BUILD))/read_image IX_IMAGE_LOGITS=$(abspath $(BUILD))/image_logits \
	  $(call PYTEST,$(REFERENCE_VENV)) tests/reference

test-all: test test-apps test-cluster test-page test-threads test-memory test-library test-reference test-arm test-wasm test-wine test-versions

sources = $(wildcard $(shell git ls-files --cached --others --exclude-standard $(1)))
# Most files are linted together, as `program`. The other x86 backends cover every line of the kernels.
TIDY_ALONE := $(filter-out backends/avx_vnni backends/avx512,$(ISAS:%=backends/%)) tests/bench/kernel_bench tests/bench/fusion_bench
TIDY_ALONE += runtime/text/schema_validator tests/bench/schema_bench tests/reference/draft_logits tests/reference/kept_candidates
TIDY_ALONE += $(VISION_SOURCES:.cpp=) tests/reference/read_image
TIDY_ALONE += runtime/cli/left_out tests/reference/image_logits tests/apps/show_markdown
TIDY := tidy/program $(TIDY_ALONE:%=tidy/%)

lint: lint-text
	@$(MAKE) $(PARALLEL) --keep-going --output-sync tidy

lint-text:
	@scripts/packages.sh install build download python test lint mpi
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) --keep-going --output-sync lint-format lint-includes lint-python lint-page lint-examples

tidy: $(TIDY)

lint-format:
	@clang-format-19 --dry-run --Werror $(call sources,'*.h' '*.c' '*.cpp')

lint-includes:
	python3 scripts/check_includes.py

# Test files and their fixtures need no annotations; every other Python file does.
lint-python:
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy $(call sources,'*.py' ':!*/test_*.py' ':!*/conftest.py')

# Debian's TypeScript is too old for the page, and it has no Biome.
lint-page:
	@if command -v tsc >/dev/null && command -v biome >/dev/null; then \
	  for folder in serve wasm; do (cd runtime/$$folder && tsc -p jsconfig.json && biome ci --error-on-warnings) || exit 1; done; \
	else echo "SKIPPED: the checks of JavaScript need tsc and biome on PATH"; fi

lint-examples:
	clang-tidy-22 --quiet examples/library/chat.c -- -Iruntime/api
	@if rustfmt --version >/dev/null 2>&1 && clippy-driver --version >/dev/null 2>&1; then \
	  rustfmt --check examples/library/chat.rs && \
	  MAKEFLAGS= clippy-driver --edition 2021 -D warnings --emit metadata --out-dir $(BUILD) examples/library/chat.rs; \
	else echo "SKIPPED: the checks of Rust need rustfmt and clippy"; fi

# Clang borrows GCC's omp.h, less one attribute that it does not know.
tidy_together = clang-tidy-22 --quiet --experimental-custom-checks $(firstword $(1)) -- $(filter-out $(firstword $(1)),$(call together,$(1))) \
  $(filter-out -M%,$(COMMON_FLAGS)) $(CLANG_FLAGS) $(PACKAGE_FLAGS) -DIX_COMMIT='""' -DIX_BUILD='""' -fno-caret-diagnostics \
  -idirafter $(shell $(CXX) -print-file-name=include) '-D__malloc__(free)=__malloc__'

tidy/program:
	@echo clang-tidy $@
	@$(call tidy_together,$(PROGRAM_SOURCES) $(PLATFORM_SOURCES) core/version.cpp runtime/api/library.cpp $(TEST_SOURCES) tests/fuzz/fuzzer.cpp \
	  runtime/platform/mpi_ring.cpp) $(MPI_FLAGS)

# One file and the headers that it includes: make tidy/runtime/cli/units/answers
tidy/%: %.cpp
	@echo clang-tidy $<
	@$(call tidy_together,$<) $(ISA_FLAGS_$(notdir $*))

.PHONY: have-packages llama-cpp-source test test-cluster test-arm test-page test-threads test-memory test-library test-wasm wasm-for-tests
.PHONY: measure-page test-apps test-reference test-wine windows-for-tests test-all
.PHONY: lint lint-text lint-format lint-includes lint-python lint-page lint-examples tidy tidy/program
