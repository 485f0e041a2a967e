// Quantizes floats to GGUF's types. Below 8 bits, each group tries 16 candidate scales and keeps the one with the least
// weighted squared error, much as llama.cpp's make_qkx2_quants does. The inner loops run over the candidates: they
// vectorize without reordering a sum, so every build writes the same bytes.
#pragma once

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <cstring>
#include <span>

#include "core/blocks.h"
#include "core/error.h"
#include "core/half.h"
#include "core/tensor_type.h"

namespace ix {
namespace quantizer {

inline constexpr int kCandidates = 16;
using PerCandidate = std::array<float, kCandidates>;

inline float reciprocal(float x) { return std::abs(x) > 1e-37f ? 1 / x : 0; }

// The whole number in [low, high] nearest to x. Adding 1.5 * 2^23 leaves no bits for a fraction.
inline float nearest(float x, float low, float high) {
  const float whole = x + 0x1.8p23f - 0x1.8p23f, raised = whole > low ? whole : low;
  return raised < high ? raised : high;
}

// The value of the largest magnitude, with its sign.
inline float peak(std::span<const float> x) {
  return *std::ranges::max_element(x, {}, [](float value) { return std::abs(value); });
}

// Code q stands for scale * q - min.
struct ScaleMin {
  float scale = 0, min = 0;
};
using Candidates = std::array<ScaleMin, kCandidates>;

// Some weights of a row, and their columns' importance (from an imatrix), which may be null.
struct Values {
  const float *x, *importance;

  Values operator+(size_t count) const { return {x + count, importance != nullptr ? importance + count : nullptr}; }
};

// N values that share a scale and a min, with codes from Low to High. Only unsigned codes have a min.
template <int N, int Low, int High>
class Group {
 public:
  explicit Group(Values values) : x_(values.x) {
    const auto [x, importance] = values;
    // A model suffers more from errors in its large weights, so those count for more.
    float squares = 0, mean_importance = 0;
    for (int i = 0; i < N; ++i) squares += x[i] * x[i];
    for (int i = 0; importance != nullptr && i < N; ++i) mean_importance += importance[i] / N;
    const float per_rms = reciprocal(std::sqrt(squares / N));
    for (int i = 0; i < N; ++i) {
      weights_[i] = 1 + std::abs(x[i]) * per_rms;
      // A column that the calibration text never used still counts a little.
      if (mean_importance > 1e-30f) weights_[i] *= importance[i] / mean_importance + 0.02f;
      w_ += weights_[i];
      wx_ += weights_[i] * x[i];
    }
  }

  // Quantizes with each candidate, refits the scale and min to those codes by least squares, and returns the best fit.
  [[nodiscard]] ScaleMin fit() const {
    Candidates candidates = initial_candidates();
    const Sums sums = sum(candidates);
    for (int t = 0; t < kCandidates; ++t) {
      candidates[t] = {sums.wxq[t] * reciprocal(sums.wqq[t]), 0};
      if constexpr (Low == 0) {
        const float spread = w_ * sums.wqq[t] - sums.wq[t] * sums.wq[t];  // about 0 if all codes are equal
        const float scale = spread > 1e-6f * w_ * sums.wqq[t] ? (w_ * sums.wxq[t] - wx_ * sums.wq[t]) / spread : 0;
        if (const float min = (scale * sums.wq[t] - wx_) / w_; min > 0) candidates[t] = {scale, min};
      }
    }
    return candidates[least_error(candidates, sums)];
  }

  [[nodiscard]] int best(const Candidates& candidates) const { return least_error(candidates, sum(candidates)); }

  // Counted from Low, as blocks store them.
  [[nodiscard]] std::array<uint8_t, N> codes(ScaleMin params) const {
    std::array<uint8_t, N> out{};
    const float inverse = reciprocal(params.scale);
    for (int i = 0; i < N; ++i) out[i] = static_cast<uint8_t>(nearest((x_[i] + params.min) * inverse, Low, High) - Low);
    return out;
  }

