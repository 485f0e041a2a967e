# `make fuzz`, or `make fuzz/jinja`: libFuzzer on our parsers, under ASan and UBSan. Findings stay in $(FUZZ)/TARGET.
FUZZ := $(BUILD)/fuzz
FUZZ_SECONDS ?= 600
FUZZ_TARGETS := $(addprefix fuzz/,gguf safetensors tokenizer folder batch sidecars stored jinja go_template grammar calls requests \
  presets names adapters images workbook markdown wire)

fuzz:
	@scripts/packages.sh install build python sanitizer
	@scripts/venv.sh $(VENV) $(REQUIREMENTS)
	@$(MAKE) $(PARALLEL) --keep-going $(FUZZ_TARGETS)

FUZZ_COMPILE = clang++-19 $(COMMON_FLAGS) $(PACKAGE_FLAGS) -w -O1 -g1 -D_GLIBCXX_ASSERTIONS -fsanitize=fuzzer,address,undefined \
  -fno-sanitize-recover=all
FUZZ_VISION := $(VISION_SOURCES:%.cpp=$(FUZZ)/%.o)

$(FUZZ_VISION): $(FUZZ)/%.o: %.cpp
	@mkdir -p $(@D)
	$(FUZZ_COMPILE) -c $< -o $@

$(FUZZ)/fuzzer: tests/fuzz/fuzzer.cpp $(BASE_OBJECTS) $(VALIDATOR) $(FUZZ_VISION)
	@mkdir -p $(@D)
	$(FUZZ_COMPILE) -DIX_COMMIT='""' -DIX_BUILD='""' core/version.cpp $< $(filter %.o,$^) $(PACKAGE_LIBS) -o $@

$(FUZZ)/model.gguf: tests/fuzz/seeds.py
	PYTHONPATH=tests/e2e $(VENV)/bin/python $< $(@D)

$(FUZZ_TARGETS): fuzz/%: $(FUZZ)/fuzzer $(FUZZ)/model.gguf
	cd $(FUZZ)/$* && FUZZ_TARGET=$* ../fuzzer -max_total_time=$(FUZZ_SECONDS) -timeout=60 corpus \
	  >log 2>&1 || { tail -n 40 log; exit 1; }

.PHONY: fuzz $(FUZZ_TARGETS)
-include $(wildcard $(FUZZ)/*.d $(FUZZ_VISION:.o=.d))
