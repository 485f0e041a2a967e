// The float formats. They have value(i) where the quantized ones have codes, in blocks of our own choosing.
#pragma once

#include "backends/kernels/panel.h"
#include "core/tensor_type.h"

namespace ix {
namespace {
namespace format {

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
