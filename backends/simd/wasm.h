// WebAssembly's SIMD128, without the relaxed instructions. scalar.h documents the operations.
#pragma once

#include <wasm_simd128.h>

#define IX_LANES 4
#include "backends/simd/vectors.h"
#include "core/half.h"

namespace ix {
namespace {

constexpr bool kSignedCodes = false;
using Shorts = Vector<int16_t, 8>;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Words broadcast_word(const void* from) { return Words(wasm_v128_load32_splat(from)); }

// Converts the F16 in the low half of each lane; 112 is the difference of the exponents' biases.
// Small ones go through an integer, since subnormal floats are slow on some CPUs.
INLINE Floats from_halves(Words halves) {
  const auto size = Ints(halves & 0x7fff);
  const Ints normal = (size << 13) + (112 << 23) + ((size >= 0x7c00) & 112 << 23);
  return Floats((size < 0x400 ? Ints(to_floats(size) * 0x1p-24f) : normal) | Ints(halves >> 15 << 31));
}

INLINE Floats load_halves(const void* from) { return from_halves(Words(wasm_u32x4_load16x4(from))); }

// The same without infinities and NaN, in fewer instructions and constants. A subnormal half that is read as a normal
// one lands halfway between its value and 2^-14, and only then is the correction smaller than what was read.
#define IX_FINITE_HALVES
INLINE Floats load_finite_halves(const void* from) {
  const auto halves = Words(wasm_u32x4_load16x4(from));
  const auto normal = Floats((halves << 17 >> 4) + (112 << 23));
  const Floats corrected = normal + normal - 0x1p-14f;
  return Floats(Words(wasm_f32x4_pmin(v128_t(normal), v128_t(corrected))) | halves >> 15 << 31);
}

INLINE FloatPair split_halves(Words pairs) { return {from_halves(pairs & 0xffff), from_halves(pairs >> 16)}; }
INLINE void store_halves(void* to, Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) store(static_cast<uint16_t*>(to) + lane, float_to_half(values[lane]));
}

INLINE bool any_above(Floats values, float threshold) { return wasm_v128_any_true(v128_t(values > threshold)); }
INLINE Words load_bytes(const uint8_t* from) {
  return Words(wasm_u32x4_extend_low_u16x8(wasm_u16x8_extend_low_u8x16(wasm_v128_load32_zero(from))));
}
INLINE Words load_byte_pairs(const int8_t* from) { return Words(wasm_i16x8_load8x8(from)); }

INLINE Ints dot_shorts(Ints sum, Words a, Words b) { return sum + Ints(wasm_i32x4_dot_i16x8(v128_t(a), v128_t(b))); }

// There is no dot product of bytes, so even and odd ones are widened in place. A tile shares that among its products.
INLINE Ints dot_mixed(Ints sum, Words unsigned_bytes, Words signed_bytes) {
  sum = dot_shorts(sum, unsigned_bytes & 0x00ff00ff, Words(wasm_i16x8_shr(wasm_i16x8_shl(v128_t(signed_bytes), 8), 8)));
  return dot_shorts(sum, Words(wasm_u16x8_shr(v128_t(unsigned_bytes), 8)),
                    Words(wasm_i16x8_shr(v128_t(signed_bytes), 8)));
}

INLINE Ints dot_bytes(Ints sum, Words codes, const int8_t* values, int quad) {
  return dot_mixed(sum, codes, broadcast_word(values + 4 * quad));
}
INLINE Ints dot_signed(Ints sum, Words codes, Words weights) { return dot_mixed(sum, weights, codes); }

INLINE Words look_up(const uint8_t* table, Words indices) {
  return Words(wasm_i8x16_swizzle(wasm_v128_load(table), v128_t(indices)));
}

INLINE Words gather(const uint32_t* table, const Words* indices) {
  return Words{table[(*indices)[0]], table[(*indices)[1]], table[(*indices)[2]], table[(*indices)[3]]};
}

INLINE Words repeat_byte(Words words, int which) {
  return Words(
      wasm_i8x16_swizzle(v128_t(words), v128_t(Words{0, 0x04040404, 0x08080808, 0x0c0c0c0c} + which * 0x01010101)));
}

INLINE void interleave_bytes(Words (&four)[4]) {
  Shorts low[2], high[2];
  UNROLLED (int i = 0; i < 2; ++i) {
    const auto a = Bytes(four[2 * i]), b = Bytes(four[2 * i + 1]);
    low[i] = Shorts(__builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23));
    high[i] = Shorts(__builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31));
  }
  UNROLLED (int i = 0; i < 2; ++i) {
    const Shorts* pairs = i == 0 ? low : high;
    four[2 * i] = Words(__builtin_shufflevector(pairs[0], pairs[1], 0, 8, 1, 9, 2, 10, 3, 11));
    four[2 * i + 1] = Words(__builtin_shufflevector(pairs[0], pairs[1], 4, 12, 5, 13, 6, 14, 7, 15));
  }
}

INLINE void transpose_words(const uint8_t* const* rows, size_t offset, Words out[4]) {
  const auto low = [](Words a, Words b) { return __builtin_shufflevector(a, b, 0, 4, 1, 5); };
  const auto high = [](Words a, Words b) { return __builtin_shufflevector(a, b, 2, 6, 3, 7); };
  Words in[4];
  UNROLLED (int i = 0; i < 4; ++i) in[i] = load<Words>(rows[i] + offset);
  const Words even[] = {low(in[0], in[2]), high(in[0], in[2])}, odd[] = {low(in[1], in[3]), high(in[1], in[3])};
  UNROLLED (int i = 0; i < 2; ++i) {
    out[2 * i] = low(even[i], odd[i]);
    out[2 * i + 1] = high(even[i], odd[i]);
  }
}

}  // namespace
}  // namespace ix

#include "backends/simd/wide_sums.h"
