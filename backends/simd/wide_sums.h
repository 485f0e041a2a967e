// For ISAs whose int8 dot product accumulates in 32 bits. Include it after the wrapper's multiply_add.
#pragma once

namespace ix {
namespace {

constexpr bool kNarrowSums = false;
using GroupScale = Floats;
using BlockSum = Floats;

INLINE Ints widen(Ints sum) { return sum; }
INLINE GroupScale group_scale(Words bytes, int which) { return to_floats(Ints(bytes << (24 - 8 * which)) >> 24); }
INLINE BlockSum add_scaled(BlockSum total, Ints sum, GroupScale scale) {
  return multiply_add(to_floats(sum), scale, total);
}
INLINE BlockSum add_wide_scaled(BlockSum total, Ints sum, GroupScale scale) { return add_scaled(total, sum, scale); }
INLINE Floats to_floats(BlockSum total) { return total; }

}  // namespace
}  // namespace ix
