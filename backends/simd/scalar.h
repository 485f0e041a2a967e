// One lane of plain C++. It runs anywhere, and defines what each operation of a wrapper means.
#pragma once

#define IX_LANES 1
#include "backends/simd/vectors.h"
#include "core/half.h"

namespace ix {
namespace {

// Whether dot_bytes reads the codes as signed.
constexpr bool kSignedCodes = false;

// An FMA, where the ISA has one.
INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

INLINE Words broadcast_word(const void* from) { return load<Words>(from); }
// "Halves" are F16 values.
INLINE Floats load_halves(const void* from) { return splat(half_to_float(load<uint16_t>(from))); }
INLINE void store_halves(void* to, Floats values) { store(to, float_to_half(values[0])); }
INLINE FloatPair split_halves(Words pairs) {
  return {splat(half_to_float(pairs[0] & 0xffff)), splat(half_to_float(pairs[0] >> 16))};
}

INLINE bool any_above(Floats values, float threshold) { return values[0] > threshold; }
INLINE Words load_bytes(const uint8_t* from) { return splat(uint32_t{*from}); }

// Only the wrappers under AMX have these two: the low byte of each lane, and an unsigned 16-bit integer for each.
INLINE void store_low_bytes(void* to, Words words) { store(to, uint8_t(words[0])); }
INLINE Words load_shorts(const void* from) { return splat(uint32_t{load<uint16_t>(from)}); }

// Two signed bytes for each lane, as two 16-bit integers.
INLINE Words load_byte_pairs(const int8_t* from) { return splat(uint16_t(from[0]) | uint32_t(from[1]) << 16); }

// sum + four codes times the four values of a quad.
INLINE Ints dot_bytes(Ints sum, Words codes, const int8_t* values, int quad) {
  UNROLLED (int i = 0; i < 4; ++i) sum += uint8_t(codes[0] >> 8 * i) * values[4 * quad + i];
  return sum;
}

// sum + four signed bytes times four that run from 0 to 127.
INLINE Ints dot_signed(Ints sum, Words codes, Words weights) {
  UNROLLED (int i = 0; i < 32; i += 8) sum += int8_t(codes[0] >> i) * int8_t(weights[0] >> i);
  return sum;
}

// sum + two 16-bit integers times two.
INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  return sum + int16_t(a[0]) * int16_t(b[0]) + int16_t(a[0] >> 16) * int16_t(b[0] >> 16);
}

// Each byte, which is below 16, becomes the table's entry.
INLINE Words look_up(const uint8_t* table, Words indices) {
  Words found = {};
  UNROLLED (int i = 0; i < 32; i += 8) found |= uint32_t{table[indices[0] >> i & 15]} << i;
  return found;
}

// The table's entries at each lane's index.
INLINE Words gather(const uint32_t* table, const Words* indices) { return splat(table[(*indices)[0]]); }

// One byte of each lane, four times.
INLINE Words repeat_byte(Words words, int which) { return (words >> 8 * which & 255) * 0x01010101; }

// Within each 16 bytes, or the whole vector if it is shorter: interleaves the four vectors' bytes.
INLINE void interleave_bytes(Words (&four)[4]) {
  Words out[4] = {};
  UNROLLED (int i = 0; i < 16; ++i) out[i / 4] |= (four[i % 4] >> i / 4 * 8 & 255) << i % 4 * 8;
  std::memcpy(four, out, sizeof out);
}

// out[i] = word i after `offset` in each lane's row.
INLINE void transpose_words(const uint8_t* const* rows, size_t offset, Words out[4]) {
  std::memcpy(out, rows[0] + offset, 16);
}

}  // namespace
}  // namespace ix

#include "backends/simd/wide_sums.h"
