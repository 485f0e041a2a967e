// Kernels over one row of floats: activation functions, RMSNorm, LayerNorm, RoPE, softcap and softmax.
#pragma once

#include <initializer_list>

#include "core/kernel_table.h"

namespace ix {
namespace {

struct WholeVector {
  INLINE static Floats read(const float* from, float /*padding*/ = 0) { return load<Floats>(from); }
  INLINE static void write(float* to, Floats values) { store(to, values); }
};

struct PartialVector {
  int count;

  INLINE Floats read(const float* from, float padding = 0) const {
    Floats values = splat(padding);
    std::memcpy(&values, from, count * sizeof(float));
    return values;
  }
  INLINE void write(float* to, Floats values) const { std::memcpy(to, &values, count * sizeof(float)); }
};

// Calls visit(index, part) for each vector of a row of any length; `part` reads and writes it.
template <class Visit>
INLINE void for_each_vector(int count, Visit visit) {
  int at = 0;
  for (; at + kLanes <= count; at += kLanes) visit(at, WholeVector{});
  if (at < count) visit(at, PartialVector{count - at});
}

constexpr float kLog2E = 1.44269504f;

// 2^x for x up to 127, within 3e-7 of it, and exactly 1 at 0. Below 2^-64 it gives 0, which keeps subnormal numbers,
// slow on some CPUs, out of the products that follow.
INLINE Floats fast_exp2(Floats x) {
  const Floats rounded = x + kRounder, fraction = x - (rounded - kRounder);
  Floats power = splat(0.00132647f);
  UNROLLED (const float coefficient : {0.00967151f, 0.05550734f, 0.24022242f, 0.69314698f, 1.0f})
    power = multiply_add(power, fraction, splat(coefficient));
  return x < -64.0f ? Floats{} : Floats(Words(power) + (Words(rounded) << 23));
}

// x * sigmoid(of)
INLINE Floats times_sigmoid(Floats x, Floats of) {
  return x / (1.0f + fast_exp2(smaller(of * -kLog2E, splat(126.0f))));
}
INLINE Floats silu(Floats x) { return times_sigmoid(x, x); }
// GELU's tanh approximation, as x * sigmoid(2 * sqrt(2 / pi) * (x + 0.044715 * x^3)).
INLINE Floats gelu_tanh(Floats x) {
  return times_sigmoid(x, x * multiply_add(x * x, splat(0.0713548163f), splat(1.5957691216f)));
}

// GELU's erf form, within 4e-6, as x * sigmoid(p(x)). The polynomial p is fitted to the logit of the normal CDF.
INLINE Floats gelu_erf(Floats x) {
  const Floats square = smaller(x * x, splat(36.0f));
  Floats slope = splat(2.23817211e-6f);
  UNROLLED (const float coefficient : {-6.11621458e-5f, -2.49722604e-4f, 0.0729375809f, 1.59565627f})
    slope = multiply_add(slope, square, splat(coefficient));
  return times_sigmoid(x, x * slope);
}

// cap * tanh(x / cap), by tanh(y) = 2 * sigmoid(2 * y) - 1.
INLINE Floats soft_capped(Floats x, float cap) { return times_sigmoid(splat(2 * cap), x * (2 / cap)) - cap; }

INLINE Floats gated(Floats main, Floats gate, Gating gating) {
  constexpr float kLimit = 7, kSlope = 1.702f;  // gpt-oss's swiglu_limit and alpha
  if (gating == Gating::Silu) return main * silu(gate);
  if (gating == Gating::GeluTanh) return main * gelu_tanh(gate);
  if (gating == Gating::GeluErf) return main * gelu_erf(gate);
  if (gating == Gating::Sigmoid) return times_sigmoid(main, gate);
  if (gating == Gating::Identity) return main * gate;
  if (kHasMamba && gating == Gating::ReluSquared) return main * gate * larger(gate, Floats{});
  if (kHasSparseAttention && gating == Gating::LimitedSilu)
    return larger(smaller(main, splat(kSwigluLimit)), splat(-kSwigluLimit)) * silu(smaller(gate, splat(kSwigluLimit)));
  const Floats clamped = larger(smaller(main, splat(kLimit)), splat(-kLimit));
  return (clamped + 1.0f) * silu(smaller(gate, splat(kLimit)) * kSlope) * (1 / kSlope);
}

inline void mask(const float* in, const float* saliency, float threshold, int count, float* out) {
  for_each_vector(count, [&](int at, auto part) {
    const Floats value = part.read(in + at);
    // The vector ?: selects by lane. What is not a number stays, so that it is noticed.
    part.write(out + at, larger(value, -value) * part.read(saliency + at) < threshold ? Floats{} : value);
  });
}

inline void activate(const float* in, Gating gating, int count, float* out) {
  for_each_vector(count,
                  [&](int at, auto part) { part.write(out + at, gated(splat(1.0f), part.read(in + at), gating)); });
}

inline void gate(const float* in, const float* gates, Gating gating, int count, float* out) {
  for_each_vector(count, [&](int at, auto part) {
    part.write(out + at, gated(part.read(in + at), part.read(gates + at), gating));
  });
}

inline int first_above(const float* values, int count, float threshold) {
  int at = 0;
  while (at + kLanes <= count && !any_above(load<Floats>(values + at), threshold)) at += kLanes;
  while (at < count && !(values[at] > threshold)) ++at;
  return at;
}

inline void add_weighted(const float* in, float weight, int count, float* out) {
  for_each_vector(count, [&](int at, auto part) {
    part.write(out + at, multiply_add(part.read(in + at), splat(weight), part.read(out + at)));
  });
}

inline void soft_cap(float* values, float cap, int count) {
  for_each_vector(count, [&](int at, auto part) { part.write(values + at, soft_capped(part.read(values + at), cap)); });
}

inline void rms_norm(const float* in, const float* weights, float epsilon, int count, float* out) {
  Floats squares = {};
  for_each_vector(count,
                  [&](int at, auto part) { squares = multiply_add(part.read(in + at), part.read(in + at), squares); });
  const float scale = 1 / __builtin_sqrtf(reduce_sum(squares) / float(count) + epsilon);
  for_each_vector(
      count, [&](int at, auto part) { part.write(out + at, part.read(in + at) * scale * part.read(weights + at)); });
}

inline void layer_norm(const float* in, const float* weights, float epsilon, int count, float* out) {
  Floats sums = {}, squares = {};
  for_each_vector(count, [&](int at, auto part) { sums += part.read(in + at); });
  const float mean = reduce_sum(sums) / float(count);
  for_each_vector(count, [&](int at, auto part) {
    const Floats centered = part.read(in + at, mean) - mean;
    squares = multiply_add(centered, centered, squares);
  });
  const float scale = 1 / __builtin_sqrtf(reduce_sum(squares) / float(count) + epsilon);
  for_each_vector(count, [&](int at, auto part) {
    part.write(out + at, multiply_add((part.read(in + at) - mean) * scale, part.read(weights + at),
                                      part.read(weights + count + at)));
  });
}

inline void rope(float* head, const float* cos_sin, int rotary_dim, RopePairs pairs) {
  const int half = rotary_dim / 2;
  if (pairs == RopePairs::Halves) {
    return for_each_vector(half, [&](int at, auto part) {
      const Floats a = part.read(head + at), b = part.read(head + half + at);
      const Floats cosine = part.read(cos_sin + at), sine = part.read(cos_sin + half + at);
      part.write(head + at, a * cosine - b * sine);
      part.write(head + half + at, a * sine + b * cosine);
    });
  }
  using Four = Vector<float, 4>;
  int i = 0;
  for (; i + 4 <= half; i += 4) {
    const auto low = load<Four>(head + 2 * i), high = load<Four>(head + 2 * i + 4);
    const Four a = shuffle_lanes<0, 2, 4, 6>(low, high);
    const Four b = shuffle_lanes<1, 3, 5, 7>(low, high);
    const auto cosine = load<Four>(cos_sin + i), sine = load<Four>(cos_sin + half + i);
    const Four first = a * cosine - b * sine, second = a * sine + b * cosine;
    store(head + 2 * i, shuffle_lanes<0, 4, 1, 5>(first, second));
    store(head + 2 * i + 4, shuffle_lanes<2, 6, 3, 7>(first, second));
  }
  for (; i < half; ++i) {
    const float a = head[2 * i], b = head[2 * i + 1];
    head[2 * i] = a * cos_sin[i] - b * cos_sin[half + i];
    head[2 * i + 1] = a * cos_sin[half + i] + b * cos_sin[i];
  }
}

inline float softmax(const float* in, float scale, int count, float* out) {
  constexpr float kMinusInfinity = -__builtin_inff();
  Floats maxima = splat(kMinusInfinity), sums = {};
  for_each_vector(count, [&](int at, auto part) { maxima = larger(maxima, part.read(in + at, kMinusInfinity)); });
  const float max = reduce_max(maxima);
  for_each_vector(count, [&](int at, auto part) {
    const Floats weights = fast_exp2((part.read(in + at, kMinusInfinity) - max) * (scale * kLog2E));
    part.write(out + at, weights);
    sums += weights;
  });
  const float sum = reduce_sum(sums);
  for_each_vector(count, [&](int at, auto part) { part.write(out + at, part.read(out + at) * (1 / sum)); });
  return max * scale + static_cast<float>(__builtin_log(sum));  // as in core/rounded_math.h
}

}  // namespace
}  // namespace ix
