# The chat page's files and its libraries, as one object. PAGE_LIBRARIES is a folder that page_libraries.py has made.
PAGE_RECIPES := scripts/page-libraries.txt scripts/page_libraries.py
PAGE_LIBRARIES ?= $(DEV_CACHE)/page-libraries-$(firstword $(shell cat $(PAGE_RECIPES) | cksum))
export PAGE_LIBRARIES

page-libraries:
	@python3 scripts/page_libraries.py '$(PAGE_LIBRARIES)'

# They are fetched only when this is out of date, since `sudo make install` has another cache.
$(BUILD)/page_files.cpp: runtime/serve/page $(wildcard runtime/serve/page/*) $(PAGE_RECIPES) scripts/embed_page.py | have-packages
	@mkdir -p $(@D)
	@$(MAKE) --no-print-directory page-libraries
	python3 scripts/embed_page.py $< '$(PAGE_LIBRARIES)/served' >$@.new
	@mv $@.new $@
$(BUILD)/page_files.o: $(BUILD)/page_files.cpp
	$(CXX) $(COMMON_FLAGS) $(CXXFLAGS) -c $< -o $@

.PHONY: page-libraries
