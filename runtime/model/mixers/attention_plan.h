// Partitions a batch's attention into tasks for the threads.
#pragma once

#include <bit>
#include <vector>

#include "runtime/model/model.h"
#include "runtime/model/workspace.h"

namespace ix {

// It is made once a step, and serves all the layers with the same AttentionConfig.
class AttentionPlan {
 public:
  // `queries` and `out` have a row for each token, or with `only_outputs`, for each that wants logits.
  // For a gathered layout, `key_lists` has the same rows, and will point to the keys that each token sees.
  void make(const Model& model, int layer, Batch batch, int threads, bool only_outputs, Rows queries, Rows out,
            const ScratchRows& key_lists) {
    const AttentionConfig& config = *model.config.layers[layer].attention();
    tasks_.clear();
    splits_.clear();
    const int task_heads = heads_in_a_task(config, batch, threads);
    const int task_tokens = config.head.is_gathered ? 1 : std::max(1, kTaskQueries / task_heads);
    size_t row = 0;
    for (const Span& span : batch) {
      const int skipped = only_outputs ? span.first_output() : 0;
      const int end = only_outputs ? skipped + span.logits : span.size();
      for (int head = 0; head < config.heads; head += task_heads)
        for (int token = skipped; token < end; token += tasks_.back().attention.tokens) {
          const Sight sight = sight_of(model.config.architecture, config, span, token);
          AttentionTask task = {.layout = config.head,
                                .pages = model.kv.pages_of(span, layer),
                                .first_position = span.cache_index + token,
                                .tokens = std::min({task_tokens, end - token, sight.tokens}),
                                .heads = task_heads,
                                .sliding_window = config.sliding_window,
                                .scale = model.rope().score_scale(),
                                .queries = queries[row + token - skipped] + head * config.head.key_dim,
                                .out = out[row + token - skipped] + head * config.head.value_dim,
                                .query_stride = queries.stride,
                                .out_stride = out.stride,
                                .sealed_blocks = model.kv.sealed_blocks_of(span, layer),
                                .soft_cap = model.config.attention_softcap,
                                .bidirectional_length = sight.bidirectional_length,
                                .lookahead = config.lookahead,
                                .masks_first_key = config.masks_first_key,
                                .masks_own_key = config.masks_own_key};
          if (kHasSparseAttention && config.head.is_gathered) {
            task.first_position = config.keys_at(task.first_position) - 1;
            task.sliding_window = 0;
            task.gathered_keys = reinterpret_cast<const uint16_t**>(key_lists[row + token - skipped]);
          }
          tasks_.push_back({task, head, head / config.group_size()});
        }
      row += end - skipped;
    }
    scratch_.reserve(model.max_threads(), model.kernels.attention_scratch_bytes(config.head, task_tokens * task_heads));
    if (tasks_.size() < kTasksPerThread * threads) plan_splits(model.kernels);
  }

  // All the workers call this. `sinks` may be empty.
  void run(Worker& worker, const Model& model, int layer, std::span<const float> sinks) {
    const KernelTable& kernels = model.kernels;
    const auto in_layer = [&](const Task& task) {
      AttentionTask attention = task.attention;
      attention.head_offset = model.kv.head_offset(layer, task.kv_head);
      attention.sealed_head_offset = model.kv.sealed_head_offset(layer, task.kv_head);
      if (!sinks.empty()) attention.sinks = &sinks[task.head];
      return attention;
    };
    const auto tasks = static_cast<int>(tasks_.size());
    if (splits_.size() <= tasks_.size()) {
      worker.parallel_for(tasks, [&](int i) {
        const AttentionTask task = in_layer(tasks_[i]);
        worker.tell_task_size([&] { return task.end_key() - task.first_key(); });
        kernels.attend(task, scratch_[worker.index]);
      });
      return;
    }
    worker.parallel_for(static_cast<int>(splits_.size()), [&](int i) {
      const Split& split = splits_[i];
      const AttentionTask task = in_layer(tasks_[split.task]);
      worker.tell_task_size([&] {
        const int first = split.index * kSplitTokens;
        return std::min(first + kSplitTokens, task.end_key()) - std::max(first, task.first_key());
      });
      kernels.attend_split(task, split.index, partials_[0] + split.partial_offset, scratch_[worker.index]);
      if (worker.completes(finished_splits_[split.task], 1, task.end_split() - task.first_split()))
        kernels.merge_splits(task, partials_[0] + tasks_[split.task].partials_offset);
    });
  }

