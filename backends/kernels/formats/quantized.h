// A quantized format is an unpacker of panels (core/blocks.h describes the bytes), with these members:
//
//   codes(step)   four unsigned codes a lane; asked for once each, in order
//   factor(g)     the float scale: group g's, or the block's if the groups' are integers
//   offset()      what is added to each weight; with integer scales, for each unit of its group's min
//   scales(quad), mins(quad)   the integers of four groups, a byte each
//   kCodeBits     only if it can be stored by neuron; with kLevels, indices(step) gives the codes before that table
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
  [[nodiscard]] INLINE static Words scales(int /*quad*/) { return splat(0x01010101u); }

  // 32 values in the four words from `first`: the low nibbles, then the high ones.
  [[nodiscard]] INLINE Words nibbles(int first, int step) const {
    return bits(word(first + step % 4), step / 4 * 4, 4);
  }
};

}  // namespace format
}  // namespace
}  // namespace ix
