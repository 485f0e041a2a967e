// Shares one budget out among the weights, the workspace, the KV cache and, if they do not all fit, a cache of experts.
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

// All zero if the experts are resident.
struct ExpertPlan {
  static constexpr int kReaders = 8;

  size_t bytes = 0;                // of all that follows
  std::vector<size_t> slot_bytes;  // for each layer: one expert, packed
  std::vector<int> kept;           // for each layer: slots for its busiest experts
  int passing = 0;                 // slots that the layers share, for the others
  size_t read_bytes = 0;           // of one request to the disk; each reader has a buffer for it

  [[nodiscard]] bool on_disk() const { return passing > 0; }
};

struct MemoryPlan {
  static constexpr int kUsefulContext = 4096;

  size_t budget = 0, weights = 0, workspace = 0, page = 0;  // bytes; with a turbo cache, a page here is a whole block
  int page_tokens = kPageTokens;
  int context = 0;  // tokens a request
  int pages = 0;    // the most that the budget holds
  size_t open_page = 0;
  int open_pages = 0;                                  // only with a turbo cache
  size_t window_page = 0;                              // what windowed layers have of a page
  int window = 0, window_reach = 0, window_pages = 0;  // tokens; the most that a sequence holds; the most in all
  size_t state = 0;                                    // of the recurrent layers
  int states = 0;
  ExpertPlan experts;

  [[nodiscard]] int pages_for(size_t tokens) const {
    return static_cast<int>((tokens + page_tokens - 1) / page_tokens);
  }
  // Whether a sequence carries more than its pages.
  [[nodiscard]] bool has_states() const { return state > 0 || window > 0; }
  [[nodiscard]] int most_tokens() const { return pages * page_tokens; }
  [[nodiscard]] int window_pages_for(size_t tokens) const { return std::min(window_reach, pages_for(tokens)); }
  [[nodiscard]] uint64_t kv_bytes(int tokens) const {
    return uint64_t{page} * pages_for(tokens) + window_page * window_reach + kBlockPages * open_page + state;
  }
  [[nodiscard]] size_t fixed_bytes() const { return weights + workspace + experts.bytes; }

  [[nodiscard]] std::string shortage(const LoadOptions& options) const {
    if (pages == 0)
      return fmt::format("the model needs {} of memory{} and {} is available; use a smaller model or quantization{}",
                         readable_bytes(fixed_bytes() + kv_bytes(1)),
                         experts.on_disk() ? " with its experts on disk," : "", readable_bytes(budget),
                         options.ram != 0 ? ", or raise --ram" : ", or --no-repack to run it slowly from the disk");
    if (context > most_tokens())
      return fmt::format("a context of {} tokens needs {} of memory and {} is available; use -c {} or less", context,
                         readable_bytes(fixed_bytes() + kv_bytes(context)), readable_bytes(budget), most_tokens());
    return "";
  }
};

class MemoryPlanner {
 public:
  MemoryPlanner(const LoadOptions& options, const Config& config, const Weights& weights, const KernelTable& kernels)
      : options_(options), config_(config), weights_(weights), kernels_(kernels) {}

  MemoryPlan plan(const KvLayout& kv) {
    plan_.page = kv.page, plan_.open_page = kv.open_page, plan_.window_page = kv.window_page, plan_.state = kv.state;
    if (kv.has_blocks) plan_.page_tokens = kBlockTokens;
    // The pages before a step's first that its window reaches, and those that the step may touch.
    if ((plan_.window = kv.window) > 0)
      plan_.window_reach =
          std::min(plan_.pages_for(context()),
                   plan_.pages_for(kv.window - 1) +
                       (kv.has_blocks ? 1 : plan_.pages_for(size_t(options_.chunk) + kPageTokens - 1)));
    plan_.budget = options_.ram != 0 ? options_.ram : available_memory();
    plan_.budget -= std::min(plan_.budget, options_.taken_ram);
    for (const Linear* linear : weights_.dense()) plan_.weights += held_bytes(*linear);
    if (options_.ram != 0) plan_.weights += file_bytes(weights_.own_embedding);
    plan_.workspace = workspace_bytes();

    size_t experts = 0;
    for (const LayerWeights& layer : weights_.layers)
      for (const Linear* linear : layer.experts.parts()) experts += held_bytes(*linear);
    if (options_.streams_experts && experts > 0 && experts + context_bytes(MemoryPlan::kUsefulContext) > spare()) {
      plan_experts();
    } else {
      plan_.weights += experts;
    }
    plan_pages();
    return plan_;
  }

 private:
  // Mapped rows are page cache, which the system can drop, so only an explicit budget counts them.
  [[nodiscard]] size_t held_bytes(const Linear& linear) const {
    if (linear.count == 0) return 0;
    if (options_.repack || !linear.can_stay_in_file()) return linear.count * linear.held_bytes(kernels_);
    return options_.ram != 0 ? linear.count * file_bytes(linear.matrix) : 0;
  }

