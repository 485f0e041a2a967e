// AVX2 and AVX-512, each with or without VNNI, as the compiler's flags say. scalar.h documents the operations.
#pragma once

// GCC 12's AVX-512 intrinsics warn about their own undefined operands.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#ifdef __AVX512F__
#define IX_LANES 16
#define X86(name) _mm512_##name
#else
#define IX_LANES 8
#define X86(name) _mm256_##name
#endif
#include "backends/simd/vectors.h"

namespace ix {
namespace {

constexpr bool kSignedCodes = false;
using Raw = Vector<long long, kLanes / 2>;
using HalfRaw = Vector<long long, kLanes / 4>;

INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }

// As a float, which AMD cores broadcast in the load unit alone.
INLINE Words broadcast_word(const void* from) { return Words(X86(set1_ps)(load<float>(from))); }
INLINE Floats load_halves(const void* from) { return X86(cvtph_ps)(load<HalfRaw>(from)); }
INLINE void store_halves(void* to, Floats values) { store(to, X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT)); }
INLINE Words load_byte_pairs(const int8_t* from) { return Words(X86(cvtepi8_epi16)(load<HalfRaw>(from))); }

// `pattern` picks from the bytes of a lane's own word; 0x80 gives zero.
INLINE Words shuffle_in_word(Words words, uint32_t pattern) {
  Words starts = {};
  UNROLLED (int lane = 0; lane < kLanes; ++lane) starts[lane] = lane % 4 * 0x04040404;
  return Words(X86(shuffle_epi8)(Raw(words), Raw(starts + pattern)));
}

INLINE Words repeat_byte(Words words, int which) { return shuffle_in_word(words, which * 0x01010101); }

// Loads and blends: the gather instruction is slower on AMD, and on Intel with its security microcode.
INLINE __m256 gather_eight(const uint32_t* table, const uint32_t* indices) {
  const auto pair = [&]<int Lane>() {
    const auto both = load<uint64_t>(indices + Lane);
    return _mm256_blend_ps(_mm256_set1_ps(load<float>(table + uint32_t(both))),
                           _mm256_set1_ps(load<float>(table + (both >> 32))), 2 << Lane);
  };
  return _mm256_blend_ps(_mm256_blend_ps(pair.operator()<0>(), pair.operator()<2>(), 0x0c),
                         _mm256_blend_ps(pair.operator()<4>(), pair.operator()<6>(), 0xc0), 0xf0);
}

INLINE Words gather(const uint32_t* table, const Words* indices) {
  const auto* each = reinterpret_cast<const uint32_t*>(indices);
#ifdef __AVX512F__
  return Words(_mm512_insertf32x8(_mm512_castps256_ps512(gather_eight(table, each)), gather_eight(table, each + 8), 1));
#else
  return Words(gather_eight(table, each));
#endif
}

#ifdef __AVX512F__
INLINE FloatPair split_halves(Words pairs) {
  return {_mm512_cvtph_ps(_mm512_cvtepi32_epi16(Raw(pairs))), _mm512_cvtph_ps(_mm512_cvtepi32_epi16(Raw(pairs >> 16)))};
}

INLINE bool any_above(Floats values, float threshold) {
  return _mm512_cmp_ps_mask(values, splat(threshold), _CMP_GT_OQ) != 0;
}
INLINE Words load_bytes(const uint8_t* from) { return Words(_mm512_cvtepu8_epi32(load<__m128i>(from))); }

// GCC 12 makes scalar code of __builtin_convertvector for these two.
INLINE void store_low_bytes(void* to, Words words) { store(to, _mm512_cvtepi32_epi8(Raw(words))); }
INLINE Words load_shorts(const void* from) { return Words(_mm512_cvtepu16_epi32(load<HalfRaw>(from))); }

#define IX_SHORT_TABLES
// Each 16-bit half of the vectors becomes the table's entry. It takes a permute for every 64 entries.
template <int Count>
INLINE void look_up_shorts(const uint16_t* table, int entries, Words (&indices)[Count]) {
  Raw parts[Count];
  UNROLLED (int i = 0; i < Count; ++i) parts[i] = _mm512_srli_epi16(Raw(indices[i]), 6);
  for (int16_t part = 0; part < entries / 64; ++part, table += 64) {
    const Raw low = load<Raw>(table), high = load<Raw>(table + 32), wanted = _mm512_set1_epi16(part);
    UNROLLED (int i = 0; i < Count; ++i)
      indices[i] =
          Words(_mm512_mask2_permutex2var_epi16(low, Raw(indices[i]), _mm512_cmpeq_epi16_mask(parts[i], wanted), high));
  }
}

