# `make chat`. A new clone first gets the chat alone, with this CPU's kernels, in a third of the whole program's time.
# The whole program is compiled while this first chat is open.
STARTER_MODEL := HuggingFaceTB/SmolLM2-360M-Instruct
FIRST_CHAT := $(BUILD)/first_chat/inference-x
FIRST_CHAT_OBJECTS := $(BUILD)/first_chat/answers.o $(BUILD)/first_chat/hub.o
# This has its own -j, since the Ctrl-C that stops an answer also ends the outer make's jobserver. It is a variable
# because even `make -n` runs a recipe line that names MAKE itself.
BUILD_BEHIND_CHAT = $(MAKE) -j$(JOBS) whole-program

chat:
	@scripts/packages.sh install build download
ifeq ($(wildcard $(BIN)),)
	@$(MAKE) $(PARALLEL) KERNELS=native $(FIRST_CHAT)
	@scripts/chat_while_building.sh $(dir $(FIRST_CHAT))build.log '$(BUILD_BEHIND_CHAT)' $(FIRST_CHAT) -hf $(STARTER_MODEL)
else
	@$(MAKE) --no-print-directory whole-program
	@$(abspath $(BIN)) -hf $(STARTER_MODEL)
endif

# With the fetched sources in place, the slowest file is compiled first. Otherwise it would run alone at the end.
whole-program:
	@$(MAKE) $(PARALLEL) $(HTTPLIB_READY) $(JSONCONS_READY) page-libraries $(BUILD)/absent_kernels.cpp
	@$(MAKE) $(PARALLEL) --assume-old=have-packages $(BIN)

# The slowest come first. The kernels, the image code and the platform are the whole program's own objects.
$(FIRST_CHAT): $(FIRST_CHAT_OBJECTS) $(BACKENDS) $(VISION) $(BASE_OBJECTS) $(filter $(BUILD)/runtime/platform/%,$(PROGRAM_OBJECTS))
	$(LINK) $(STAMP) $^ $(PACKAGE_LIBS) -o $@

# -Og compiles as quickly as -O0, but still inlines small functions, and an answer's time goes to the kernels.
# GCC's warnings are unsound at that level, and the whole program's build gives them.
$(BUILD)/first_chat/answers.o: runtime/cli/units/answers.cpp
$(BUILD)/first_chat/hub.o: runtime/cli/units/hub.cpp runtime/cli/units/options.cpp runtime/cli/left_out.cpp infer.cpp
$(FIRST_CHAT_OBJECTS): | have-packages
	@mkdir -p $(@D)
	$(CXX) $(COMMON_FLAGS) -Og -w -DIX_FIRST_CHAT $(PACKAGE_FLAGS) $(CXXFLAGS) -c $(call together,$(filter %.cpp,$^)) -o $@

.PHONY: chat whole-program
-include $(FIRST_CHAT_OBJECTS:.o=.d)
