// Divides a model's layers among several ranks, in proportion to their memory. Rank 0 also has the embeddings and the
// heads, so that logits never cross the network.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/model/config.h"
#include "runtime/model/gguf/model_header.h"

namespace ix {

// The layers [first, end) of a model.
struct LayerShare {
  int first = 0, end = 0;
  bool is_whole = true;

  static LayerShare all_of(const Config& config) { return {0, static_cast<int>(config.layers.size())}; }

  [[nodiscard]] bool has(int layer) const { return !kSpansHosts || (layer >= first && layer < end); }
  [[nodiscard]] bool has_heads() const { return !kSpansHosts || first == 0; }
};

// Only the residual stream passes from rank to rank, so no layer may read what an earlier rank has kept.
inline bool can_cut_before(const Config& config, int layer) {
  if (layer > config.last_storing_layer || config.per_layer_input_size > 0 || config.architecture.is_encoder)
    return false;
  const auto* mla = std::get_if<MlaConfig>(&config.layers[layer].mixer);
  if (mla != nullptr && mla->attention.top_k > 0 && !mla->indexer.exists()) return false;
  for (int later = layer; later < std::ssize(config.layers); ++later)
    if (config.kv_source(later) < layer) return false;
  return true;
}

// For each layer, the bytes of the LM head and of all the layers before it. One more entry has those of all.
inline std::vector<double> bytes_before_layers(const ModelHeader& header, const Config& config) {
  const Tensor* head = header.tensor("output.weight");
  if (head == nullptr) head = header.tensor("token_embd.weight");
  std::vector<double> bytes(config.layers.size() + 1);
  bytes[0] = head != nullptr ? double(head->data.size()) : 0;
  for (const auto& [name, tensor] : header.tensors) {
    constexpr std::string_view kPrefix = "blk.";
    const size_t layer = name.starts_with(kPrefix) ? std::strtoul(&name[kPrefix.size()], nullptr, 10) : SIZE_MAX;
    if (layer < config.layers.size()) bytes[layer + 1] += double(tensor->data.size());
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  return bytes;
}

// Every rank works out the same cuts.
inline LayerShare share_of_rank(const ModelHeader& header, const Config& config, const LoadOptions& options) {
  const std::vector<size_t>& memory = options.rank_memory;
  if (!kSpansHosts || memory.empty()) return LayerShare::all_of(config);
  std::vector<int> cuts;
  for (int layer = 1; layer < std::ssize(config.layers); ++layer)
    if (can_cut_before(config, layer)) cuts.push_back(layer);
  if (cuts.empty()) fail("this model's layers cannot be divided among ranks; run it with inference-x");
  if (cuts.size() + 1 < memory.size())
    fail("this model can be divided among {0} ranks at most; give mpirun -n {0} or less", cuts.size() + 1);

  const std::vector<double> bytes = bytes_before_layers(header, config);
  const double all_memory = std::accumulate(memory.begin(), memory.end(), 0.0);
  std::vector<int> starts = {0};
  double memory_before = 0;
  auto unused = cuts.begin();
  for (size_t rank = 1; rank < memory.size(); ++rank) {
    memory_before += double(memory[rank - 1]);
    const auto miss = [&](int layer) { return std::abs(bytes[layer] / bytes.back() - memory_before / all_memory); };
    const auto left_for_later_ranks = static_cast<ptrdiff_t>(memory.size() - 1 - rank);
    unused = std::ranges::min_element(unused, cuts.end() - left_for_later_ranks, {}, miss);
    starts.push_back(*unused++);
  }
  starts.push_back(static_cast<int>(config.layers.size()));
  return {starts[options.rank], starts[options.rank + 1], /*is_whole=*/false};
}

}  // namespace ix
