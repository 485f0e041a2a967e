// A model bound to kernels, with its memory plan. Making one reads no weights; load() does.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/token.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/packing.h"
#include "runtime/model/rope.h"

namespace ix {

inline std::string readable_bytes(size_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes >= 1024 ? fmt::format("{:.2f} GiB", mebibytes / 1024) : fmt::format("{:.1f} MiB", mebibytes);
}

struct MemoryPlan {
  size_t budget = 0, weights = 0, workspace = 0, page = 0;  // bytes; with a turbo cache, a page here is a whole block
  int page_tokens = kPageTokens;
  int context = 0;  // tokens a request
  int pages = 0;    // the most that the budget holds
  size_t open_page = 0;
  int open_pages = 0;  // only with a turbo cache

  [[nodiscard]] int pages_for(size_t tokens) const {
    return static_cast<int>((tokens + page_tokens - 1) / page_tokens);
  }
  [[nodiscard]] int most_tokens() const { return pages * page_tokens; }
  [[nodiscard]] size_t kv_bytes(int tokens) const { return page * pages_for(tokens) + kBlockPages * open_page; }
};

class Model {
 public:
  // The file must outlive the model.
  Model(const ModelFile& file, const LoadOptions& load_options)
      : options(with_defaults(load_options)),
        kernels(pick_kernels(options.isa)),
        config(file.metadata(), options),
        weights_(file, config, kernels),
        rope_(file.metadata(), config, options.rope, weights_.rope_divisors) {
    size_t page = 0, block = 0;
    for (const LayerConfig& layer : config.layers) {
      layer_offsets_.push_back(std::exchange(page, page + layer.kv_heads * kernels.head_bytes(layer.head.open())));
      block_offsets_.push_back(std::exchange(block, block + layer.kv_heads * kernels.block_bytes(layer.head)));
    }
    plan_.page = has_blocks() ? block : page;
    if (has_blocks()) plan_.page_tokens = kBlockTokens, plan_.open_page = page;
    make_plan();
  }
  Model(const Model&) = delete;

  const LoadOptions options;
  const KernelTable& kernels;
  const Config config;

  // Why the model cannot run in the memory that there is; empty if it can.
  [[nodiscard]] std::string shortage() const {
    const size_t fixed = plan_.weights + plan_.workspace;
    if (plan_.pages == 0)
      return fmt::format("the model needs {} of memory and {} is available; use a smaller model or quantization{}",
                         readable_bytes(fixed + plan_.kv_bytes(1)), readable_bytes(plan_.budget),
                         options.ram != 0 ? ", or raise --ram" : ", or --no-repack to run it slowly from the disk");
    if (plan_.context > plan_.most_tokens())
      return fmt::format("a context of {} tokens needs {} of memory and {} is available; use -c {} or less",
                         plan_.context, readable_bytes(fixed + plan_.kv_bytes(plan_.context)),
                         readable_bytes(plan_.budget), plan_.most_tokens());
    return "";
  }

  void load() {
    if (const std::string problem = shortage(); !problem.empty()) throw Error(problem);
    if (options.repack) packed_ = pack_matrices(weights_.matrices(), kernels, most_threads());
    if (!options.lock_memory) return;
    for (const Matrix* matrix : weights_.matrices())
      lock_pages({matrix->data, matrix->packed ? kernels.packed_bytes(*matrix) : file_bytes(*matrix)});
    lock_pages({weights_.own_embedding.data, file_bytes(weights_.own_embedding)});
  }

  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] const Rope& rope() const { return rope_; }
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

  [[nodiscard]] bool has_blocks() const { return is_turbo(options.key_type) || is_turbo(options.value_type); }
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

  void make_plan() {
    plan_.budget = options.ram != 0 ? options.ram : available_memory();
    // Mapped rows are page cache, which the system can drop, so only an explicit budget counts them.
    for (const Matrix* matrix : weights_.matrices())
      plan_.weights += options.repack ? kernels.packed_bytes(*matrix) : options.ram != 0 ? file_bytes(*matrix) : 0;
    if (options.ram != 0) plan_.weights += file_bytes(weights_.own_embedding);
    // A step's rows of floats, with half as much again for their 8-bit copies, and one row of logits.
    const size_t token_floats = largest([&](const LayerConfig& layer) {
      return config.width + layer.query_width() + layer.key_width() + layer.value_width() + layer.mixed_width() +
             layer.ffn_width;
    });
    plan_.workspace = sizeof(float) * (token_floats * options.chunk * 3 / 2 + vocabulary());
    const size_t spare = plan_.budget - std::min(plan_.budget, plan_.weights + plan_.workspace + plan_.kv_bytes(0));
    // One sequence's open pages are set aside. Those of others get up to a quarter, but nothing that one context needs.
    const size_t needed = plan_.page * plan_.pages_for(options.context > 0 ? options.context : config.trained_context);
    const size_t more_open = has_blocks() ? std::min(spare / 4, spare - std::min(spare, needed)) / plan_.open_page : 0;
    if (has_blocks()) plan_.open_pages = kBlockPages + static_cast<int>(std::min<size_t>(more_open, 1 << 20));
    plan_.pages = static_cast<int>(std::min<size_t>((spare - more_open * plan_.open_page) / plan_.page,
                                                    Config::kLongestContext / plan_.page_tokens));
    plan_.context = options.context > 0 ? options.context : std::min(config.trained_context, plan_.most_tokens());
  }

  Weights weights_;
  Rope rope_;
  std::vector<size_t> layer_offsets_, block_offsets_;
  MemoryPlan plan_;
  Memory packed_;
};

}  // namespace ix
