# The server's HTTP library. HTTPLIB is `system`, `pinned`, or a folder with httplib.h and, if it is split, httplib.cpp.
ifeq ($(HTTPLIB),)
HTTPLIB := $(shell CXX='$(CXX)' CXXFLAGS='$(CXXFLAGS)' scripts/system_httplib.sh && echo system || echo pinned)
endif
HTTPLIB_COPY := $(BUILD)/httplib
HTTPLIB_READY := $(HTTPLIB_COPY)/choice

ifeq ($(HTTPLIB),system)
HTTPLIB_CHOICE = system $(shell pkg-config --modversion cpp-httplib 2>/dev/null)
HTTPLIB_FLAGS = $(shell pkg-config --cflags cpp-httplib 2>/dev/null)
HTTPLIB_LIBS = $(shell pkg-config --libs cpp-httplib 2>/dev/null)
else
HTTPLIB_FLAGS := -I$(HTTPLIB_COPY)
ifeq ($(HTTPLIB),pinned)
HTTPLIB_CHOICE := $(call pin_of,httplib)
HTTPLIB_FOLDER := $(DEV_CACHE)/cpp-httplib-$(HTTPLIB_CHOICE)
HTTPLIB_FETCH := scripts/pinned_source.sh httplib vendor/llama.cpp/vendor/cpp-httplib '$(HTTPLIB_FOLDER)'
HTTPLIB_OBJECT := $(HTTPLIB_COPY)/httplib.o
else
HTTPLIB_CHOICE = $(shell cat '$(HTTPLIB)'/httplib.h 2>/dev/null | cksum)
HTTPLIB_FOLDER := $(HTTPLIB)
HTTPLIB_OBJECT := $(if $(wildcard $(HTTPLIB)/httplib.cpp),$(HTTPLIB_COPY)/httplib.o)
endif
endif

# It is written only when the choice changes. The build has its own copy, since `sudo make install` has another cache.
$(HTTPLIB_READY): have-packages
	@set -e; [ "$$(cat $@ 2>/dev/null)" != '$(HTTPLIB_CHOICE)' ] || exit 0; \
	  $(if $(HTTPLIB_FETCH),$(HTTPLIB_FETCH);) rm -rf $(@D); mkdir -p $(@D); \
	  $(if $(HTTPLIB_FOLDER),cp '$(HTTPLIB_FOLDER)/httplib.h' $(if $(HTTPLIB_OBJECT),'$(HTTPLIB_FOLDER)/httplib.cpp') $(@D);) \
	  echo '$(HTTPLIB_CHOICE)' >$@

$(HTTPLIB_COPY)/httplib.o: $(HTTPLIB_READY)
	$(CXX) -std=c++20 -O1 -w $(CXXFLAGS) -c $(@D)/httplib.cpp -o $@

$(BIN): $(HTTPLIB_OBJECT)
$(BUILD)/runtime/cli/units/answers.o tidy/program tidy/runtime/cli/units/answers: $(HTTPLIB_READY)
