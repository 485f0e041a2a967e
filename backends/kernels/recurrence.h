// The kernels of recurrent layers: the short convolution, and Gated DeltaNet's delta rule. Both go token by token,
// never in the chunked form, so that prefill and decode give the same bits.
#pragma once

#include "backends/kernels/elementwise.h"

namespace ix {
namespace {

inline void conv1d(const float* rows, size_t stride, const float* weights, int taps, int count, float* out) {
  for_each_vector(count, [&](int at, auto part) {
    Floats sum = {};
    for (int tap = 0; tap < taps; ++tap)
      sum = multiply_add(part.read(rows + tap * stride + at), part.read(weights + tap * count + at), sum);
    part.write(out + at, sum);
  });
}

// A lane is a column of the state, and columns are independent. So the state is stored as [band of columns][head_k_dim]
// [column], and a band stays in L1 while all the tokens pass over it. One pass for each token updates the band, and
// multiplies it with this token's query and with the next token's key.
inline void delta_rule(const DeltaTask& task) {
  constexpr int kVectors = kLanes == 4 ? 4 : 2;  // with two sums each, enough to hide the multiplier's latency
  constexpr int kAheadBytes = 2048;
  static_assert(DeltaTask::kColumnUnit % (kVectors * kLanes) == 0);
  const int head_k_dim = task.head_k_dim;
  auto* band = reinterpret_cast<Floats*>(task.state);
  for (int column = 0; column < task.head_v_dim; column += kVectors * kLanes, band += head_k_dim * kVectors) {
    Floats recalled[kVectors] = {};  // key . state
    for (int i = 0; i < head_k_dim; ++i)
      UNROLLED (int v = 0; v < kVectors; ++v) {
        const Floats* at = band + i * kVectors + v;
        if (v * sizeof(Floats) % 64 == 0) __builtin_prefetch(reinterpret_cast<const uint8_t*>(at) + kAheadBytes, 1);
        recalled[v] = multiply_add(*at, splat(task.keys[i]), recalled[v]);
      }
    for (int t = 0; t < task.tokens; ++t) {
      const float *query = task.queries + t * task.stride, *key = task.keys + t * task.stride;
      const float* next_key = t + 1 < task.tokens ? key + task.stride : key;
      const Floats decay = splat(task.decays[t]);
      Floats delta[kVectors], out[kVectors] = {};
      UNROLLED (int v = 0; v < kVectors; ++v) {
        const auto value = load<Floats>(task.values + t * task.stride + column + v * kLanes);
        delta[v] = (value - recalled[v] * decay) * task.betas[t];
        recalled[v] = Floats{};
      }
      _Pragma("GCC unroll 4") for (int i = 0; i < head_k_dim; ++i) {
        const Floats k = splat(key[i]), q = splat(query[i]), next_k = splat(next_key[i]);
        UNROLLED (int v = 0; v < kVectors; ++v) {
          const Floats state = multiply_add(band[i * kVectors + v], decay, k * delta[v]);
          band[i * kVectors + v] = state;
          out[v] = multiply_add(state, q, out[v]);
          recalled[v] = multiply_add(state, next_k, recalled[v]);
        }
      }
      UNROLLED (int v = 0; v < kVectors; ++v) store(task.out + t * task.stride + column + v * kLanes, out[v]);
    }
  }
}

}  // namespace
}  // namespace ix
