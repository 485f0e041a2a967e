// The kernels of recurrent layers. Both go token by token, so a prompt and a single token add up alike.
#pragma once

#include "backends/kernels/elementwise.h"

namespace ix {
namespace {

inline void convolve(const float* rows, size_t stride, const float* weights, int taps, int count, float* out) {
  for_each_vector(count, [&](int at, auto part) {
    Floats sum = {};
    for (int tap = 0; tap < taps; ++tap)
      sum = multiply_add(part.read(rows + tap * stride + at), part.read(weights + tap * count + at), sum);
    part.write(out + at, sum);
  });
}

// A lane is a column of the memory, and columns never meet. So the memory is [band of columns][key dimension][band],
// and a band stays in L1 while all the tokens pass over it. A pass updates it, reads it with this token's query and
// reads it with the next token's key.
inline void delta_rule(const DeltaTask& task) {
  constexpr int kVectors = kLanes == 4 ? 4 : 2;  // with two sums each, enough to hide the multiplier's latency
  constexpr int kAheadBytes = 2048;
  static_assert(DeltaTask::kColumnUnit % (kVectors * kLanes) == 0);
  const int depth = task.key_width;
  auto* band = reinterpret_cast<Floats*>(task.memory);
  for (int column = 0; column < task.value_width; column += kVectors * kLanes, band += depth * kVectors) {
    Floats recalled[kVectors] = {};
    for (int i = 0; i < depth; ++i)
      UNROLLED (int v = 0; v < kVectors; ++v) {
        const Floats* at = band + i * kVectors + v;
        if (v * sizeof(Floats) % 64 == 0) __builtin_prefetch(reinterpret_cast<const uint8_t*>(at) + kAheadBytes, 1);
        recalled[v] = multiply_add(*at, splat(task.keys[i]), recalled[v]);
      }
    for (int t = 0; t < task.tokens; ++t) {
      const float *query = task.queries + t * task.stride, *key = task.keys + t * task.stride;
      const float* next_key = t + 1 < task.tokens ? key + task.stride : key;
      const Floats decay = splat(task.decays[t]);
      Floats change[kVectors], out[kVectors] = {};
      UNROLLED (int v = 0; v < kVectors; ++v) {
        const auto value = load<Floats>(task.values + t * task.stride + column + v * kLanes);
        change[v] = (value - recalled[v] * decay) * task.strengths[t];
        recalled[v] = Floats{};
      }
      _Pragma("GCC unroll 4") for (int i = 0; i < depth; ++i) {
        const Floats own = splat(key[i]), asking = splat(query[i]), next = splat(next_key[i]);
        UNROLLED (int v = 0; v < kVectors; ++v) {
          const Floats held = multiply_add(band[i * kVectors + v], decay, own * change[v]);
          band[i * kVectors + v] = held;
          out[v] = multiply_add(held, asking, out[v]), recalled[v] = multiply_add(held, next, recalled[v]);
        }
      }
      UNROLLED (int v = 0; v < kVectors; ++v) store(task.out + t * task.stride + column + v * kLanes, out[v]);
    }
  }
}

}  // namespace
}  // namespace ix
