// A model bound to kernels, with its memory plan. Making one reads no weights; load() does.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/token.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/memory_plan.h"
#include "runtime/model/packing.h"
#include "runtime/model/rope.h"
#include "runtime/platform/uncached.h"

namespace ix {

class Model {
 public:
  // The file must outlive the model.
  Model(const ModelFile& model_file, const LoadOptions& load_options)
      : file(model_file),
        options(with_defaults(load_options)),
        kernels(pick_kernels(options.isa)),
        config(file.metadata(), options),
        weights_(file, config, kernels),
        rope_(file.metadata(), config, options.rope, weights_.rope_divisors, options.context),
        window_rope_(Rope::windowed(file.metadata(), config)) {
    for (size_t layer = 0; options.masks && layer < config.layers.size(); ++layer)
      weights_.layers[layer].ffn.prepare_for((*options.masks)[layer]);
    size_t page = 0, block = 0;
    for (const LayerConfig& layer : config.layers) {
      layer_offsets_.push_back(std::exchange(page, page + layer.kv_heads * kernels.head_bytes(layer.head.open())));
      block_offsets_.push_back(std::exchange(block, block + layer.kv_heads * kernels.block_bytes(layer.head)));
    }
    plan_ = MemoryPlanner(options, config, weights_, kernels).plan(page, has_blocks() ? block : 0);
  }
  Model(const Model&) = delete;

  const ModelFile& file;
  const LoadOptions options;
  const KernelTable& kernels;
  const Config config;

  // Why the model cannot run in the memory that there is; empty if it can.
  [[nodiscard]] std::string shortage() const { return plan_.shortage(options); }

  void load() {
    if (const std::string problem = shortage(); !problem.empty()) throw Error(problem);
    const bool on_disk = plan_.experts.on_disk();
    const std::vector<Linear*> resident = on_disk ? weights_.dense() : weights_.all();
    // What the page cache holds of a file that is larger than the budget counts against it.
    const auto drop_pages = [&](std::span<const uint8_t> bytes) {
      const MappedFile* shard = file.shard_with(bytes.data());
      if (shard != nullptr) on_disk ? evict_file_pages(*shard, bytes) : release_file_pages(bytes);
    };
    packed_ = pack_weights(resident, options.repack, kernels, most_threads(), drop_pages);
    for (const MappedFile& shard : file.shards())
      if (on_disk) evict_file_pages(shard, shard.bytes());
    if (on_disk && options.repack)
      read_only_what_is_touched({weights_.own_embedding.data, file_bytes(weights_.own_embedding)});
    if (!options.lock_memory) return;
    for (const Linear* linear : resident) lock_pages({linear->matrix.data, linear->bytes(kernels)});
    lock_pages({weights_.own_embedding.data, file_bytes(weights_.own_embedding)});
  }

  [[nodiscard]] const Weights& weights() const { return weights_; }
  // For experiments, between one Transformer and the next.
  [[nodiscard]] Weights& changeable_weights() { return weights_; }
  [[nodiscard]] const Rope& rope() const { return rope_; }
  [[nodiscard]] const Rope& window_rope() const { return window_rope_; }
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] int vocabulary() const { return weights_.output.matrix.rows; }
  [[nodiscard]] int most_threads() const { return std::max(options.threads, options.batch_threads); }
  [[nodiscard]] std::string describe() const {
    return fmt::format("{} kernels, {} thread{}", kernels.name, options.threads, options.threads == 1 ? "" : "s");
  }

  void check_token(Token token) const {
    if (token < 0 || token >= vocabulary())
      fail("token {} is outside the model's vocabulary of {}; use this model's own tokens", token, vocabulary());
  }

  // Where a head's keys and values lie in each KV page.
  [[nodiscard]] size_t head_offset(int layer, int kv_head) const {
    return layer_offsets_[layer] + kv_head * kernels.head_bytes(config.layers[layer].head.open());
  }

  [[nodiscard]] bool has_blocks() const {
    return is_turbo(options.key_type) || is_turbo(config.layers[0].head.value_type);
  }
  [[nodiscard]] size_t block_offset(int layer, int kv_head) const {
    return block_offsets_[layer] + kv_head * kernels.block_bytes(config.layers[layer].head);
  }

  // The largest of some size over the layers.
  template <class Size>
  [[nodiscard]] size_t largest(const Size& size) const {
    size_t most = 0;
    for (const LayerConfig& layer : config.layers) most = std::max<size_t>(most, size(layer));
    return most;
  }

 private:
  static LoadOptions with_defaults(LoadOptions options) {
    if (options.threads <= 0) options.threads = default_threads();
    if (options.batch_threads <= 0) options.batch_threads = options.threads;
    if (options.context > 0) options.chunk = std::min(options.chunk, options.context);
    return options;
  }

  Weights weights_;
  Rope rope_, window_rope_;
  std::vector<size_t> layer_offsets_, block_offsets_;
  MemoryPlan plan_;
  Memory packed_;
};

}  // namespace ix
