# `make lib`: the C library, its header and its pkg-config file, laid out as they would be installed.
VERSION := $(shell sed -n 's/.*kVersion = "\(.*\)";/\1/p' core/version.h)
SDK := $(BUILD)/sdk
LIBRARY_OBJECT := $(BUILD)/runtime/api/library.o

lib: $(SDK)/lib/libinference-x.so $(SDK)/include/inference-x.h $(SDK)/lib/pkgconfig/inference-x.pc

$(LIBRARY_OBJECT): COMMON_FLAGS += -fPIC -fvisibility-inlines-hidden -fno-semantic-interposition
$(LIBRARY_OBJECT): | have-packages

$(SDK)/lib/libinference-x.so: $(LIBRARY_OBJECT) $(SHARED_OBJECTS) runtime/api/exports.map
	@mkdir -p $(@D)
	$(LINK) -shared -fPIC $(STAMP) -Wl,-soname,$(@F).0,--version-script,runtime/api/exports.map,-z,defs,-z,nodelete \
	  $(filter %.o,$^) $(shell pkg-config --libs libpcre2-8 libutf8proc libcrypto $(IMAGE_PACKAGES)) -o $@.0
	ln -sf $(@F).0 $@

$(SDK)/include/inference-x.h: runtime/api/inference-x.h
	install -D -m 644 $< $@

$(SDK)/lib/pkgconfig/inference-x.pc: core/version.h
	@mkdir -p $(@D)
	printf '%s\n' 'prefix=$${pcfiledir}/../..' 'Name: inference-x' 'Description: Runs language models on CPUs' \
	  'Version: $(VERSION)' 'Cflags: -I$${prefix}/include' 'Libs: -L$${prefix}/lib -linference-x' >$@

.PHONY: lib
-include $(LIBRARY_OBJECT:.o=.d)