INLINE Raw load_table(const uint8_t* table) { return _mm512_broadcast_i32x4(load<__m128i>(table)); }

INLINE Raw load_every_fourth(const uint8_t* const* rows, size_t offset) {
  Raw all = _mm512_castsi128_si512(load<__m128i>(rows[0] + offset));
  all = _mm512_inserti32x4(all, load<__m128i>(rows[4] + offset), 1);
  all = _mm512_inserti32x4(all, load<__m128i>(rows[8] + offset), 2);
  return _mm512_inserti32x4(all, load<__m128i>(rows[12] + offset), 3);
}
#else
INLINE FloatPair split_halves(Words pairs) {
  const Raw order = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
  const Raw sorted = _mm256_permute4x64_epi64(_mm256_shuffle_epi8(Raw(pairs), order), 0b11011000);
  return {_mm256_cvtph_ps(_mm256_castsi256_si128(sorted)), _mm256_cvtph_ps(_mm256_extracti128_si256(sorted, 1))};
}

INLINE bool any_above(Floats values, float threshold) { return _mm256_movemask_ps(Floats(values > threshold)) != 0; }
INLINE Words load_bytes(const uint8_t* from) { return Words(_mm256_cvtepu8_epi32(_mm_loadu_si64(from))); }

INLINE Raw load_table(const uint8_t* table) { return _mm256_broadcastsi128_si256(load<__m128i>(table)); }

INLINE Raw load_every_fourth(const uint8_t* const* rows, size_t offset) {
  return _mm256_set_m128i(load<__m128i>(rows[4] + offset), load<__m128i>(rows[0] + offset));
}
#endif

INLINE Words look_up(const uint8_t* table, Words indices) {
  return Words(X86(shuffle_epi8)(load_table(table), Raw(indices)));
}

INLINE void transpose_words(const uint8_t* const* rows, size_t offset, Words out[4]) {
  Raw in[4];
  UNROLLED (int i = 0; i < 4; ++i) in[i] = load_every_fourth(rows + i, offset);
  const Raw low01 = X86(unpacklo_epi32)(in[0], in[1]), low23 = X86(unpacklo_epi32)(in[2], in[3]);
  const Raw high01 = X86(unpackhi_epi32)(in[0], in[1]), high23 = X86(unpackhi_epi32)(in[2], in[3]);
  out[0] = Words(X86(unpacklo_epi64)(low01, low23));
  out[1] = Words(X86(unpackhi_epi64)(low01, low23));
  out[2] = Words(X86(unpacklo_epi64)(high01, high23));
  out[3] = Words(X86(unpackhi_epi64)(high01, high23));
}

INLINE void interleave_bytes(Words (&four)[4]) {
  const Raw low01 = X86(unpacklo_epi8)(Raw(four[0]), Raw(four[1]));
  const Raw low23 = X86(unpacklo_epi8)(Raw(four[2]), Raw(four[3]));
  const Raw high01 = X86(unpackhi_epi8)(Raw(four[0]), Raw(four[1]));
  const Raw high23 = X86(unpackhi_epi8)(Raw(four[2]), Raw(four[3]));
  four[0] = Words(X86(unpacklo_epi16)(low01, low23));
  four[1] = Words(X86(unpackhi_epi16)(low01, low23));
  four[2] = Words(X86(unpacklo_epi16)(high01, high23));
  four[3] = Words(X86(unpackhi_epi16)(high01, high23));
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
// In assembly, because GCC 12 surrounds the intrinsics with copies and spills.
#ifdef __AVX512VNNI__
#define VNNI(name) #name " %2, %1, %0"
#else
#define VNNI(name) "%{vex%} " #name " %2, %1, %0"
#endif

INLINE Ints dot_bytes(Ints sum, Words codes, const int8_t* values, int quad) {
  asm(VNNI(vpdpbusd) : "+v"(sum) : "v"(codes), "v"(broadcast_word(values + 4 * quad)));
  return sum;
}

INLINE Ints dot_signed(Ints sum, Words codes, Words weights) {
  asm(VNNI(vpdpbusd) : "+v"(sum) : "v"(weights), "v"(codes));
  return sum;
}

INLINE Ints dot_shorts(Ints sum, Words a, Words b) {
  asm(VNNI(vpdpwssd) : "+v"(sum) : "v"(a), "v"(b));
  return sum;
}

#ifdef __AVX512VNNI__
// The instruction broadcasts the values itself. Where no other panel shares them, that halves a tile's instructions.
#define IX_EMBEDDED_BROADCAST
INLINE Ints dot_bytes_in_memory(Ints sum, Words codes, const int8_t* values, int quad) {
  using FourValues = int8_t[4];
  asm("vpdpbusd %2%{1to16%}, %1, %0" : "+v"(sum) : "v"(codes), "m"(reinterpret_cast<const FourValues*>(values)[quad]));
  return sum;
}

// AVX512_BF16 is detected at run time, since one instruction for one format does not justify another backend.
#define IX_BF16_DOT
INLINE bool has_bf16_dot() { return __builtin_cpu_supports("avx512bf16"); }

INLINE Floats dot_bf16(Floats sum, Floats pairs, Floats others) {
  asm(VNNI(vdpbf16ps) : "+v"(sum) : "v"(pairs), "v"(others));
  return sum;
}
#endif

}  // namespace
}  // namespace ix

