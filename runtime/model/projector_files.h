// Finds, by their names, the files beside a model that may hold its multimodal projector: llama.cpp's mmproj files.
#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/model/gguf_name.h"
#include "runtime/model/nearby_files.h"

namespace ix {

// Whether every model in `folder` and below it is a quantization of `target`.
inline bool has_only_model(const std::set<std::string>& files, const std::string& folder, const GgufName& target) {
  return std::ranges::all_of(files, [&](const std::string& file) {
    if (!file.starts_with(folder) || !file.ends_with(".gguf")) return true;
    const GgufName name(file);
    return name.model == target.model || name.is_projector || name.is_imatrix || name.may_be_head_of(target);
  });
}

// Another model's projector may have the right shapes, and then gives nonsense with no error.
inline bool may_be_projector_of(const GgufName& projector, const GgufName& target, const std::set<std::string>& files,
                                SearchScope scope) {
  if (!projector.is_projector || projector.is_later_shard || !target.folder.starts_with(projector.folder)) return false;
  if (projector.model == target.model) return true;
  if (scope == SearchScope::Repository)
    return projector.names_no_model() || has_only_model(files, projector.folder, target);
  return projector.names_no_model() && projector.folder == target.folder &&
         has_only_model(files, target.folder, target);
}

// The candidates among `files`, best first. They and `model` are relative to one folder.
inline std::vector<std::string> rank_projectors(const std::set<std::string>& files, const std::string& model,
                                                SearchScope scope) {
  // The weights are quantized as they are loaded, so 16 bits spare them a second rounding, and 32 add nothing.
  constexpr std::array<std::string_view, 5> kBestTypes = {"F16", "FP16", "BF16", "Q8_0", "F32"};
  const GgufName target(model);
  if (target.is_projector) return {};
  // The converter writes this one. In a repository, the name says only that both files have one type.
  const std::string converted = target.folder + "mmproj-" + model.substr(model.rfind('/') + 1);
  std::multimap<std::tuple<bool, bool, bool, size_t, ptrdiff_t, int>, std::string> ranked;
  for (const std::string& file : files) {
    if (!file.ends_with(".gguf") && file != converted) continue;
    const GgufName projector(file);
    if (!may_be_projector_of(projector, target, files, scope)) continue;
    ranked.emplace(std::tuple(scope == SearchScope::Folder && file != converted, projector.model != target.model,
                              !projector.names_no_model(), target.folder.size() - projector.folder.size(),
                              std::ranges::find(kBestTypes, projector.quant) - kBestTypes.begin(), -projector.bits),
                   file);
  }
  std::vector<std::string> projectors;
  projectors.reserve(ranked.size());
  for (const auto& [rank, file] : ranked) projectors.push_back(file);
  return projectors;
}

inline std::optional<std::filesystem::path> projector_beside(const std::filesystem::path& model) {
  const NearbyFiles nearby(model);
  const std::vector<std::string> projectors = rank_projectors(nearby.files, nearby.model, nearby.scope);
  return projectors.empty() ? std::nullopt : std::optional(nearby.root / projectors.front());
}

}  // namespace ix
