// The quantized blocks as GGUF stores them, with ggml's names. `d`, `m` and `dmin` are F16. A "code" is a weight's
// quantized integer, and the comment on each block gives the weight's value.
#pragma once

#include <cstdint>

namespace ix {

struct BlockQ4_0 {  // d * (code - 8); byte i holds values i and i + 16
  uint16_t d;
  uint8_t qs[16];
};

struct BlockQ5_0 {  // d * (code - 16); bit i of qh is value i's fifth bit
  uint16_t d;
  uint8_t qh[4], qs[16];
};

struct BlockQ8_0 {  // d * code
  uint16_t d;
  int8_t qs[32];
};

struct BlockQ4_K {  // 8 groups of 32: d * scale * code - dmin * min, with 6-bit scales and mins
  uint16_t d, dmin;
  uint8_t scales[12], qs[128];
};

struct BlockQ5_K {  // the same with a fifth bit
  uint16_t d, dmin;
  uint8_t scales[12], qh[32], qs[128];
};

struct BlockQ6_K {  // 16 groups of 16: d * scale * (code - 32)
  uint8_t ql[128], qh[64];
  int8_t scales[16];
  uint16_t d;
};

struct BlockQ4_1 {  // d * code + m
  uint16_t d, m;
  uint8_t qs[16];
};

struct BlockQ5_1 {
  uint16_t d, m;
  uint8_t qh[4], qs[16];
};

struct BlockQ2_K {  // 16 groups of 16: d * scale * code - dmin * min, with the min in the scale's high nibble
  uint8_t scales[16], qs[64];
  uint16_t d, dmin;
};

struct BlockQ3_K {  // 16 groups of 16: d * (scale - 32) * (code - 4)
  uint8_t qh[32], qs[64], scales[12];
  uint16_t d;
};

struct BlockQ1_0 {  // 128 values: d for a set bit, otherwise -d
  uint16_t d;
  uint8_t qs[16];
};

struct BlockQ2_0 {  // 64 values: d * (code - 1)
  uint16_t d;
  uint8_t qs[16];
};

struct BlockTQ1_0 {  // d * (trit - 1); a byte is a base-3 fraction of five trits, or four in qh
  uint8_t qs[48], qh[4];
  uint16_t d;
};

struct BlockTQ2_0 {  // d * (code - 1)
  uint8_t qs[64];
  uint16_t d;
};

// In the next four, a nibble picks one of 16 levels.

struct BlockMXFP4 {  // 2^(e - 128) * level
  uint8_t e, qs[16];
};

struct BlockNVFP4 {  // 4 groups of 16: scale / 2 * level, with unsigned E4M3 scales
  uint8_t scales[4], qs[32];
};

struct BlockIQ4_NL {  // d * level
  uint16_t d;
  uint8_t qs[16];
};

struct BlockIQ4_XS {  // 8 groups of 32: d * (scale - 32) * level
  uint16_t d, scales_high;
  uint8_t scales_low[4], qs[128];
};

// In the rest, an index picks 8 levels (4 in IQ3) from a grid, and a group's factor is d * (2 * scale + 1).
// Where 8 values have 7 sign bits, the last makes the number of negative values even.

struct BlockIQ2_XXS {  // factor / 8
  uint16_t d;
  struct {
    uint8_t indices[4], signs_and_scale[4];
  } groups[8];
};

struct BlockIQ2_XS {  // factor / 8; qs has a 9-bit index under 7 signs
  uint16_t d, qs[32];
  uint8_t scales[8];
};

struct BlockIQ2_S {  // factor / 8; qh has two more bits of each index
  uint16_t d;
  uint8_t qs[32], signs[32], qh[8], scales[8];
};

struct BlockIQ3_XXS {  // factor / 4
  uint16_t d;
  uint8_t qs[64], signs_and_scale[8][4];
};

struct BlockIQ3_S {
  uint16_t d;
  uint8_t qs[64], qh[8], signs[32], scales[4];
};

struct BlockIQ1_S {  // level +- 1/8; a group's qh has 3 more bits of each index, the scale, and that sign
  uint16_t d;
  uint8_t qs[32];
  uint16_t qh[8];
};

struct BlockIQ1_M {  // a nibble of qh has 3 more bits and the sign of the 1/8; d is the top nibbles of the scales
  uint8_t qs[32], qh[16];
  uint16_t scales[4];
};

}  // namespace ix
