// The state of flash attention's online softmax. The states of separate splits of positions can be merged.
#pragma once

#include "backends/kernels/hadamard.h"
#include "backends/kernels/kv_formats.h"

namespace ix {
namespace {

// For each query: the running maximum m of its scores, the sum of 2^(score - m), and the sum of the values under those
// weights. Scores are multiplied by log2(e), so that the exponential is exp2.
struct SoftmaxState {
  // A query's floats are [maximum, padding][a vector of partial sums][values], with each part on its own cache line.
  static constexpr int kSumAt = 16, kHeader = 32;
  // Stands in for minus infinity, so that a query that has seen no key yet subtracts no infinities.
  static constexpr float kNoScore = -1e30f;
  float* floats;
  int width;  // value_dim, padded

  SoftmaxState(uint8_t* memory, const HeadLayout& layout)
      : floats(reinterpret_cast<float*>(memory)), width(padded_dim(layout.value_dim)) {}

  [[nodiscard]] int stride() const { return kHeader + width; }
  [[nodiscard]] float& max_score(int query) const { return floats[query * stride()]; }
  [[nodiscard]] Floats& sum_exp(int query) const {
    return *reinterpret_cast<Floats*>(floats + query * stride() + kSumAt);
  }
  [[nodiscard]] Floats* values(int query) const {
    return reinterpret_cast<Floats*>(floats + query * stride() + kHeader);
  }

  void clear(int queries) const {
    std::memset(floats, 0, sizeof(float) * queries * stride());
    for (int q = 0; q < queries; ++q) max_score(q) = kNoScore;
  }

  void rescale(int query, float new_max) const {
    const Floats correction = fast_exp2(splat(max_score(query) - new_max));
    max_score(query) = new_max;
    sum_exp(query) *= correction;
    for (int v = 0; v < width / kLanes; ++v) values(query)[v] *= correction;
  }

  // Adds the state of a later split.
  void merge(const SoftmaxState& later, int queries) const {
    for (int q = 0; q < queries; ++q) {
      const float joint_max = larger(max_score(q), later.max_score(q));
      const Floats own = fast_exp2(splat(max_score(q) - joint_max));
      const Floats other = fast_exp2(splat(later.max_score(q) - joint_max));
      max_score(q) = joint_max;
      sum_exp(q) = sum_exp(q) * own + later.sum_exp(q) * other;
      for (int v = 0; v < width / kLanes; ++v) values(q)[v] = values(q)[v] * own + later.values(q)[v] * other;
    }
  }

  // Divides by the softmax's denominator, to which an attention sink adds, and writes the task's output.
  void finish(const AttentionTask& task) const {
    for (int q = 0; q < task.tokens * task.heads; ++q) {
      float* out = task.out + q / task.heads * task.out_stride + q % task.heads * task.layout.value_dim;
      const float sink = task.sinks == nullptr ? kNoScore : task.sinks[q % task.heads] * kLog2E - max_score(q);
      const float inverse = 1 / (reduce_sum(sum_exp(q)) + fast_exp2(splat(smaller(sink, 126.0f)))[0]);
      for_each_vector(task.layout.value_dim,
                      [&](int at, auto part) { part.write(out + at, values(q)[at / kLanes] * inverse); });
      if (is_turbo(task.layout.value_type)) inverse_hadamard(out, task.layout.value_dim);
    }
  }
};

inline size_t partial_bytes(const HeadLayout& layout, int queries) {
  return sizeof(float) * queries * (SoftmaxState::kHeader + padded_dim(layout.value_dim));
}

}  // namespace
}  // namespace ix
