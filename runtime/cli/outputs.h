// The checks before a command writes a file that the user named. Swapped or mistyped arguments must not cost a file.
#pragma once

#include <filesystem>
#include <fstream>

#include "core/gguf.h"
#include "runtime/batch/file_kinds.h"
#include "runtime/cli/options/options.h"
#include "runtime/cli/terminal/log.h"
#include "runtime/platform/file_guard.h"

namespace ix {

// Enough to tell a file's format; empty if there is no such regular file. A look at an output does not
// make it one of FileGuard's inputs.
inline std::string first_bytes(const std::filesystem::path& path) {
  std::error_code absent;
  if (!std::filesystem::is_regular_file(path, absent)) return {};
  std::string bytes(64, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(bytes.data(), std::ssize(bytes));
  bytes.resize(file.gcount());
  return bytes;
}

// A GGUF file may replace only another.
inline void check_gguf_output(const std::filesystem::path& output) {
  FileGuard::check_output(output);
  std::error_code absent;
  if (!std::filesystem::exists(output, absent)) return;
  const std::string start = first_bytes(output);
  if (!std::filesystem::is_regular_file(output) || !(start.empty() || start.starts_with(kGgufMagic)))
    fail<UsageError>("{} exists and is not a GGUF file; name the .gguf file to write", output.string());
}

// Rows, logits and logs never replace a model or what belongs to one, even if this run does not read it.
inline void add_plain_output(const std::filesystem::path& output) {
  FileGuard::add_output(output);
  const std::string start = first_bytes(output);
  // The length of a JSON header in 64 bits, and then the header.
  const bool is_safetensors = start.size() > 8 && start.compare(4, 5, "\0\0\0\0{", 5) == 0;
  if (is_safetensors || start.starts_with(kGgufMagic) || start.starts_with("inference-x signature "))
    fail<UsageError>("{} is a model, a sidecar or a signature; write to another file", output.string());
  // A batch's rows may name any picture, long after the output was opened.
  const bool is_webp = start.starts_with("RIFF") && start.find("WEBP") == 8;
  if (is_webp || start.starts_with("\xff\xd8\xff") || start.starts_with("\x89PNG"))
    fail<UsageError>("{} is a picture; write to another file", output.string());
}

// Before a command starts. calibrate, sign and the chat's /save check their outputs once they know them.
inline void prepare_outputs(const Options& options) {
  // These are read later, when the log may have been written to already.
  for (const std::string& input :
       {options.model.path, options.draft.path, options.embedder.path, options.batch.input, options.convert_input,
        options.imatrix, options.mmproj, options.signing_key, options.kl_divergence ? options.kl_base : ""})
    FileGuard::add_input(input);
  for (const std::string& input : options.images) FileGuard::add_input(input);
  for (const std::string& input : options.model.trusted) FileGuard::add_input(input);
  for (const ModelSource& model : options.serve.models) FileGuard::add_input(model.path);
  for (const AdapterSource& adapter : options.adapters) FileGuard::add_input(adapter.path);
  for (const std::string& input : options.batch.parts) FileGuard::add_input(input);

  if (!options.log_file.empty()) {
    add_plain_output(options.log_file);
    Log::open_file(options.log_file);
  }
  if (options.command == Command::Convert) {
    check_gguf_output(options.convert_output);
    FileGuard::add_output(options.convert_output);
    remove_stale_temp_files(options.convert_output);
  }
  if (options.command == Command::Perplexity && !options.kl_divergence && !options.kl_base.empty()) {
    add_plain_output(options.kl_base);
    remove_stale_temp_files(options.kl_base);
  }
  if ((options.command == Command::Batch || options.command == Command::Merge) && !options.output.empty()) {
    const std::string own = options.batch.shard.file_for(options.output);
    FileGuard::check_output(options.output);  // for a shard, `merge` will write it
    FileGuard::check_output(own + ".progress");
    FileGuard::check_output(rows_file_for(own));
    add_plain_output(own);
  }
}

}  // namespace ix
