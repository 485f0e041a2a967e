# The validator of JSON schemas. JSONCONS is `system`, `pinned`, or the `include` folder of its source.
ifeq ($(JSONCONS),)
JSONCONS := $(shell CXX='$(CXX)' CXXFLAGS='$(CXXFLAGS)' scripts/system_jsoncons.sh && echo system || echo pinned)
endif
JSONCONS_COPY := $(BUILD)/jsoncons
JSONCONS_READY := $(JSONCONS_COPY)/choice
JSONCONS_FLAGS := -isystem $(JSONCONS_COPY)

ifeq ($(JSONCONS),system)
JSONCONS_CHOICE := system
else ifeq ($(JSONCONS),pinned)
JSONCONS_CHOICE := $(call pin_of,jsoncons)
JSONCONS_FOLDER := $(DEV_CACHE)/jsoncons-$(JSONCONS_CHOICE)
JSONCONS_FETCH := scripts/pinned_source.sh jsoncons src/include '$(JSONCONS_FOLDER)'
else
JSONCONS_CHOICE = $(shell cat '$(JSONCONS)'/jsoncons/config/version.hpp 2>/dev/null | cksum)
JSONCONS_FOLDER := $(JSONCONS)
endif

# It is written only when the choice changes. The build has its own copy, since `sudo make install` has another cache.
$(JSONCONS_READY): have-packages
	@set -e; [ "$$(cat $@ 2>/dev/null)" != '$(JSONCONS_CHOICE)' ] || exit 0; \
	  $(if $(JSONCONS_FETCH),$(JSONCONS_FETCH);) rm -rf $(@D); mkdir -p $(@D); \
	  $(if $(JSONCONS_FOLDER),cp -R '$(JSONCONS_FOLDER)/jsoncons' '$(JSONCONS_FOLDER)/jsoncons_ext' $(@D);) \
	  echo '$(JSONCONS_CHOICE)' >$@

# One object serves the program, the C library and the tests. It runs once for an answer, so size matters more than speed.
$(VALIDATOR): OPTIMIZE := -O1
$(VALIDATOR) tidy/runtime/text/schema_validator: PACKAGE_FLAGS += $(JSONCONS_FLAGS) -fPIC -fvisibility-inlines-hidden
$(VALIDATOR) tidy/runtime/text/schema_validator: $(JSONCONS_READY)
