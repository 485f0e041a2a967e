// The base of the quantized formats. Each is an unpacker of panels (core/blocks.h describes the bytes), with:
//
//   codes(quad)                four unsigned codes in each lane; called once for each quad, in order
//   factor(g)                  the float scale: group g's, or the block's (d) if the groups' scales are integers
//   offset()                   what is added to each weight (m); with integer scales, for each unit of its min (-dmin)
//   scales(group_quad)         the integer scales of four groups, a byte each; mins(group_quad) likewise
//   kPartValues                if a loop can take a large block in parts of this size: codes(quad of the part, part)
//   kCodeBits                  only if the format can be stored by input
//   kLevels, indices(quad)     for such a format with a codebook: the table, and the indices into it
//
// Codes{...} lists: block size, group size, zero point, largest code, integer scales, has a min.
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
  [[nodiscard]] INLINE static Words scales(int /*group_quad*/) { return splat(0x01010101u); }

  // 32 values in the four words from `first`: the low nibbles, then the high ones.
  [[nodiscard]] INLINE Words nibbles(int first, int quad) const {
    return bits(word(first + quad % 4), quad / 4 * 4, 4);
  }
};

}  // namespace format
}  // namespace
}  // namespace ix
