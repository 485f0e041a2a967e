// Finds, by their names, the files beside a model that may hold its draft head: an MTP head or a Gemma 4 assistant.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "runtime/model/gguf_name.h"
#include "runtime/model/nearby_files.h"

namespace ix {

// The candidates among `files`, best first. They and `model` are relative to one folder. Only its header can confirm
// that a candidate is a head, and fits the model. In a folder of many models, a head must have the model's name:
// that of its base or of a fine-tune has the right shapes, and would take memory to draft badly.
inline std::vector<std::string> rank_draft_heads(const std::set<std::string>& files, const std::string& model,
                                                 SearchScope scope) {
  const GgufName target(model);
  std::multimap<std::tuple<bool, bool, size_t, bool, bool, int, int>, std::string> ranked;
  for (const std::string& file : files) {
    if (!file.ends_with(".gguf")) continue;
    const GgufName head(file);
    const bool has_other_name = head.model != target.model;
    if (!head.may_be_head_of(target) || (has_other_name && scope == SearchScope::Folder)) continue;
    // A repository that has an MTP folder keeps the head that it recommends outside it.
    ranked.emplace(
        std::tuple(has_other_name, !head.is_surely_a_head(), target.folder.size() - head.folder.size(),
                   head.is_in_mtp_folder, head.quant != target.quant, std::abs(head.bits - target.bits), -head.bits),
        file);
  }
  std::vector<std::string> heads;
  heads.reserve(ranked.size());
  for (const auto& [rank, file] : ranked) heads.push_back(file);
  return heads;
}

// The candidates on the disk, best first.
inline std::vector<std::filesystem::path> draft_heads_beside(const std::filesystem::path& model) {
  const NearbyFiles nearby(model);
  std::vector<std::filesystem::path> heads;
  for (const std::string& head : rank_draft_heads(nearby.files, nearby.model, nearby.scope))
    heads.push_back(nearby.root / head);
  return heads;
}

}  // namespace ix
