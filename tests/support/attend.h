// Runs an attention task, whole or a split at a time.
#pragma once

#include "core/kernel_table.h"
#include "tests/support/random_weights.h"

namespace ix::testing {

// `queries` holds the queries of all positions. The task's own queries, output and scale are filled in here.
inline std::vector<float> attend(const KernelTable& kernels, AttentionTask task, const std::vector<float>& queries,
                                 bool by_split) {
  const HeadLayout& layout = task.layout;
  const int count = task.tokens * task.heads;
  std::vector<float> out(size_t(count) * layout.value_dim);
  task.scale = 1 / std::sqrt(float(layout.key_dim));
  task.query_stride = size_t(task.heads) * layout.key_dim;
  task.out_stride = size_t(task.heads) * layout.value_dim;
  task.queries = &queries[task.first_position * task.query_stride];
  task.out = out.data();
  AlignedBytes scratch(kernels.attention_scratch_bytes(layout, count));
  if (!by_split) {
    kernels.attend(task, scratch.data());
    return out;
  }
  const size_t bytes = kernels.partial_bytes(layout, count);
  AlignedBytes partials(bytes * task.end_split());
  for (int split = task.end_split() - 1; split >= task.first_split(); --split)
    kernels.attend_split(task, split, partials.data() + (split - task.first_split()) * bytes, scratch.data());
  kernels.merge_splits(task, partials.data());
  return out;
}

}  // namespace ix::testing
