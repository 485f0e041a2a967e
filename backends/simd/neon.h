// NEON: plain, with the dot product (sdot), and with i8mm (smmla) too. scalar.h documents the operations.
#pragma once

#include <arm_neon.h>

#define IX_LANES 4
#include "backends/simd/vectors.h"

namespace ix {
namespace {

constexpr bool kSignedCodes = true;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

INLINE Words broadcast_word(const void* from) { return splat(load<uint32_t>(from)); }
INLINE Floats load_halves(const void* from) { return vcvt_f32_f16(load<float16x4_t>(from)); }
INLINE void store_halves(void* to, Floats values) { store(to, vcvt_f16_f32(values)); }
INLINE FloatPair split_halves(Words pairs) {
  return {vcvt_f32_f16(float16x4_t(vmovn_u32(pairs))), vcvt_f32_f16(float16x4_t(vshrn_n_u32(pairs, 16)))};
}

INLINE bool any_above(Floats values, float threshold) { return vmaxvq_u32(Words(values > threshold)) != 0; }
INLINE Words load_bytes(const uint8_t* from) {
  return vmovl_u16(vget_low_u16(vmovl_u8(uint8x8_t(vdup_n_u32(load<uint32_t>(from))))));
}
INLINE Words load_byte_pairs(const int8_t* from) { return Words(vmovl_s8(vld1_s8(from))); }

INLINE Ints dot_signed(Ints sum, Words codes, Words weights) {
  const auto w = int8x16_t(codes), x = int8x16_t(weights);
#ifdef __ARM_FEATURE_DOTPROD
  return vdotq_s32(sum, w, x);
#else
  return vpadalq_s16(sum, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
#endif
}

INLINE Ints dot_bytes(Ints sum, Words codes, const int8_t* values, int quad) {
#ifdef __ARM_FEATURE_DOTPROD
  const auto w = int8x16_t(codes);
  const int8x16_t x = vld1q_s8(values + quad / 4 * 16);  // one load serves four quads
  // clang-format off
  switch (quad % 4) {
    case 0:  return vdotq_laneq_s32(sum, w, x, 0);
    case 1:  return vdotq_laneq_s32(sum, w, x, 1);
    case 2:  return vdotq_laneq_s32(sum, w, x, 2);
    default: return vdotq_laneq_s32(sum, w, x, 3);
  }
    // clang-format on
#else
  return dot_signed(sum, codes, broadcast_word(values + 4 * quad));
#endif
}

#ifdef __ARM_FEATURE_MATMUL_INT8
#define IX_MATRIX_DOT
// The matrix product takes two quads of two rows and two tokens. Its sums hold both tokens, for half of the rows.
INLINE Words half_of_rows(Words quad, Words next, int half) {
  return half == 0 ? vzip1q_u32(quad, next) : vzip2q_u32(quad, next);
}

INLINE Ints matrix_dot(Ints sums, Words rows, const int8_t* token, const int8_t* other) {
  return vmmlaq_s32(sums, vcombine_s8(vld1_s8(token), vld1_s8(other)), int8x16_t(rows));
}

INLINE Ints sums_of_token(Ints low_rows, Ints high_rows, int which) {
  const auto low = int64x2_t(low_rows), high = int64x2_t(high_rows);
  return Ints(which == 0 ? vzip1q_s64(low, high) : vzip2q_s64(low, high));
}
#endif

INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  const auto x = int16x8_t(a), y = int16x8_t(b);
  return sum + vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}

INLINE Words look_up(const uint8_t* table, Words indices) {
  return Words(vqtbl1q_u8(vld1q_u8(table), uint8x16_t(indices)));
}

INLINE Words gather(const uint32_t* table, const Words* indices) {
  return Words{table[(*indices)[0]], table[(*indices)[1]], table[(*indices)[2]], table[(*indices)[3]]};
}

INLINE Words repeat_byte(Words words, int which) {
  return Words(
      vqtbl1q_u8(uint8x16_t(words), uint8x16_t(Words{0, 0x04040404, 0x08080808, 0x0c0c0c0c} + which * 0x01010101)));
}

INLINE void interleave_bytes(Words (&four)[4]) {
  const uint8x16x2_t first = vzipq_u8(uint8x16_t(four[0]), uint8x16_t(four[1]));
  const uint8x16x2_t second = vzipq_u8(uint8x16_t(four[2]), uint8x16_t(four[3]));
  UNROLLED (int i = 0; i < 2; ++i) {
    const uint16x8x2_t both = vzipq_u16(uint16x8_t(first.val[i]), uint16x8_t(second.val[i]));
    four[2 * i] = Words(both.val[0]);
    four[2 * i + 1] = Words(both.val[1]);
  }
}

INLINE void transpose_words(const uint8_t* const* rows, size_t offset, Words out[4]) {
  const uint32x4x2_t even = vzipq_u32(load<Words>(rows[0] + offset), load<Words>(rows[2] + offset));
  const uint32x4x2_t odd = vzipq_u32(load<Words>(rows[1] + offset), load<Words>(rows[3] + offset));
  UNROLLED (int i = 0; i < 2; ++i) {
    out[2 * i] = vzip1q_u32(even.val[i], odd.val[i]);
    out[2 * i + 1] = vzip2q_u32(even.val[i], odd.val[i]);
  }
}

}  // namespace
}  // namespace ix

#include "backends/simd/wide_sums.h"