 private:
  struct Sums {  // weighted, of codes q and values x
    PerCandidate wq{}, wqq{}, wxq{};
  };

  // Candidates that put the extreme values near the extreme codes.
  [[nodiscard]] Candidates initial_candidates() const {
    Candidates candidates;
    if constexpr (Low == 0) {
      const auto [least, most] = std::ranges::minmax(std::span(x_, N));
      const float bottom = std::min(least, 0.0f);
      for (int t = 0; t < kCandidates; ++t) {
        const float below = 0.25f * float(t % 4 - 1), above = 0.25f * float((t >> 2) - 1);
        const float scale = (most - bottom) / (High + below + above);
        candidates[t] = {scale, -bottom - below * scale};
      }
    } else {
      const float extreme = peak({x_, N});
      for (int t = 0; t < kCandidates; ++t) candidates[t].scale = extreme / (Low + 0.2f * float(t - 5));
    }
    return candidates;
  }

  [[nodiscard]] Sums sum(const Candidates& candidates) const {
    PerCandidate inverses, mins;
    for (int t = 0; t < kCandidates; ++t) {
      inverses[t] = reciprocal(candidates[t].scale);
      mins[t] = candidates[t].min;
    }
    Sums sums;
    for (int i = 0; i < N; ++i) {
      const float x = x_[i], w = weights_[i];
      for (int t = 0; t < kCandidates; ++t) {
        const float q = nearest((x + mins[t]) * inverses[t], Low, High), wq = w * q;
        sums.wq[t] += wq;
        sums.wqq[t] += wq * q;
        sums.wxq[t] += wq * x;
      }
    }
    return sums;
  }

  // The weighted sum of (scale * q - min - x)^2, without the x^2 that all candidates share.
  [[nodiscard]] int least_error(const Candidates& candidates, const Sums& sums) const {
    PerCandidate errors;
    for (int t = 0; t < kCandidates; ++t) {
      const auto [scale, min] = candidates[t];
      errors[t] = scale * (scale * sums.wqq[t] - 2 * (sums.wxq[t] + min * sums.wq[t])) + min * (min * w_ + 2 * wx_);
    }
    return static_cast<int>(std::ranges::min_element(errors) - errors.begin());
  }

