// The check before a command writes a GGUF file.
#pragma once

#include <filesystem>

#include "core/gguf.h"
#include "runtime/platform/files.h"

namespace ix {

// Swapped or mistyped arguments must not cost the user a file.
inline void check_replaceable(const std::filesystem::path& input, const std::filesystem::path& output) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (!fs::exists(output, absent)) return;
  if (fs::equivalent(input, output, absent))
    fail<UsageError>("{} is the input; write to another file", output.string());
  if (fs::is_regular_file(output)) {
    const MappedFile old(output);
    const std::string_view bytes(reinterpret_cast<const char*>(old.bytes().data()), old.bytes().size());
    if (bytes.empty() || bytes.starts_with(kGgufMagic)) return;
  }
  fail<UsageError>("{} exists and is not a GGUF file; name the .gguf file to write", output.string());
}

}  // namespace ix
