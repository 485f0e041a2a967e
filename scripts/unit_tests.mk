# The unit tests and the kernel benchmark. Each file of tests has a namespace of its own, so that they compile together.
TEST_SOURCES := $(wildcard tests/*/*_test.cpp)
# These need no library but GoogleTest, so they can be cross-compiled.
KERNEL_TEST_SOURCES := $(filter tests/backends/% tests/model/% tests/platform/%,$(TEST_SOURCES))
UNIT_TESTS := $(BUILD)/tests/kernels.o $(BUILD)/tests/others.o
GTEST_LIBS ?= -lgtest_main -lgtest
COMPILE_TESTS = $(COMMON_FLAGS) $(OPTIMIZE) $(PACKAGE_FLAGS) $(CXXFLAGS) -c $(call together,$(filter $(TEST_SOURCES),$^)) -o $@
LINK_TESTS = $(OPENMP) $(LDFLAGS) $(STAMP) $^ $(PACKAGE_LIBS) $(GTEST_LIBS) -o $@

# Unoptimized, the kernels' oracles take longer to run than they take to compile.
$(BUILD)/tests/kernels.o $(BUILD)/tests/memory/kernels.o: OPTIMIZE := -O1
$(BUILD)/tests/kernels.o $(BUILD)/tests/memory/kernels.o: $(KERNEL_TEST_SOURCES)
$(BUILD)/tests/others.o $(BUILD)/tests/memory/others.o: $(filter-out $(KERNEL_TEST_SOURCES),$(TEST_SOURCES))
$(UNIT_TESTS):
	@mkdir -p $(@D)
	$(CXX) $(HOST_FLAGS) $(COMPILE_TESTS)

UNIT_TEST_PROGRAM := $(BUILD)/unit_tests$(if $(filter windows,$(SYSTEM)),.exe)
$(UNIT_TEST_PROGRAM): $(UNIT_TESTS) $(SHARED_OBJECTS)
	$(CXX) $(LINK_TESTS)

# One file's tests alone: make build/tests/core/formats_test
$(BUILD)/tests/%_test: $(BUILD)/tests/%_test.o $(SHARED_OBJECTS)
	$(CXX) $(LINK_TESTS)

# With Clang's sanitizers. The kernels stay as they are, since they would take many minutes to instrument.
THREAD_TESTS := $(BUILD)/tests/threads.o
MEMORY_TESTS := $(BUILD)/tests/memory/kernels.o $(BUILD)/tests/memory/others.o
$(BUILD)/thread_tests $(THREAD_TESTS): SANITIZE := -fsanitize=thread
$(BUILD)/memory_tests $(MEMORY_TESTS): SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
$(THREAD_TESTS): OPTIMIZE := -O1
$(THREAD_TESTS): tests/engine/engine_test.cpp tests/engine/images_test.cpp tests/engine/pipeline_test.cpp tests/engine/speculation_test.cpp
$(THREAD_TESTS) $(MEMORY_TESTS):
	@mkdir -p $(@D)
	clang++-19 $(CLANG_FLAGS) -g1 $(SANITIZE) $(COMPILE_TESTS)

sanitized-objects: $(THREAD_TESTS) $(MEMORY_TESTS)
$(BUILD)/thread_tests: $(THREAD_TESTS) $(BASE_OBJECTS)
$(BUILD)/memory_tests: $(MEMORY_TESTS) $(SHARED_OBJECTS)
$(BUILD)/thread_tests $(BUILD)/memory_tests:
	clang++-19 $(SANITIZE) $(LINK_TESTS)

GTEST_SOURCE ?= /usr/src/googletest/googletest
$(BUILD)/kernel_tests: $(BUILD)/tests/kernels.o $(BASE_OBJECTS) $(BUILD)/gtest-all.o $(BUILD)/gtest_main.o
	$(LINK) $^ -o $@

$(BUILD)/gtest%.o: $(GTEST_SOURCE)/src/gtest%.cc
	$(CXX) -std=c++20 -w -I$(GTEST_SOURCE) -I$(GTEST_SOURCE)/include -c $< -o $@

$(BUILD)/tests/bench/%.o: OPTIMIZE := -O1
$(BUILD)/kernel_bench: $(BUILD)/tests/bench/kernel_bench.o $(BASE_OBJECTS)
	$(LINK) $^ -lbenchmark -o $@

$(BUILD)/draft_logits: $(BUILD)/tests/reference/draft_logits.o $(BASE_OBJECTS)
	$(LINK) $^ -o $@

$(BUILD)/kept_candidates: $(BUILD)/tests/reference/kept_candidates.o $(BASE_OBJECTS)
	$(LINK) $^ $(PACKAGE_LIBS) -o $@

$(BUILD)/read_image: $(BUILD)/tests/reference/read_image.o $(VISION) $(BASE_OBJECTS)
	$(LINK) $^ $(shell pkg-config --libs libcrypto $(IMAGE_PACKAGES)) -o $@

$(BUILD)/image_logits: $(BUILD)/tests/reference/image_logits.o $(SHARED_OBJECTS)
	$(LINK) $(STAMP) $^ $(PACKAGE_LIBS) -o $@

$(BUILD)/show_markdown: $(BUILD)/tests/apps/show_markdown.o $(PLATFORM)
	$(LINK) $^ $(PACKAGE_LIBS) -o $@

$(BUILD)/schema_bench: $(BUILD)/tests/bench/schema_bench.o $(VALIDATOR)
	$(LINK) $^ $(PACKAGE_LIBS) -o $@

.PHONY: sanitized-objects
-include $(wildcard $(BUILD)/tests/*.d $(BUILD)/tests/*/*.d)
