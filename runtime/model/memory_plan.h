// Divides one memory budget among the weights, the workspace, the KV cache and, if the experts do not all fit, a cache
// of experts.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/model/kv_layout.h"
#include "runtime/model/weights.h"
#include "runtime/platform/memory.h"

namespace ix {

inline std::string readable_bytes(uint64_t bytes) {
  const double mebibytes = static_cast<double>(bytes) / (1 << 20);
  return mebibytes >= 1024 ? fmt::format("{:.2f} GiB", mebibytes / 1024) : fmt::format("{:.1f} MiB", mebibytes);
}

// The sizes of an ExpertCache. All are zero if the experts are resident.
struct ExpertPlan {
  static constexpr int kReaders = 8;  // threads

  size_t bytes = 0;                // of all the slots and buffers
  std::vector<size_t> slot_bytes;  // [layer]: one expert, packed
  std::vector<int> layer_slots;    // [layer]: for its most frequently used experts
  int shared_slots = 0;            // for the other experts of any layer
  size_t read_bytes = 0;           // of one request to the disk; each reader has a buffer for it

  [[nodiscard]] bool on_disk() const { return shared_slots > 0; }
};

// Of each kind that MemoryPlan has.
struct PageCounts {
  int pages = INT32_MAX, open_pages = INT32_MAX, window_pages = INT32_MAX, states = INT32_MAX;
};

// With a turbo cache, a "page" here is a whole sealed block, unless it is called open.
struct MemoryPlan {
  static constexpr int kUsefulContext = 4096;  // what to leave room for if the user names no context

  size_t budget = 0, weight_bytes = 0, workspace_bytes = 0;
  size_t page_bytes = 0, open_page_bytes = 0, window_page_bytes = 0, state_bytes = 0;  // of one, as in KvLayout
  int pages = 0, open_pages = 0, window_pages = 0, states = 0;                         // how many the budget holds
  int page_tokens = kPageTokens;
  int context = 0;         // the most tokens of one request
  int sliding_window = 0;  // KvLayout::window_reach()
  int window_pages_per_sequence = 0;
  ExpertPlan experts;

  [[nodiscard]] int pages_for(size_t tokens) const {
    return static_cast<int>((tokens + page_tokens - 1) / page_tokens);
  }
  [[nodiscard]] int window_pages_for(size_t tokens) const {
    return std::min(window_pages_per_sequence, pages_for(tokens));
  }
  // Whether a sequence has more than its pages: a recurrent state, or sliding-window pages.
  [[nodiscard]] bool has_states() const { return state_bytes > 0 || sliding_window > 0; }
  [[nodiscard]] int max_tokens() const { return pages * page_tokens; }
  // All that one sequence of this length takes.
  [[nodiscard]] uint64_t kv_bytes(int tokens) const {
    return uint64_t{page_bytes} * pages_for(tokens) + window_page_bytes * window_pages_per_sequence +
           kTurboBlockPages * open_page_bytes + state_bytes;
  }
  // All but the KV cache.
  [[nodiscard]] size_t fixed_bytes() const { return weight_bytes + workspace_bytes + experts.bytes; }

  // Lowers `counts` to this plan's, for the kinds that it has.
  void constrain(PageCounts& counts) const {
    counts.pages = std::min(counts.pages, pages);
    if (open_page_bytes > 0) counts.open_pages = std::min(counts.open_pages, open_pages);
    if (window_page_bytes > 0) counts.window_pages = std::min(counts.window_pages, window_pages);
    if (state_bytes > 0) counts.states = std::min(counts.states, states);
  }

  void limit_to(const PageCounts& counts) {
    pages = std::min(pages, counts.pages);
    open_pages = std::min(open_pages, counts.open_pages);
    window_pages = std::min(window_pages, counts.window_pages);
    states = std::min(states, counts.states);
  }

  [[nodiscard]] std::string shortage(const LoadOptions& options) const {
    if (pages == 0)
      return fmt::format("the model needs {} of memory{} and {} is available; use a smaller model or quantization{}",
                         readable_bytes(fixed_bytes() + kv_bytes(1)),
                         experts.on_disk() ? " with its experts on disk," : "", readable_bytes(budget),
                         options.ram != 0 ? ", or raise --ram" : ", or --no-repack to run it slowly from the disk");
    if (context > max_tokens())
      return fmt::format("a context of {} tokens needs {} of memory and {} is available; use -c {} or less", context,
                         readable_bytes(fixed_bytes() + kv_bytes(context)), readable_bytes(budget), max_tokens());
    return "";
  }
};

class MemoryPlanner {
 public:
  MemoryPlanner(const LoadOptions& options, const Config& config, const Weights& weights, const KernelTable& kernels)
      : options_(options), config_(config), weights_(weights), kernels_(kernels) {}

