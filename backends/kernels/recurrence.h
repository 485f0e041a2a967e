// The kernels of recurrent layers: the short convolution, Gated DeltaNet's delta rule and Mamba-2's selective scan.
// They go token by token, never in the chunked form, so that prefill and decode give the same bits.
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

// The columns from `column` on, in bands of `Vectors` vectors as in delta_rule, and then in narrower ones.
//
// The state is `scale` times the stored matrix. So a token's decay changes one number, and each element costs two
// multiply-adds instead of three. The scale is part of the state, so how the tokens are chunked changes no bit.
// Returns its new value.
template <int Vectors>
float scan_bands(const SelectiveScanTask& task, int column, float first_scale) {
  constexpr float kSmallestScale = 0x1p-32f;  // dt * x / scale is far from overflow, and scale * decay from underflow
  constexpr int kAheadBytes = 2048;
  const int rows = task.state_size;
  float scale = first_scale;
  for (; column + Vectors * kLanes <= task.head_dim; column += Vectors * kLanes) {
    auto* band = reinterpret_cast<Floats*>(task.state + column * rows);
    scale = first_scale;
    for (int t = 0; t < task.tokens; ++t) {
      scale *= task.decays[t];
      if (scale < kSmallestScale) {
        for (int i = 0; i < rows * Vectors; ++i) band[i] *= scale;
        scale = 1;
      }
      float* x = task.x + t * task.stride + column;
      const float *b = task.b + t * task.stride, *c = task.c + t * task.stride;
      Floats input[Vectors], out[Vectors] = {};
      UNROLLED (int v = 0; v < Vectors; ++v) input[v] = load<Floats>(x + v * kLanes) * (task.dts[t] / scale);
      // Only the first token finds the band outside the cache.
      const auto update = [&]<bool Prefetches>() {
        _Pragma("GCC unroll 4") for (int i = 0; i < rows; ++i) {
          const Floats write = splat(b[i]), read = splat(c[i]);
          UNROLLED (int v = 0; v < Vectors; ++v) {
            Floats* at = band + i * Vectors + v;
            if (Prefetches && v * sizeof(Floats) % 64 == 0)
              __builtin_prefetch(reinterpret_cast<const uint8_t*>(at) + kAheadBytes, 1);
            const Floats state = multiply_add(write, input[v], *at);
            *at = state;
            out[v] = multiply_add(state, read, out[v]);
          }
        }
      };
      if (t == 0) {
        update.template operator()<true>();
      } else {
        update.template operator()<false>();
      }
      UNROLLED (int v = 0; v < Vectors; ++v)
        store(x + v * kLanes, multiply_add(load<Floats>(x + v * kLanes), splat(task.skip_weight), out[v] * scale));
    }
  }
  if constexpr (Vectors * kLanes > SelectiveScanTask::kColumnUnit) {
    if (column < task.head_dim) return scan_bands<Vectors / 2>(task, column, first_scale);
  }
  return scale;
}

inline void selective_scan(const SelectiveScanTask& task) {
  float& scale = task.state[task.state_size * task.head_dim];
  scale = scan_bands<4>(task, 0, scale);  // four sums hide the multiplier's latency
}

}  // namespace
}  // namespace ix
