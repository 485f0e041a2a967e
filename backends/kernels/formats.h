// The weight formats, each as an unpacker of panels. core/blocks.h describes the bytes.
//
//   codes(step)   four unsigned codes a lane
//   factor(g)     the float scale: group g's, or the block's if the groups' are integers
//   offset()      what is added to each weight; with integer scales, for each unit of its group's min
//   scales(quad), mins(quad)   the integers of four groups, a byte each
#pragma once

#include "backends/kernels/arithmetic.h"
#include "backends/kernels/panel.h"
#include "core/tensor_type.h"

namespace ix {
namespace {
namespace format {

template <TensorType Type, Codes C, Spare End = Spare::First>
struct Quantized : Panel {
  static constexpr TensorType kType = Type;
  static constexpr Codes kCodes = C;
  static constexpr Spare kSpare = End;
  static constexpr int kBytes = type_info(Type).block_bytes, kWords = kBytes / 4;

  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return half_after(kWords); }

  // 32 values in the four words from `first`: the low nibbles, then the high ones.
  [[nodiscard]] INLINE Words nibbles(int first, int step) const {
    return bits(word(first + step % 4), step / 4 * 4, 4);
  }
};

// Bits 4 * step to 4 * step + 3 of `flags`, one to a byte, each as 0 or 16.
INLINE Words sixteens(Words flags, int step) {
  const Words spread = repeat_byte(flags, step / 2) << (step % 2 == 0 ? 4 : 0);
  return Words(smaller(Bytes(spread & 0x80402010), Bytes(splat(0x10101010u))));
}

struct Q4_0 : Quantized<TensorType::Q4_0, Codes{32, 32, 8, 15, false, false}> {
  [[nodiscard]] INLINE Words codes(int step) const { return nibbles(0, step); }
};

struct Q5_0 : Quantized<TensorType::Q5_0, Codes{32, 32, 16, 31, false, false}> {
  [[nodiscard]] INLINE Words codes(int step) const { return nibbles(1, step) | sixteens(word(0), step); }
};

struct Q8_0 : Quantized<TensorType::Q8_0, Codes{32, 32, 128, 255, false, false}> {
  [[nodiscard]] INLINE Words codes(int step) const { return word(step) ^ 0x80808080; }
};

template <TensorType Type, int Top>
struct SixBitScales : Quantized<Type, Codes{256, 32, 0, Top, true, true}> {
  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return split_halves(this->word(0)).low; }
  [[nodiscard]] INLINE Floats offset() const { return -split_halves(this->word(0)).high; }
  [[nodiscard]] INLINE Words scales(int quad) const { return six_bits(this->word(1), 0, quad); }
  [[nodiscard]] INLINE Words mins(int quad) const { return six_bits(this->word(2), 4, quad); }

  [[nodiscard]] INLINE Words six_bits(Words own, int nibble, int quad) const {
    return quad == 0 ? bits(own, 0, 6) : bits(this->word(3), nibble, 4) | bits(own, 6, 2, 4);
  }
  [[nodiscard]] INLINE Words low_bits(int first, int step) const {
    return bits(this->word(first + step / 16 * 8 + step % 8), step / 8 % 2 * 4, 4);
  }
};

struct Q4_K : SixBitScales<TensorType::Q4_K, 15> {
  [[nodiscard]] INLINE Words codes(int step) const { return low_bits(4, step); }
};

struct Q5_K : SixBitScales<TensorType::Q5_K, 31> {
  [[nodiscard]] INLINE Words codes(int step) const {
    return low_bits(12, step) | bits(word(4 + step % 8), step / 8, 1, 4);
  }
};

struct Q6_K : Quantized<TensorType::Q6_K, Codes{256, 16, 32, 63, true, false}, Spare::Last> {
  [[nodiscard]] INLINE Words codes(int step) const {
    const int half = step / 32, quarter = step / 8 % 4;
    return bits(word(half * 16 + step % 16), quarter / 2 * 4, 4) |
           bits(word(32 + half * 8 + step % 8), quarter * 2, 2, 4);
  }
  [[nodiscard]] INLINE Words scales(int quad) const { return word(48 + quad); }
};

// Float weights have value(i) instead, in blocks of our own choosing.
constexpr int kFloatBlock = 16;

template <TensorType Type>
struct Floating : Panel {
  static constexpr TensorType kType = Type;
  static constexpr Spare kSpare = Spare::Last;
  static constexpr int kBytes = type_info(Type).block_bytes * kFloatBlock;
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

}  // namespace format
}  // namespace
}  // namespace ix
