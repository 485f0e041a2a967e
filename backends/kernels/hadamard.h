// The randomized Hadamard transform of the turbo caches: fixed random signs, then a Walsh-Hadamard transform. It
// spreads outlier channels over the whole head, so that its values are close to normally distributed.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/kernels/elementwise.h"

namespace ix {
namespace {

struct Signs {
  float each[1024];  // the largest head_dim
};

// From Knuth's MMIX generator. Caches on disk depend on these signs.
constexpr Signs kSigns = [] {
  Signs signs = {};
  uint64_t state = 1;
  for (float& sign : signs.each) {
    state = state * 6364136223846793005 + 1442695040888963407;
    sign = state >> 63 != 0 ? -1 : 1;
  }
  return signs;
}();

template <int Stride = 1, int... Lane>
INLINE Floats hadamard_of_lanes(Floats x, std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Stride == kLanes) {
    return x;
  } else {
    const Floats signs = {((Lane & Stride) != 0 ? -1.0f : 1.0f)...};
    return hadamard_of_lanes<2 * Stride>(multiply_add(x, signs, shuffle_lanes<(Lane ^ Stride)...>(x, x)), lanes);
  }
}

template <class T>
INLINE void butterflies(float* x, int size) {
  constexpr int kCount = std::is_same_v<T, float> ? 1 : kLanes;
  for (int stride = kCount; stride < size; stride *= 2)
    for (int pair = 0; pair < size / 2; pair += kCount) {
      float* low = x + pair + (pair & -stride);
      const T a = load<T>(low), b = load<T>(low + stride);
      store(low, a + b);
      store(low + stride, a - b);
    }
}

inline void walsh_hadamard(float* x, int size) {
  if (size < kLanes) return butterflies<float>(x, size);
  for (int at = 0; at < size; at += kLanes)
    store(x + at, hadamard_of_lanes(load<Floats>(x + at), std::make_integer_sequence<int, kLanes>()));
  butterflies<Floats>(x, size);
}

inline void flip_signs(float* x, int size) {
  const float scale = 1 / __builtin_sqrtf(float(size));
  for_each_vector(
      size, [&](int at, auto part) { part.write(x + at, part.read(x + at) * part.read(kSigns.each + at) * scale); });
}

// A head_dim that is no power of two takes two overlapping transforms: of 96 values, the first 64, then the last 64.
constexpr int transform_size(int head_dim) { return 1 << (31 - __builtin_clz(head_dim)); }

inline void hadamard(float* head, int head_dim, const float* mean, const float* scales) {
  if (mean != nullptr)
    for_each_vector(head_dim,
                    [&](int at, auto part) { part.write(head + at, part.read(head + at) - part.read(mean + at)); });
  if (scales != nullptr)
    for_each_vector(head_dim,
                    [&](int at, auto part) { part.write(head + at, part.read(head + at) * part.read(scales + at)); });
  const int size = transform_size(head_dim);
  flip_signs(head, size);
  walsh_hadamard(head, size);
  if (size < head_dim) {
    flip_signs(head + head_dim - size, size);
    walsh_hadamard(head + head_dim - size, size);
  }
}

inline void inverse_hadamard(float* head, int head_dim) {
  const int size = transform_size(head_dim);
  if (size < head_dim) {
    walsh_hadamard(head + head_dim - size, size);
    flip_signs(head + head_dim - size, size);
  }
  walsh_hadamard(head, size);
  flip_signs(head, size);
}

}  // namespace
}  // namespace ix