#include "backends/simd/wide_sums.h"
#else
// Without VNNI, a lane of a sum is two 16-bit halves that wrap. arithmetic.h makes sure that the final values fit.
constexpr bool kNarrowSums = true;
using GroupScale = Words;
using BlockSum = Ints;

// Stops the compiler from regrouping a chain of additions, which costs more registers than there are.
INLINE Ints pinned(Raw sum) {
  asm("" : "+v"(sum));
  return Ints(sum);
}

// Operations on the halves, for masked_pairs.h.
#define IX_PAIR_DOT
INLINE Words broadcast_short(int value) { return Words(X86(set1_epi16)(int16_t(value))); }
INLINE Ints add_shorts(Ints sum, Words more) { return Ints(X86(add_epi16)(Raw(sum), Raw(more))); }

// Adds two products to each half.
INLINE Ints dot_pairs(Ints sum, Words codes, Words values) {
  return pinned(Raw(add_shorts(sum, Words(X86(maddubs_epi16)(Raw(codes), Raw(values))))));
}

// Within each 16 bytes: interleaves the two vectors' bytes.
INLINE void interleave_pair(Words& first, Words& second) {
  const Raw low = X86(unpacklo_epi8)(Raw(first), Raw(second));
  second = Words(X86(unpackhi_epi8)(Raw(first), Raw(second)));
  first = Words(low);
}

// Within each 16 bytes: interleaves the two vectors' first four halves (0), or their last four (1).
INLINE Ints interleave_shorts(Ints first, Words second, int which) {
  return Ints(which == 0 ? X86(unpacklo_epi16)(Raw(first), Raw(second)) : X86(unpackhi_epi16)(Raw(first), Raw(second)));
}

INLINE Ints dot_bytes(Ints sum, Words codes, const int8_t* values, int quad) {
  return dot_pairs(sum, codes, broadcast_word(values + 4 * quad));
}

// The same in assembly, for sums that a loop carries: GCC would keep each in two types, and run out of registers.
#define IX_CARRIED_DOT
INLINE Ints dot_bytes_carried(Ints sum, Words codes, const int8_t* values, int quad) {
  const Raw products = X86(maddubs_epi16)(Raw(codes), Raw(broadcast_word(values + 4 * quad)));
  asm("vpaddw %1, %0, %0" : "+v"(sum) : "v"(products));
  return sum;
}

INLINE Ints dot_shorts(Ints sum, Words a, Words b) { return pinned(Raw(sum + Ints(X86(madd_epi16)(Raw(a), Raw(b))))); }
INLINE Ints widen(Ints sum) { return Ints(X86(madd_epi16)(Raw(sum), X86(set1_epi16)(1))); }
INLINE Ints dot_signed(Ints sum, Words codes, Words weights) {
  return pinned(Raw(sum + widen(Ints(X86(maddubs_epi16)(Raw(weights), Raw(codes))))));
}
INLINE GroupScale group_scale(Words bytes, int which) {
  return Words(X86(srai_epi16)(Raw(repeat_byte(bytes, which)), 8));
}

// The multiplication that widens the halves also applies the scale.
INLINE BlockSum add_scaled(BlockSum total, Ints sum, GroupScale scale) { return dot_shorts(total, Words(sum), scale); }
INLINE BlockSum add_wide_scaled(BlockSum total, Ints sum, GroupScale scale) {
  return total + sum * (Ints(scale) >> 16);
}

}  // namespace
}  // namespace ix
#endif
