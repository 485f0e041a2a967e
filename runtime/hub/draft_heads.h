// Tells from a GGUF file's header whether it is only a draft head, and for which models.
#pragma once

#include <filesystem>
#include <string_view>

#include "runtime/model/gguf/normalize.h"
#include "runtime/model/heads/draft_head_params.h"
#include "runtime/platform/files.h"

namespace ix {

// If the file is a head and nothing more, the architecture of the models that it drafts for. Otherwise empty.
inline std::string_view target_of_head(const Gguf& stored) {
  const ModelHeader header = normalize_header(stored);
  if (!is_only_draft_head(header)) return {};
  const Architecture& architecture = find_architecture(header.metadata);
  return architecture.assists.empty() ? architecture.name : architecture.assists;
}

// False too if it cannot be read.
inline bool is_head_file(const std::filesystem::path& path) try {
  const MappedFile file(path);
  return !target_of_head(GgufParser(file.bytes(), path.string()).parse()).empty();
} catch (const Error&) {
  return false;
}

}  // namespace ix
