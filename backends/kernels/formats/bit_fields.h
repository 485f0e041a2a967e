// Unpackers for the formats whose codes are plain bit fields: Q4_0 to Q8_0, the K-quants, and the ternary formats.
#pragma once

#include "backends/kernels/formats/quantized.h"

namespace ix {
namespace {
namespace format {

// Bits 4 * quad to 4 * quad + 3 of `flags`, one to a byte, each as 0 or 16.
INLINE Words fifth_bits(Words flags, int quad) {
  const Words spread = repeat_byte(flags, quad / 2) << (quad % 2 == 0 ? 4 : 0);
  return Words(smaller(Bytes(spread & 0x80402010), Bytes(splat(0x10101010u))));
}

struct Q4_0 : Quantized<TensorType::Q4_0, Codes{32, 32, 8, 15, false, false}> {
  static constexpr int kCodeBits = 4;
  [[nodiscard]] INLINE Words codes(int quad) const { return nibbles(0, quad); }
};

struct Q5_0 : Quantized<TensorType::Q5_0, Codes{32, 32, 16, 31, false, false}> {
  static constexpr int kCodeBits = 5;
  [[nodiscard]] INLINE Words codes(int quad) const { return nibbles(1, quad) | fifth_bits(word(0), quad); }
};

template <TensorType Type, int Top>
struct WithMin : Quantized<Type, Codes{32, 32, 0, Top, false, true}> {
  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return split_halves(this->word(0)).low; }
  [[nodiscard]] INLINE Floats offset() const { return split_halves(this->word(0)).high; }
};

struct Q4_1 : WithMin<TensorType::Q4_1, 15> {
  static constexpr int kCodeBits = 4;
  [[nodiscard]] INLINE Words codes(int quad) const { return nibbles(1, quad); }
};

struct Q5_1 : WithMin<TensorType::Q5_1, 31> {
  static constexpr int kCodeBits = 5;
  [[nodiscard]] INLINE Words codes(int quad) const { return nibbles(2, quad) | fifth_bits(word(1), quad); }
};

struct Q8_0 : Quantized<TensorType::Q8_0, Codes{32, 32, 128, 255, false, false}> {
  static constexpr int kCodeBits = 8;
  [[nodiscard]] INLINE Words codes(int quad) const { return word(quad) ^ 0x80808080; }
};

template <TensorType Type, int Top>
struct SixBitScales : Quantized<Type, Codes{256, 32, 0, Top, true, true}> {
  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return split_halves(this->word(0)).low; }
  [[nodiscard]] INLINE Floats offset() const { return -split_halves(this->word(0)).high; }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return six_bits(this->word(1), 0, group_quad); }
  [[nodiscard]] INLINE Words mins(int group_quad) const { return six_bits(this->word(2), 4, group_quad); }

  [[nodiscard]] INLINE Words six_bits(Words own, int nibble, int group_quad) const {
    return group_quad == 0 ? bits(own, 0, 6) : bits(this->word(3), nibble, 4) | bits(own, 6, 2, 4);
  }
  [[nodiscard]] INLINE Words low_bits(int first, int quad) const {
    return bits(this->word(first + quad / 16 * 8 + quad % 8), quad / 8 % 2 * 4, 4);
  }
};

struct Q4_K : SixBitScales<TensorType::Q4_K, 15> {
  static constexpr int kCodeBits = 4;
  static constexpr int kPartValues = 64;
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const { return low_bits(4 + 8 * part, quad); }
};

struct Q5_K : SixBitScales<TensorType::Q5_K, 31> {
  static constexpr int kCodeBits = 5;
  static constexpr int kPartValues = 64;
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const {
    return low_bits(12 + 8 * part, quad) | bits(word(4 + quad % 8) >> 2 * part, quad / 8, 1, 4);
  }
};

struct Q6_K : Quantized<TensorType::Q6_K, Codes{256, 16, 32, 63, true, false}, Spare::Last> {
  static constexpr int kCodeBits = 6;
  static constexpr int kPartValues = 128;
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const {
    const int half = part + quad / 32, quarter = quad / 8 % 4;
    return bits(word(half * 16 + quad % 16), quarter / 2 * 4, 4) |
           bits(word(32 + half * 8 + quad % 8), quarter * 2, 2, 4);
  }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return word(48 + group_quad); }
};

// 256 values in the 16 words from `first`.
INLINE Words two_bits(const Panel& panel, int first, int quad) {
  return bits(panel.word(first + quad / 32 * 8 + quad % 8), quad / 8 % 4 * 2, 2);
}

struct Q3_K : Quantized<TensorType::Q3_K, Codes{256, 16, 4, 7, true, false}, Spare::Last> {
  static constexpr int kCodeBits = 3;
  static constexpr int kPartValues = 128;
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const {
    return two_bits(*this, 8 + 8 * part, quad) | bits(word(quad % 8) >> 4 * part, quad / 8, 1, 2);
  }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    return minus(bits(word(24 + group_quad % 2), group_quad / 2 * 4, 4) | bits(word(26), 2 * group_quad, 2, 4), 32);
  }
};

struct Q2_K : Quantized<TensorType::Q2_K, Codes{256, 16, 0, 3, true, true}> {
  static constexpr int kCodeBits = 2;
  static constexpr int kPartValues = 128;
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const { return two_bits(*this, 4 + 8 * part, quad); }
  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return split_halves(word(20)).low; }
  [[nodiscard]] INLINE Floats offset() const { return -split_halves(word(20)).high; }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return bits(word(group_quad), 0, 4); }
  [[nodiscard]] INLINE Words mins(int group_quad) const { return bits(word(group_quad), 4, 4); }
};

struct Q2_0 : Quantized<TensorType::Q2_0, Codes{64, 32, 1, 3, true, false, 4}> {
  [[nodiscard]] INLINE Words codes(int quad) const { return bits(word(quad / 4), quad % 4 * 2, 2); }
};

struct Q1_0 : Quantized<TensorType::Q1_0, Codes{128, 32, 1, 2, true, false, 8}> {
  [[nodiscard]] INLINE Words codes(int quad) const { return bits(word(quad / 8), quad % 8, 1, 1); }
};

struct TQ2_0 : Quantized<TensorType::TQ2_0, Codes{256, 32, 1, 3, true, false}, Spare::Last> {
  [[nodiscard]] INLINE Words codes(int quad) const { return two_bits(*this, 0, quad); }
};

struct TQ1_0 : Quantized<TensorType::TQ1_0, Codes{256, 32, 1, 2, true, false}, Spare::Last> {
  using Signed = Vector<int8_t, 4 * kLanes>;
  Signed fractions[13];

  // Each byte is a base-3 fraction. It is offset by a half, which tripling preserves, so that signed comparisons work.
  INLINE void open(const uint8_t* at) {
    bytes = at;
    UNROLLED (int i = 0; i < 13; ++i) fractions[i] = Signed(word(i) ^ 0x80808080);
  }

  // Takes the leading trit off each byte.
  [[nodiscard]] INLINE Words codes(int quad) {
    // Quads 0 to 39 take five trits from each of 8 words, quads 40 to 59 five from 4 words, and the rest four from qh.
    const int late_word = quad < 60 ? 8 + quad % 4 : 12;
    Signed& fraction = fractions[quad < 40 ? quad % 8 : late_word];
    const auto trit = Words((fraction < -42) - (fraction > 42) + 1);  // the bounds of the middle third
    fraction = Signed(Bytes(fraction) + Bytes(fraction) + Bytes(fraction));
    return trit;
  }
};

}  // namespace format
}  // namespace
}  // namespace ix