  // `draft_head` is the plan of the model's draft head, or null.
  MemoryPlan plan(const KvLayout& kv, const MemoryPlan* draft_head) {
    plan_.page_bytes = kv.page_bytes;
    plan_.open_page_bytes = kv.open_page_bytes;
    plan_.window_page_bytes = kv.window_page_bytes;
    plan_.state_bytes = kv.state_bytes;
    plan_.sliding_window = kv.window_reach();
    if (kv.is_turbo_cache) plan_.page_tokens = kTurboBlockTokens;
    if (plan_.sliding_window > 0) {
      // A sequence holds the pages that a step writes, and those that its first token's window reaches back to.
      const int written = kv.is_turbo_cache ? 1 : plan_.pages_for(size_t(options_.max_step_tokens) + kPageTokens - 1);
      plan_.window_pages_per_sequence =
          std::min(plan_.pages_for(context()), plan_.pages_for(plan_.sliding_window - 1) + written);
    }
    plan_.budget = options_.ram != 0 ? options_.ram : os::available_memory();
    plan_.budget -= std::min(plan_.budget, options_.taken_ram);
    for (const Linear* linear : weights_.dense()) plan_.weight_bytes += resident_bytes(*linear);
    if (options_.ram != 0 && options_.rank == 0) plan_.weight_bytes += file_bytes(weights_.own_embedding);
    if (kHasAdapters)
      for (const ScaledAdapter& each : options_.adapters) plan_.weight_bytes += each.adapter->bytes();
    plan_.workspace_bytes = workspace_bytes();
    if (draft_head != nullptr) {
      plan_.weight_bytes += draft_head->weight_bytes;
      plan_.workspace_bytes += draft_head->workspace_bytes;
    }

    size_t experts = 0;
    for (const Linear* linear : weights_.routed_experts()) experts += resident_bytes(*linear);
    if (options_.streams_experts && experts > 0 &&
        experts + context_bytes(MemoryPlan::kUsefulContext) > spare_bytes()) {
      plan_expert_cache();
    } else {
      plan_.weight_bytes += experts;
    }
    plan_kv_cache(kv);
    return plan_;
  }

 private:
  static constexpr size_t kMaxItems = 1 << 20;  // of each kind of page and state

  // Weights that stay mapped are page cache, which the system can drop, so only an explicit budget counts them.
  [[nodiscard]] size_t resident_bytes(const Linear& linear) const {
    if (!linear.exists()) return 0;
    if (options_.repack || !linear.can_stay_in_file()) return linear.count * linear.loaded_bytes(kernels_);
    return options_.ram != 0 ? linear.count * file_bytes(linear.matrix) : 0;
  }

  // The largest step's activations, with half as much again for their 8-bit copies, and one row of logits.
  [[nodiscard]] size_t workspace_bytes() const {
    const size_t hidden_size = config_.hidden_size;
    size_t floats = 0;  // for each token
    for (const LayerConfig& layer : config_.layers)
      floats = std::max(floats, hidden_size + layer.mixer_workspace_size() + layer.ffn_size);
    const MoeConfig& experts = config_.experts;
    if (experts.count > 0) floats += hidden_size + experts.top_k * (hidden_size + experts.ffn_size);
    if (config_.keeps_outputs_apart()) floats += config_.residual_size();
    floats += weights_.per_layer_embeddings.columns + weights_.draft.in.matrix.columns;
    const int tokens =
        config_.architecture.is_encoder ? std::max(options_.max_step_tokens, context()) : options_.max_step_tokens;
    return sizeof(float) * (floats * tokens * 3 / 2 + weights_.output.matrix.rows);
  }

  [[nodiscard]] int context() const { return options_.context > 0 ? options_.context : config_.trained_context; }

  // What is not planned yet. One sequence's open pages, window and state are always set aside.
  [[nodiscard]] size_t spare_bytes() const {
    return plan_.budget - std::min<uint64_t>(plan_.budget, plan_.fixed_bytes() + plan_.kv_bytes(0));
  }

  // The pages of the context that the user asked for, or else of the model's own, up to `max_tokens`.
  [[nodiscard]] size_t context_bytes(int max_tokens = Config::kMaxContext) const {
    const uint64_t pages =
        plan_.pages_for(options_.context > 0 ? options_.context : std::min(config_.trained_context, max_tokens));
    return static_cast<size_t>(std::min<uint64_t>(pages * plan_.page_bytes, SIZE_MAX / 2));
  }