  const float* x_;
  std::array<float, N> weights_;
  float w_ = 0, wx_ = 0;  // the sums of the error weights w, and of w * x
};

// No search: these are the bytes that every other converter writes. The peak is 127 or -127, never -128.
inline void quantize_block(Values values, BlockQ8_0& b) {
  const float* x = values.x;
  const float scale = std::abs(peak({x, 32})) / 127, inverse = reciprocal(scale);
  b.d = float_to_half(scale);
  for (int i = 0; i < 32; ++i) {
    const double scaled = x[i] * inverse;
    b.qs[i] = static_cast<int8_t>(scaled + std::copysign(0.5, scaled));
  }
}

template <class Block>
  requires std::is_same_v<Block, BlockQ4_0> || std::is_same_v<Block, BlockQ5_0>
void quantize_block(Values x, Block& b) {
  constexpr int kHalfRange = std::is_same_v<Block, BlockQ4_0> ? 8 : 16;
  const Group<32, -kHalfRange, kHalfRange - 1> group(x);
  b.d = float_to_half(group.fit().scale);
  const auto codes = group.codes({half_to_float(b.d), 0});
  for (int i = 0; i < 32; ++i) {
    b.qs[i % 16] |= (codes[i] & 15) << (i / 16 * 4);
    if constexpr (std::is_same_v<Block, BlockQ5_0>) b.qh[i / 8] |= codes[i] >> 4 << i % 8;
  }
}

inline void store_scale_and_min(uint8_t* s, int group, int scale, int min) {
  if (group < 4) {
    s[group] |= scale;
    s[group + 4] |= min;
  } else {
    s[group + 4] = (scale & 15) | (min & 15) << 4;
    s[group - 4] |= scale >> 4 << 6;
    s[group] |= min >> 4 << 6;
  }
}

// A K-quant super-block: 256 values in groups of N. The groups' scales and mins are themselves quantized, to integers
// up to Most, so each group tries the 4 x 4 pairs of integers around its best fit. Calls put(group, scale, min, codes).
template <class Part, int N, int Most, class Block, class Put>
void quantize_with_mins(Values x, Block& b, const Put& put) {
  std::array<float, 256 / N> scales, mins;
  for (int g = 0; g < 256 / N; ++g) {
    const ScaleMin params = Part(x + N * g).fit();
    scales[g] = params.scale;
    mins[g] = params.min;
  }
  b.d = float_to_half(peak(scales) / Most);
  b.dmin = float_to_half(peak(mins) / Most);
  const float d = half_to_float(b.d), dmin = half_to_float(b.dmin);
  for (int g = 0; g < 256 / N; ++g) {
    const auto scale = [&](int t) { return nearest(scales[g] * reciprocal(d) + float(t % 4) - 1.5f, 0, Most); };
    const auto min = [&](int t) { return nearest(mins[g] * reciprocal(dmin) + float(t >> 2) - 1.5f, 0, Most); };
    Candidates candidates;
    for (int t = 0; t < kCandidates; ++t) candidates[t] = {d * scale(t), dmin * min(t)};
    const Part group(x + N * g);
    const int best = group.best(candidates);
    put(g, int(scale(best)), int(min(best)), group.codes(candidates[best]));
  }
}

// The same for 16 groups with signed scales from Least, and no mins.
template <class Part, int Least, class Block, class Put>
void quantize_signed(Values x, Block& b, const Put& put) {
  std::array<float, 16> scales;
  for (int g = 0; g < 16; ++g) scales[g] = Part(x + 16 * g).fit().scale;
  b.d = float_to_half(peak(scales) / Least);
  const float d = half_to_float(b.d);
  for (int g = 0; g < 16; ++g) {
    const auto scale = [&](int t) { return nearest(scales[g] * reciprocal(d) + float(t) - 7.5f, Least, -Least - 1); };
    Candidates candidates;
    for (int t = 0; t < kCandidates; ++t) candidates[t].scale = d * scale(t);
    const Part group(x + 16 * g);
    const int best = group.best(candidates);
    put(g, int(scale(best)), group.codes(candidates[best]));
  }
}

template <class Block>
  requires std::is_same_v<Block, BlockQ4_K> || std::is_same_v<Block, BlockQ5_K>
void quantize_block(Values x, Block& b) {
  using Part = Group<32, 0, std::is_same_v<Block, BlockQ4_K> ? 15 : 31>;
  quantize_with_mins<Part, 32, 63>(x, b, [&](int g, int scale, int min, const auto& codes) {
    store_scale_and_min(b.scales, g, scale, min);
    for (int i = 0; i < 32; ++i) {
      b.qs[g / 2 * 32 + i] |= (codes[i] & 15) << (g % 2 * 4);
      if constexpr (std::is_same_v<Block, BlockQ5_K>) b.qh[i] |= codes[i] >> 4 << g;
    }
  });
}

inline void store_two_bits(uint8_t* qs, int i, int code) {
  qs[i / 128 * 32 + i % 32] |= (code & 3) << (i % 128 / 32 * 2);
}

inline void quantize_block(Values x, BlockQ2_K& b) {
  quantize_with_mins<Group<16, 0, 3>, 16, 15>(x, b, [&](int g, int scale, int min, const auto& codes) {
    b.scales[g] = scale | min << 4;
    for (int i = 16 * g; const int code : codes) store_two_bits(b.qs, i++, code);
  });
}

inline void quantize_block(Values x, BlockQ3_K& b) {
  quantize_signed<Group<16, -4, 3>, -32>(x, b, [&](int g, int scale, const auto& codes) {
    b.scales[g % 8] |= ((scale + 32) & 15) << (g / 8 * 4);
    b.scales[8 + g % 4] |= (scale + 32) >> 4 << (g / 4 * 2);
    for (int i = 16 * g; const int code : codes) {
      store_two_bits(b.qs, i, code);
      b.qh[i % 32] |= code >> 2 << i / 32;
      ++i;
    }
  });
}

inline void quantize_block(Values x, BlockQ6_K& b) {
  quantize_signed<Group<16, -32, 31>, -128>(x, b, [&](int g, int scale, const auto& codes) {
    b.scales[g] = static_cast<int8_t>(scale);
    for (int i = 16 * g; const int code : codes) {
      b.ql[i / 128 * 64 + i % 64] |= (code & 15) << (i % 128 / 64 * 4);
      store_two_bits(b.qh, i++, code >> 4);
    }
  });
}

template <class Block>
void quantize_blocks(const TypeInfo& info, Values values, size_t count, uint8_t* out) {
  for (size_t at = 0; at < count; at += info.block_values, out += sizeof(Block)) {
    Block block{};
    quantize_block(values + at, block);
    std::memcpy(out, &block, sizeof block);
  }
}

template <uint16_t (*Narrow)(float)>
void narrow_all(std::span<const float> values, uint8_t* out) {
  for (size_t i = 0; i < values.size(); ++i) {
    const uint16_t narrow = Narrow(values[i]);
    std::memcpy(out + 2 * i, &narrow, sizeof narrow);
  }
}

}  // namespace quantizer

// `values` is a whole number of blocks. `out` needs no alignment. `importance` is empty, or covers `values`.
inline void quantize(TensorType type, std::span<const float> values, void* out,
                     std::span<const float> importance = {}) {
  using namespace quantizer;
  using enum TensorType;
  const TypeInfo& info = type_info(type);
  assert(values.size() % info.block_values == 0);
  assert(importance.empty() || importance.size() >= values.size());
  // The least magnitude that rounds to infinity. Quantized blocks have F16 scales, and so share F16's limit.
  float overflow = 65520;
  if (type == BF16) overflow = 0x1.ffp127f;
  if (type == F32) overflow = INFINITY;
  for (const float value : values) {
    if (std::abs(value) < overflow) continue;
    if (!std::isfinite(value)) fail("a weight is {}; export the model again, or use another release of it", value);
    fail("the weight {} is too large for {}; convert to {}", value, info.name, type == BF16 ? "F32" : "BF16 or F32");
  }
  auto* bytes = static_cast<uint8_t*>(out);
  const Values all{values.data(), importance.empty() ? nullptr : importance.data()};
  // clang-format off
  switch (type) {
    case F32:
      std::memcpy(out, values.data(), values.size_bytes());
      return;
    case F16:  return narrow_all<float_to_half>(values, bytes);
    case BF16: return narrow_all<float_to_bfloat>(values, bytes);
    case Q4_0: return quantize_blocks<BlockQ4_0>(info, all, values.size(), bytes);
    case Q5_0: return quantize_blocks<BlockQ5_0>(info, all, values.size(), bytes);
    case Q8_0: return quantize_blocks<BlockQ8_0>(info, all, values.size(), bytes);
    case Q2_K: return quantize_blocks<BlockQ2_K>(info, all, values.size(), bytes);
    case Q3_K: return quantize_blocks<BlockQ3_K>(info, all, values.size(), bytes);
    case Q4_K: return quantize_blocks<BlockQ4_K>(info, all, values.size(), bytes);
    case Q5_K: return quantize_blocks<BlockQ5_K>(info, all, values.size(), bytes);
    case Q6_K: return quantize_blocks<BlockQ6_K>(info, all, values.size(), bytes);
    default: fail("tensor type {} cannot be written; choose another", info.name);
  }
  // clang-format on
}

}  // namespace ix
