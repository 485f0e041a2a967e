// The convert command.
#pragma once

#include <filesystem>

#include "runtime/cli/options.h"
#include "runtime/cli/transfer_progress.h"
#include "runtime/hub/converter.h"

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

inline void convert_model(const Options& options) {
  TransferProgress progress;
  Converter converter(quant_mix(options.convert_type), options.load.threads, progress);
  check_replaceable(options.convert_input, options.convert_output);
  if (const std::optional<ModelFolder> folder = ModelFolder::at(options.convert_input))
    return converter.convert(*folder, folder->name(), options.convert_output);
  converter.convert(ModelFile(options.convert_input), options.convert_output);
}

}  // namespace ix
