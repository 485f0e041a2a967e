// The quantized blocks as GGUF stores them. `d`, `m` and `dmin` are 16-bit floats.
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

}  // namespace ix
