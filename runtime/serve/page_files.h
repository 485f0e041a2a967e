// The chat page's files and its libraries, which the build embeds (scripts/page.mk).
#pragma once

#include <span>
#include <string_view>

namespace ix {

struct PageFile {
  std::string_view name;
  std::string_view bytes;
};

std::span<const PageFile> page_files();

}  // namespace ix
