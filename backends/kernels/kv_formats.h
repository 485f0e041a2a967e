// The f16 and q8_0 formats of the KV cache: how a page holds one head's keys and values.
//
// Q K^T and P V are small matrix products whose right side is in the page. Keys are stored with a SIMD lane for each
// position and values with a lane for each dimension, so neither product needs a horizontal sum.
#pragma once

#include "backends/kernels/arithmetic.h"
#include "backends/kernels/elementwise.h"
#include "backends/kernels/prefetch.h"
#include "core/half.h"

namespace ix {
namespace {

constexpr int kPageVectors = kPageTokens / kLanes;

// A head_dim is padded to the widest vector, so that a page has the same size on every ISA.
constexpr int padded_dim(int head_dim) { return ceil_div(head_dim, 16) * 16; }

constexpr float kLargestHalf = 65504;

// Clamps to F16's range, and makes NaN a number too. The cache stays finite, so a masked position adds an exact zero.
INLINE Floats clamped(Floats values) { return larger(smaller(values, splat(kLargestHalf)), splat(-kLargestHalf)); }

INLINE float largest_magnitude(const float* values, int count) {
  Floats largest = {};
  for_each_vector(
      count, [&](int at, auto part) { largest = larger(Floats(Ints(part.read(values + at)) & INT32_MAX), largest); });
  return reduce_max(largest);
}

INLINE Ints rounded(Floats values) { return Ints(values + kRounder) - Ints(splat(kRounder)); }

// Keys [dimension][position], values [position][dimension].
struct CacheF16 {
  using Sum = Floats;
  static constexpr int kStepValues = 1, kLaneBytes = 2;  // what one multiply-add reads for a lane

  static size_t key_bytes(int head_dim) { return size_t(padded_dim(head_dim)) * kPageTokens * 2; }
  static size_t value_bytes(int head_dim) { return key_bytes(head_dim); }

#ifdef IX_FINITE_HALVES
  INLINE static Floats read(const uint8_t* from) { return load_finite_halves(from); }
#else
  INLINE static Floats read(const uint8_t* from) { return load_halves(from); }
#endif
  INLINE static Floats add(Floats sum, Floats stored, Words factor) {
    return multiply_add(stored, Floats(factor), sum);
  }

  static void store_key(const float* key, int head_dim, int slot, uint8_t* page) {
    for_each_vector(head_dim, [&](int at, auto part) {
      uint16_t halves[kLanes];
      store_halves(halves, clamped(part.read(key + at)));
      for (int i = 0; i < smaller(kLanes, head_dim - at); ++i)
        store(page + 2 * ((at + i) * kPageTokens + slot), halves[i]);
    });
  }

  static void store_value(const float* value, int head_dim, int slot, uint8_t* page) {
    page += 2 * slot * padded_dim(head_dim);
    for_each_vector(head_dim, [&](int at, auto part) { store_halves(page + 2 * at, clamped(part.read(value + at))); });
  }
};

// Keys are Q8_0 panels whose rows are positions: [4 dimensions][position][4], then an F16 scale for each 32
// dimensions and position. They go through the matmul tile, with the queries as its activations.
// Values are [pair of positions][dimension][2], then a float scale for each position. The softmax weights that
// multiply them are quantized to 16 bits.
struct CacheQ8 {
  using Sum = Ints;
  static constexpr int kStepValues = 2, kLaneBytes = 2, kLargestWeight = INT16_MAX, kKeyGroup = 32;
  static constexpr Codes kCodes = {kKeyGroup, kKeyGroup, 128, 255, false, false};
  static constexpr Arithmetic kArithmetic = arithmetic_of(kCodes);

  struct KeyPanel {
    static constexpr bool kIsRare = true;  // the default cache is F16
    const uint8_t *codes, *scales;
    Prefetcher* ahead;
    int index;  // in the tile; it staggers the panels' prefetches

    [[nodiscard]] INLINE Words quad(int i) const {
      constexpr int kPeriod = smaller<int>(8, Prefetcher::kAdvanceBytes / sizeof(Words));
      if (i % kPeriod == index * kPeriod / 4) ahead->advance();
      return load<Words>(codes + i * 4 * kPageTokens);
    }
    [[nodiscard]] INLINE Floats factor(int /*group*/) const { return load_halves(scales); }
  };

  static size_t key_scales_at(int head_dim) { return round_up(head_dim, kKeyGroup) * kPageTokens; }
  static size_t value_scales_at(int head_dim) { return size_t(padded_dim(head_dim)) * kPageTokens; }
  static size_t key_bytes(int head_dim) {
    return key_scales_at(head_dim) + size_t(ceil_div(head_dim, kKeyGroup)) * kPageTokens * 2;
  }
  static size_t value_bytes(int head_dim) { return value_scales_at(head_dim) + kPageTokens * sizeof(float); }

  INLINE static Words read(const uint8_t* from) { return load_byte_pairs(reinterpret_cast<const int8_t*>(from)); }
  INLINE static Ints add(Ints sum, Words stored, Words factor) { return dot_shorts(sum, stored, factor); }
  INLINE static Floats scales(const uint8_t* from, int vector) { return load<Floats>(from + vector * sizeof(Floats)); }

  INLINE static void round_weights(Floats* weights, float scale) {
    for (int v = 0; v < kPageVectors; ++v)
      store(reinterpret_cast<int16_t*>(weights) + v * kLanes,
            __builtin_convertvector(Ints(weights[v] * scale + kRounder), Vector<int16_t, kLanes>));
  }

  static void store_key(const float* key, int head_dim, int slot, uint8_t* page) {
    for (int first = 0; first < head_dim; first += kKeyGroup) {
      const float scale = quantize(key + first, smaller(kKeyGroup, head_dim - first), [&](int i, int code) {
        page[4 * ((first + i) / 4 * kPageTokens + slot) + i % 4] = code + dot_zero_point(kCodes);
      });
      store(page + key_scales_at(head_dim) + 2 * (first / kKeyGroup * kPageTokens + slot), float_to_half(scale));
    }
  }

  static void store_value(const float* value, int head_dim, int slot, uint8_t* page) {
    uint8_t* codes = page + slot / 2 * 2 * padded_dim(head_dim) + slot % 2;
    const float scale = quantize(value, head_dim, [&](int i, int code) { codes[2 * i] = code; });
    store(page + value_scales_at(head_dim) + slot * sizeof(float), scale);
  }

  // Symmetric 8-bit quantization. Calls put(index, code) for each value, and returns the scale.
  template <class Put>
  INLINE static float quantize(const float* values, int count, Put put) {
    const float largest = smaller(largest_magnitude(values, count), kLargestHalf);
    const float inverse = largest > 1e-30f ? 127 / largest : 0;
    for_each_vector(count, [&](int at, auto part) {
      const Ints codes = rounded(clamped(part.read(values + at)) * inverse);
      for (int i = 0; i < smaller(kLanes, count - at); ++i) put(at + i, codes[i]);
    });
    return largest / 127;
  }
};

// Calls `visit` with CacheF16 or CacheQ8, the formats of open pages.
template <class Visit>
INLINE auto with_format(CacheType type, Visit visit) {
  return type == CacheType::F16 ? visit(CacheF16{}) : visit(CacheQ8{});
}

}  // namespace
}  // namespace ix
