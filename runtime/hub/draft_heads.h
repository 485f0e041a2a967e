// Tells from a GGUF file's header whether it is a draft head, a model that includes one, or a model without.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string_view>
#include <vector>

#include "core/gguf.h"
#include "runtime/model/architecture.h"
#include "runtime/platform/files.h"

namespace ix {

inline bool has_mtp_block(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors,
                             [](const Tensor& tensor) { return tensor.name.ends_with("nextn.eh_proj.weight"); });
}

// If the file is a head and nothing more, the architecture of the models that it drafts for. Otherwise empty.
inline std::string_view target_of_head(const Gguf& header) {
  const std::string_view name = header.metadata.get<std::string_view>("general.architecture", "");
  for (const Architecture& architecture : kArchitectures)
    if (architecture.name == name && !architecture.assists.empty()) return architecture.assists;
  const bool has_trunk =
      std::ranges::any_of(header.tensors, [](const Tensor& tensor) { return tensor.name.starts_with("blk.0."); });
  return has_mtp_block(header.tensors) && !has_trunk ? name : std::string_view();
}

// False too if it cannot be read.
inline bool is_head_file(const std::filesystem::path& path) try {
  const MappedFile file(path);
  return !target_of_head(GgufParser(file.bytes(), path.string()).parse()).empty();
} catch (const Error&) {
  return false;
}

}  // namespace ix