  // What the expert cache leaves for KV pages. With no context named, that is a useful one if half of the spare memory
  // holds it, and at least an eighth.
  [[nodiscard]] size_t bytes_left_for_kv() const {
    if (options_.context > 0) return context_bytes();
    const size_t useful = std::min(spare_bytes() / 2, context_bytes(MemoryPlan::kUsefulContext));
    return std::min(context_bytes(), std::max({spare_bytes() / 8, useful, plan_.page_bytes}));
  }

  void plan_expert_cache() {
    constexpr size_t kLargeRead = size_t{2} << 20;
    // Unlike a KV cache, this one is sure to fill up, so it leaves the system and the program some room.
    if (options_.ram == 0) plan_.budget -= plan_.budget / 8;
    ExpertPlan& cache = plan_.experts;
    for (const LayerWeights& layer : weights_.layers) {
      size_t& slot = cache.slot_bytes.emplace_back();
      if (layer.moe() == nullptr) continue;
      for (const Linear* linear : layer.moe()->experts.parts()) {
        if (!linear->exists()) continue;
        slot += kernels_.packed_bytes(linear->matrix);
        const size_t strip_bytes = row_bytes(linear->matrix) * kernels_.strip_rows;
        cache.read_bytes = std::max({cache.read_bytes, strip_bytes, std::min(file_bytes(linear->matrix), kLargeRead)});
      }
    }
    const size_t largest = std::ranges::max(cache.slot_bytes);
    cache.shared_slots = 1;
    cache.bytes = largest + ExpertPlan::kReaders * cache.read_bytes;
    size_t left = spare_bytes() - std::min(spare_bytes(), bytes_left_for_kv());
    const auto try_to_add = [&](int& slots, size_t slot_bytes) {
      if (slot_bytes == 0 || slot_bytes > left) return;
      ++slots;
      left -= slot_bytes;
      cache.bytes += slot_bytes;
    };
    // First enough shared slots for one layer's experts and the next one's, then slots for each layer in turn.
    for (int slot = 1; slot < 2 * config_.experts.top_k; ++slot) try_to_add(cache.shared_slots, largest);
    cache.layer_slots.resize(cache.slot_bytes.size());
    for (int round = 0; round < config_.experts.count; ++round)
      for (size_t layer = 0; layer < cache.layer_slots.size(); ++layer)
        try_to_add(cache.layer_slots[layer], cache.slot_bytes[layer]);
  }

  void plan_kv_cache(const KvLayout& kv) {
    size_t left = spare_bytes();
    // Open pages, states and window pages beyond one sequence's, for other sequences and for checkpoints. Each kind
    // gets up to a fraction of what is left, but nothing that is needed for a context that the user asked for.
    const auto take_extra = [&](size_t item_bytes, double fraction, size_t max_items = kMaxItems) {
      if (item_bytes == 0) return 0;
      const size_t beyond_context = left - std::min(left, context_bytes());
      const size_t allowed = std::max(beyond_context, options_.context > 0 ? 0 : left / 8);
      const size_t items = std::min(std::min(size_t(double(left) * fraction), allowed) / item_bytes, max_items);
      left -= items * item_bytes;
      return static_cast<int>(items);
    };
    if (plan_.open_page_bytes > 0) plan_.open_pages = kTurboBlockPages + take_extra(plan_.open_page_bytes, 0.25);
    if (plan_.state_bytes > 0) plan_.states = 1 + take_extra(plan_.state_bytes, 0.5);
    // A sequence that is shorter than the window takes as many window pages as ordinary ones.
    const double window_fraction = double(plan_.window_page_bytes) / double(plan_.window_page_bytes + plan_.page_bytes);
    // Where they hold only a draft head's hidden states, a running sequence or a checkpoint has no more than three.
    const size_t max_window_pages = kv.sliding_window > 0 ? kMaxItems : size_t{3} * plan_.states;
    plan_.window_pages =
        plan_.window_pages_per_sequence + take_extra(plan_.window_page_bytes, window_fraction, max_window_pages);
    plan_.pages = static_cast<int>(std::min<size_t>(left / plan_.page_bytes, Config::kMaxContext / plan_.page_tokens));
    plan_.context = options_.context > 0 ? options_.context : std::min(config_.trained_context, plan_.max_tokens());
  }

  const LoadOptions& options_;
  const Config& config_;
  const Weights& weights_;
  const KernelTable& kernels_;
  MemoryPlan plan_;
};

}  // namespace ix