 private:
  // Enough queries to pay for fetching a page, and few enough that their state stays in cache.
  static constexpr int kTaskQueries = 48;
  static constexpr size_t kTasksPerThread = 8, kMaxPartialBytes = size_t{16} << 20;

  struct Task {
    AttentionTask attention;
    int head = 0, kv_head = 0;
    size_t partials_offset = 0;
  };

  struct Split {
    size_t task;
    int index;
    size_t partial_offset;
  };

  // What a span's tokens see of later ones, from one of them on.
  struct Sight {
    int bidirectional_length = 0;  // as in AttentionTask
    int tokens = INT32_MAX;        // how many have the same
  };

  // The queries of a GQA group share each load of the keys. Many threads are still done sooner with smaller tasks,
  // which read the same keys several times.
  static int heads_in_a_task(const AttentionConfig& config, Batch batch, int threads) {
    constexpr int kReadCost = 2;     // of a page, in the time of one query's products
    int most = config.group_size();  // in MLA, all heads are one group, which is more than a task should take
    while (most > kTaskQueries && most % 2 == 0) most /= 2;
    if (!kSuitsManyCores || std::ranges::any_of(batch, [](const Span& span) { return span.size() > 1; })) return most;
    int splits = 0;
    for (const Span& span : batch) {
      const int window = config.sliding_window > 0 ? config.sliding_window : INT32_MAX;
      const int keys = config.head.is_gathered ? config.keys_at(span.cache_index) : std::min(span.cache_end(), window);
      splits += std::max(1, (keys + kSplitTokens / 2) / kSplitTokens);
    }
    const auto time = [&](int heads) { return ceil_div(config.heads / heads * splits, threads) * (kReadCost + heads); };
    int best = most;
    for (int heads = most - 1; heads > 0; --heads)
      if (most % heads == 0 && time(heads) < time(best)) best = heads;
    return best;
  }

  static Sight sight_of(const Architecture& architecture, const AttentionConfig& config, const Span& span, int token) {
    if (architecture.is_encoder) return {span.size()};
    const int index = span.cache_index + token;
    const auto image = std::ranges::upper_bound(span.images, index, {}, &ImageSpan::end);
    if (!kSeesImages || image == span.images.end() || image->attention == ImageAttention::Causal) return {};
    if (image->attention == ImageAttention::WholeInSlidingLayers && config.sliding_window == 0) return {};
    if (image->first > index) return {.tokens = image->first - index};
    assert(image->end() <= span.cache_end());
    return {image->end(), image->end() - index};
  }

  // Flash decoding: decode has too few heads to keep the threads evenly busy, so the keys are split as well.
  void plan_splits(const KernelTable& kernels) {
    size_t bytes = 0;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const AttentionTask& attention = tasks_[i].attention;
      tasks_[i].partials_offset = bytes;
      for (int split = attention.first_split(); split < attention.end_split(); ++split) {
        splits_.push_back({i, split, bytes});
        bytes += kernels.partial_bytes(attention.layout, attention.tokens * attention.heads);
      }
    }
    if (bytes > kMaxPartialBytes) {
      splits_.clear();
    } else {
      partials_.reserve(1, std::bit_ceil(bytes));
      if (finished_splits_.size() < tasks_.size()) finished_splits_ = std::vector<Countdown>(2 * tasks_.size());
    }
  }

  std::vector<Task> tasks_;
  std::vector<Split> splits_;
  std::vector<Countdown> finished_splits_;  // [task]
  ScratchRows scratch_, partials_;
};

}  // namespace ix