  // A step's rows of floats, with half as much again for their 8-bit copies, and one row of logits.
  [[nodiscard]] size_t workspace_bytes() const {
    const ExpertConfig& experts = config_.experts;
    size_t floats = 0;
    for (const LayerConfig& l : config_.layers)
      floats = std::max(floats, size_t(config_.width) + l.projected_width() + l.mixed_width() + l.outer_width() +
                                    l.latent.query_rank + l.ffn_width * (options_.masks ? 2 : 1));
    floats += size_t(experts.used) * (config_.width + experts.width) + (experts.count > 0 ? config_.width : 0);
    floats +=
        weights_.layer_inputs.columns + (config_.architecture.norms == Norms::BeforeAndOnResult ? config_.width : 0);
    const int tokens = config_.architecture.is_encoder ? std::max(options_.chunk, context()) : options_.chunk;
    return sizeof(float) * (floats * tokens * 3 / 2 + weights_.output.matrix.rows);
  }

  [[nodiscard]] int context() const { return options_.context > 0 ? options_.context : config_.trained_context; }

  // One sequence's open pages, window and state are set aside.
  [[nodiscard]] size_t spare() const {
    return plan_.budget - std::min<uint64_t>(plan_.budget, plan_.fixed_bytes() + plan_.kv_bytes(0));
  }

  // Of the context that was asked for, or else of the model's own up to `most`.
  [[nodiscard]] size_t context_bytes(int most = Config::kLongestContext) const {
    const uint64_t pages =
        plan_.pages_for(options_.context > 0 ? options_.context : std::min(config_.trained_context, most));
    return static_cast<size_t>(std::min<uint64_t>(pages * plan_.page, SIZE_MAX / 2));
  }

  void plan_experts() {
    // Unlike a KV cache, this one is sure to fill up, so it leaves the system and the program some room.
    if (options_.ram == 0) plan_.budget -= plan_.budget / 8;
    ExpertPlan& plan = plan_.experts;
    for (const LayerWeights& layer : weights_.layers) {
      size_t& slot = plan.slot_bytes.emplace_back();
      for (const Linear* linear : layer.experts.parts()) {
        if (linear->count == 0) continue;
        slot += kernels_.packed_bytes(linear->matrix);
        plan.read_bytes = std::max({plan.read_bytes, row_bytes(linear->matrix) * kernels_.strip_rows,
                                    std::min(file_bytes(linear->matrix), size_t{2} << 20)});
      }
    }
    const size_t largest = std::ranges::max(plan.slot_bytes);
    plan.passing = 1, plan.bytes = largest + ExpertPlan::kReaders * plan.read_bytes;
    const size_t for_kv =
        std::min(context_bytes(),
                 std::max({spare() / 8, std::min(spare() / 2, context_bytes(MemoryPlan::kUsefulContext)), plan_.page}));
    size_t left = spare() - std::min(spare(), options_.context > 0 ? context_bytes() : for_kv);
    const auto take = [&](size_t bytes) {
      if (bytes == 0 || bytes > left) return false;
      return left -= bytes, plan.bytes += bytes, true;
    };
    // Enough for one layer's experts and the next one's.
    while (plan.passing < 2 * config_.experts.used && take(largest)) ++plan.passing;
    plan.kept.resize(plan.slot_bytes.size());
    for (int round = 0; round < config_.experts.count; ++round)
      for (size_t layer = 0; layer < plan.kept.size(); ++layer)
        plan.kept[layer] += take(plan.slot_bytes[layer]) ? 1 : 0;
  }

  void plan_pages() {
    size_t left = spare();
    // For other sequences and for checkpoints: up to a share, but nothing that a context which was asked for needs.
    const auto take_more = [&](size_t bytes, double share) {
      if (bytes == 0) return 0;
      const size_t beyond = left - std::min(left, context_bytes());
      const size_t most = std::min(size_t(double(left) * share), std::max(beyond, options_.context > 0 ? 0 : left / 8));
      const size_t more = std::min<size_t>(most / bytes, 1 << 20);
      return left -= more * bytes, static_cast<int>(more);
    };
    if (plan_.open_page > 0) plan_.open_pages = kBlockPages + take_more(plan_.open_page, 0.25);
    if (plan_.state > 0) plan_.states = 1 + take_more(plan_.state, 0.5);
    // A short text takes as many of both parts of a page.
    plan_.window_pages = plan_.window_reach + take_more(plan_.window_page, double(plan_.window_page) /
                                                                               double(plan_.window_page + plan_.page));
    plan_.pages = static_cast<int>(std::min<size_t>(left / plan_.page, Config::kLongestContext / plan_.page_tokens));
    plan_.context = options_.context > 0 ? options_.context : std::min(config_.trained_context, plan_.most_tokens());
  }

  const LoadOptions& options_;
  const Config& config_;
  const Weights& weights_;
  const KernelTable& kernels_;
  MemoryPlan plan_;
};

}  // namespace ix
