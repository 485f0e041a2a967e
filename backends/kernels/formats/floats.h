// The float formats. They have value(i) where the quantized ones have codes(quad), and their block size is arbitrary.
#pragma once

#include "backends/kernels/panel.h"
#include "core/tensor_type.h"

namespace ix {
namespace {
namespace format {

constexpr int kFloatTerms = 16;  // in a block

// How a float format adds one term to its dot product, and the activations that go with it.
struct SingleFloats {
  static constexpr int kValues = kFloatTerms;

  INLINE static Floats add(Floats sum, Floats weights, float x) { return multiply_add(weights, splat(x), sum); }

  static void prepare(const float* values, int count, uint8_t* out) {
    if (count == kValues) {  // a copy of constant size is inlined
      std::memcpy(out, values, kValues * sizeof(float));
      return;
    }
    std::memset(out, 0, kValues * sizeof(float));
    std::memcpy(out, values, count * sizeof(float));
  }
};

template <TensorType Type, class TermKind = SingleFloats>
struct Floating : Panel {
  using Terms = TermKind;
  static constexpr TensorType kType = Type;
  static constexpr Spare kSpare = Spare::Last;
  static constexpr int kBytes = type_info(Type).block_bytes * Terms::kValues;
};

struct F32 : Floating<TensorType::F32> {
  [[nodiscard]] INLINE Floats value(int i) const { return Floats(word(i)); }
};

struct F16 : Floating<TensorType::F16> {
  [[nodiscard]] INLINE Floats value(int i) const {
    const FloatPair pair = split_halves(word(i / 2));
    return i % 2 == 0 ? pair.low : pair.high;
  }
};

struct BF16 : Floating<TensorType::BF16> {
  [[nodiscard]] INLINE Floats value(int i) const {
    return Floats(i % 2 == 0 ? word(i / 2) << 16 : word(i / 2) & 0xffff0000);
  }
};

// Read as an F16 whose exponent has a leading zero, a code is 256 times too small, subnormals included.
struct F8_E4M3 : Floating<TensorType::F8_E4M3> {
  [[nodiscard]] INLINE Floats value(int i) const {
    const Words codes = i % 2 == 0 ? word(i / 4) << 8 : word(i / 4);  // in the high byte of each half
    const Words magnitudes = codes >> 1 & 0x3f803f80;
    const Words nans = (magnitudes + 0x00800080) & 0x40004000;  // only the NaN carries into the exponent's top bit
    const FloatPair pair = split_halves((codes & 0x80008000) | nans | magnitudes);
    return (i % 4 < 2 ? pair.low : pair.high) * 256.0f;
  }
};

#ifdef IX_BF16_DOT
// Two values a term, which doubles the speed of prefill. The activations are rounded to BF16, as in llama.cpp.
struct PairedBf16 {
  static constexpr int kValues = 2 * kFloatTerms;

  INLINE static Floats add(Floats sum, Floats weights, float x) { return dot_bf16(sum, weights, splat(x)); }

  static void prepare(const float* values, int count, uint8_t* out) {
    Words words[kValues / kLanes] = {};
    if (count == kValues) {
      std::memcpy(words, values, sizeof words);
    } else {
      std::memcpy(words, values, count * sizeof(float));
    }
    for (const Words& word : words) {
      store(out, __builtin_convertvector((word + 0x7fff + (word >> 16 & 1)) >> 16, Vector<uint16_t, kLanes>));
      out += kLanes * sizeof(uint16_t);
    }
  }
};

struct BF16Pairs : Floating<TensorType::BF16, PairedBf16> {
  [[nodiscard]] INLINE Floats value(int i) const { return Floats(word(i)); }
};
#endif

}  // namespace format
}  // namespace
}  // namespace ix
