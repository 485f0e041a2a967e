// Shares a step's attention out among the threads.
#pragma once

#include <bit>
#include <vector>

#include "runtime/model/model.h"
#include "runtime/model/workspace.h"

namespace ix {

// What one layer's attention has to do for a batch, cut into tasks.
class AttentionPlan {
 public:
  // `queries` and `out` have a row for each token, or with `only_logits`, for each that wants logits.
  void make(const Model& model, int index, Batch batch, bool only_logits, Rows queries, Rows out) {
    const LayerConfig& layer = model.config.layers[index];
    tasks_.clear(), segments_.clear();
    const int sharing = layer.heads / layer.kv_heads;
    int group = sharing;  // latent attention has more heads on its one than a task should take
    while (group > kTaskQueries && group % 2 == 0) group /= 2;
    const int tile = std::max(1, kTaskQueries / group);
    size_t row = 0;
    for (const Span& span : batch) {
      const int skipped = only_logits ? span.size() - span.logits : 0;
      for (int head = 0; head < layer.heads; head += group)
        for (int token = skipped; token < span.size(); token += tile)
          tasks_.push_back({.attention = {.layout = layer.head,
                                          .pages = model.kv.pages_of(span, index),
                                          .first_position = span.position + token,
                                          .tokens = std::min(tile, span.size() - token),
                                          .heads = group,
                                          .window = layer.window,
                                          .scale = model.rope().score_scale(),
                                          .queries = queries[row + token - skipped] + head * layer.head.key_width,
                                          .out = out[row + token - skipped] + head * layer.head.value_width,
                                          .query_stride = queries.stride,
                                          .out_stride = out.stride,
                                          .blocks = model.kv.blocks_of(span, index),
                                          .soft_cap = model.config.score_cap,
                                          .whole_length = model.config.architecture.is_encoder ? span.size() : 0},
                            .head = head,
                            .kv_head = head / sharing});
      row += span.size() - skipped;
    }
    scratch_.reserve(model.most_threads(), model.kernels.attention_scratch_bytes(layer.head, tile * group));
    if (tasks_.size() < kTasksPerThread * model.most_threads()) split_by_segment(model.kernels);
  }

  void run(Worker& worker, const Model& model, int layer) const {
    const KernelTable& kernels = model.kernels;
    const std::vector<float>& sinks = model.weights().layers[layer].sinks;
    const auto in_layer = [&](const Task& task) {
      AttentionTask attention = task.attention;
      attention.head_offset = model.kv.head_offset(layer, task.kv_head);
      attention.block_offset = model.kv.block_offset(layer, task.kv_head);
      if (!sinks.empty()) attention.sinks = &sinks[task.head];
      return attention;
    };
    const auto tasks = static_cast<int>(tasks_.size());
    if (segments_.size() <= tasks_.size())
      return worker.share(tasks, [&](int i) { kernels.attend(in_layer(tasks_[i]), scratch_[worker.index]); });
    worker.share(static_cast<int>(segments_.size()), [&](int i) {
      const Segment& segment = segments_[i];
      kernels.attend_segment(in_layer(tasks_[segment.task]), segment.index, partials_[0] + segment.partial,
                             scratch_[worker.index]);
    });
    worker.share(tasks, [&](int i) { kernels.join_segments(in_layer(tasks_[i]), partials_[0] + tasks_[i].partials); });
  }

 private:
  // Enough queries to pay for fetching a page, and few enough that their state stays in cache.
  static constexpr int kTaskQueries = 48;
  static constexpr size_t kTasksPerThread = 8, kMostPartialBytes = size_t{16} << 20;

  struct Task {
    AttentionTask attention;
    int head = 0, kv_head = 0;
    size_t partials = 0;
  };

  struct Segment {
    size_t task;
    int index;
    size_t partial;
  };

  // Decoding has too few heads to keep the threads evenly busy.
  void split_by_segment(const KernelTable& kernels) {
    size_t bytes = 0;
    for (size_t i = 0; i < tasks_.size(); ++i) {
      const AttentionTask& attention = tasks_[i].attention;
      tasks_[i].partials = bytes;
      for (int segment = attention.first_segment(); segment < attention.end_segment(); ++segment) {
        segments_.push_back({i, segment, bytes});
        bytes += kernels.partial_bytes(attention.layout, attention.tokens * attention.heads);
      }
    }
    if (bytes > kMostPartialBytes) return segments_.clear();
    partials_.reserve(1, std::bit_ceil(bytes));
  }

  std::vector<Task> tasks_;
  std::vector<Segment> segments_;
  Slots scratch_, partials_;
};

}  // namespace ix
