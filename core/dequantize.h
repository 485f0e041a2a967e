// Plain scalar dequantizers. They read embedding rows and norms, and are the oracle of the kernels' tests,
// so they share no code with the backends.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/blocks.h"
#include "core/codebook_tables.h"
#include "core/error.h"
#include "core/half.h"
#include "core/tensor_type.h"

namespace ix {
namespace reference {

// Field i of a run of equal bit fields.
inline int field(const uint8_t* bytes, int i, int width) {
  return bytes[i * width / 8] >> (i * width % 8) & ((1 << width) - 1);
}

// Value i of 32: the low nibbles come first.
inline int nibble(const uint8_t* qs, int i) { return qs[i % 16] >> (i / 16 * 4) & 15; }

inline void dequantize_block(const BlockQ4_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(nibble(b.qs, i) - 8);
}

inline int five_bit_code(const uint8_t* qs, const uint8_t* qh, int i) { return nibble(qs, i) | field(qh, i, 1) << 4; }

inline void dequantize_block(const BlockQ5_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(five_bit_code(b.qs, b.qh, i) - 16);
}

inline void dequantize_block(const BlockQ8_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(b.qs[i]);
}

// Groups 0 to 3 keep their six bits whole; groups 4 to 7 borrow the top two bits of those bytes.
inline std::pair<int, int> scale_and_min(const uint8_t* s, int group) {
  if (group < 4) return {s[group] & 63, s[group + 4] & 63};
  return {(s[group + 4] & 15) | (s[group - 4] >> 6) << 4, s[group + 4] >> 4 | (s[group] >> 6) << 4};
}

template <class Block>
  requires std::is_same_v<Block, BlockQ4_K> || std::is_same_v<Block, BlockQ5_K>
void dequantize_block(const Block& b, float* out) {
  for (int group = 0; group < 8; ++group) {
    const auto [scale, min] = scale_and_min(b.scales, group);
    for (int i = 0; i < 32; ++i) {
      int code = b.qs[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
      if constexpr (std::is_same_v<Block, BlockQ5_K>) code |= (b.qh[i] >> group & 1) << 4;
      *out++ = half_to_float(b.d) * float(scale) * float(code) - half_to_float(b.dmin) * float(min);
    }
  }
}

inline void dequantize_block(const BlockQ6_K& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const int half = i / 128, quarter = i % 128 / 32;
    const int low = b.ql[half * 64 + i % 64] >> (quarter / 2 * 4) & 15;
    const int high = b.qh[half * 32 + i % 32] >> (quarter * 2) & 3;
    const int8_t scale = b.scales[i / 16];
    out[i] = half_to_float(b.d) * float(scale) * float((low | high << 4) - 32);
  }
}

inline void dequantize_block(const BlockQ4_1& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(nibble(b.qs, i)) + half_to_float(b.m);
}

inline void dequantize_block(const BlockQ5_1& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(five_bit_code(b.qs, b.qh, i)) + half_to_float(b.m);
}

// Value i of 256, where a byte holds values 32 apart.
inline int two_bit_code(const uint8_t* qs, int i) { return qs[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3; }

inline void dequantize_block(const BlockQ2_K& b, float* out) {
  for (int i = 0; i < 256; ++i)
    out[i] = half_to_float(b.d) * float(b.scales[i / 16] & 15) * float(two_bit_code(b.qs, i)) -
             half_to_float(b.dmin) * float(b.scales[i / 16] >> 4);
}

inline void dequantize_block(const BlockQ3_K& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const int g = i / 16, scale = (b.scales[g % 8] >> (g / 8 * 4) & 15) | (b.scales[8 + g % 4] >> (g / 4 * 2) & 3) << 4;
    out[i] =
        half_to_float(b.d) * float(scale - 32) * float((two_bit_code(b.qs, i) | (b.qh[i % 32] >> i / 32 & 1) << 2) - 4);
  }
}

inline void dequantize_block(const BlockQ1_0& b, float* out) {
  for (int i = 0; i < 128; ++i) out[i] = half_to_float(b.d) * float(2 * field(b.qs, i, 1) - 1);
}

inline void dequantize_block(const BlockQ2_0& b, float* out) {
  for (int i = 0; i < 64; ++i) out[i] = half_to_float(b.d) * float(field(b.qs, i, 2) - 1);
}

inline void dequantize_block(const BlockTQ1_0& b, float* out) {
  const auto run = [&](const uint8_t* bytes, int count, int trits) {
    for (int trit = 0, power = 1; trit < trits; ++trit, power *= 3)
      for (int i = 0; i < count; ++i) *out++ = half_to_float(b.d) * float((uint8_t(bytes[i] * power) * 3 >> 8) - 1);
  };
  run(b.qs, 32, 5);
  run(b.qs + 32, 16, 5);
  run(b.qh, 4, 4);
}

inline void dequantize_block(const BlockTQ2_0& b, float* out) {
  for (int i = 0; i < 256; ++i) out[i] = half_to_float(b.d) * float(two_bit_code(b.qs, i) - 1);
}

inline void dequantize_block(const BlockMXFP4& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = std::ldexp(1.0f, b.e - 128) * float(codebook::kFp4Levels[nibble(b.qs, i)]);
}

inline void dequantize_block(const BlockNVFP4& b, float* out) {
  for (int i = 0; i < 64; ++i) {
    const int byte = b.scales[i / 16], exponent = byte >> 3 & 15;
    const float scale =
        byte == 0x7f ? 0 : std::ldexp(float((byte & 7) + (exponent > 0 ? 8 : 0)), std::max(exponent, 1) - 11);
    out[i] = scale * float(codebook::kFp4Levels[b.qs[i / 16 * 8 + i % 8] >> (i / 8 % 2 * 4) & 15]);
  }
}

inline void dequantize_block(const BlockIQ4_NL& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(codebook::kIq4Levels[nibble(b.qs, i)]);
}

inline void dequantize_block(const BlockIQ4_XS& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const int g = i / 32, scale = field(b.scales_low, g, 4) | (b.scales_high >> 2 * g & 3) << 4;
    out[i] = half_to_float(b.d) * float(scale - 32) * float(codebook::kIq4Levels[nibble(b.qs + 16 * g, i % 32)]);
  }
}

inline int level_index(uint32_t entry, int i) { return int(entry >> (i % 4 * 8 + i / 4 * 4) & 15); }
inline int with_parity(unsigned seven) { return int(seven | std::popcount(seven) % 2 << 7); }

inline float grid_value(float d, int scale, const int8_t* levels, uint32_t entry, int i, int negative) {
  return d * float(2 * scale + 1) * float(levels[level_index(entry, i)]) * (negative & 1 ? -1.0f : 1.0f);
}

// The sign of value i of 32, in bit 0, from four runs of seven bits.
inline int parity_sign(const uint8_t* bytes, int i) {
  const unsigned word = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | unsigned{bytes[3]} << 24;
  return with_parity(word >> i / 8 * 7 & 127) >> i % 8;
}

inline void dequantize_block(const BlockIQ2_XXS& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const auto& [indices, rest] = b.groups[i / 32];
    out[i] = grid_value(half_to_float(b.d) / 8, rest[3] >> 4, codebook::kIq2Levels,
                        codebook::kIq2XxsGrid[indices[i / 8 % 4]], i % 8, parity_sign(rest, i % 32));
  }
}

inline void dequantize_block(const BlockIQ2_XS& b, float* out) {
  for (int i = 0; i < 256; ++i)
    out[i] = grid_value(half_to_float(b.d) / 8, field(b.scales, i / 16, 4), codebook::kIq2Levels,
                        codebook::kIq2XsGrid[b.qs[i / 8] & 511], i % 8, with_parity(b.qs[i / 8] >> 9) >> i % 8);
}

inline void dequantize_block(const BlockIQ2_S& b, float* out) {
  for (int i = 0; i < 256; ++i)
    out[i] = grid_value(half_to_float(b.d) / 8, field(b.scales, i / 16, 4), codebook::kIq2Levels,
                        codebook::kIq2SGrid[b.qs[i / 8] | field(b.qh, i / 8, 2) << 8], i % 8, field(b.signs, i, 1));
}

inline void dequantize_block(const BlockIQ3_XXS& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const uint8_t* rest = b.signs_and_scale[i / 32];
    out[i] = grid_value(half_to_float(b.d) / 4, rest[3] >> 4, codebook::kIq3XxsLevels,
                        codebook::kIq3XxsGrid[b.qs[i / 4]], i % 4, parity_sign(rest, i % 32));
  }
}

inline void dequantize_block(const BlockIQ3_S& b, float* out) {
  for (int i = 0; i < 256; ++i)
    out[i] = grid_value(half_to_float(b.d), field(b.scales, i / 32, 4), codebook::kIq3SLevels,
                        codebook::kIq3SGrid[b.qs[i / 4] | field(b.qh, i / 4, 1) << 8], i % 4, field(b.signs, i, 1));
}

inline float iq1_value(uint16_t d, int scale, int index, int i, bool down) {
  return half_to_float(d) * float(2 * scale + 1) *
         (float(codebook::kIq1Levels[level_index(codebook::kIq1SGrid[index], i)]) + (down ? -0.125f : 0.125f));
}

inline void dequantize_block(const BlockIQ1_S& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const int high = b.qh[i / 32];
    out[i] = iq1_value(b.d, high >> 12 & 7, b.qs[i / 8] | (high >> (i / 8 % 4 * 3) & 7) << 8, i % 8, high >= 0x8000);
  }
}

inline void dequantize_block(const BlockIQ1_M& b, float* out) {
  uint16_t d = 0;
  for (int part = 0; part < 4; ++part) d |= b.scales[part] >> 12 << 4 * part;
  for (int i = 0; i < 256; ++i) {
    const int high = field(b.qh, i / 8, 4);
    out[i] = iq1_value(d, b.scales[i / 64] >> (i / 16 % 4 * 3) & 7, b.qs[i / 8] | (high & 7) << 8, i % 8, high >= 8);
  }
}

template <class Block>
void dequantize_blocks(const TypeInfo& info, const uint8_t* data, float* out, size_t count) {
  for (size_t at = 0; at < count; at += info.block_values, data += sizeof(Block)) {
    Block block;
    std::memcpy(&block, data, sizeof block);
    dequantize_block(block, out + at);
  }
}

inline void copy_floats(const uint8_t* data, float* out, size_t count) {
  std::copy_n(data, count * sizeof(float), reinterpret_cast<uint8_t*>(out));
}

template <float (*Widen)(uint16_t)>
void widen_all(const uint8_t* data, float* out, size_t count) {
  for (size_t i = 0; i < count; ++i) out[i] = Widen(data[2 * i] | data[2 * i + 1] << 8);
}

// A sign, four bits of exponent and three of mantissa. There are no infinities, and the largest magnitude is NaN.
inline void widen_all_fp8(const uint8_t* data, float* out, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const int exponent = data[i] >> 3 & 15, mantissa = data[i] & 7;
    const int units = exponent == 0 ? mantissa : (8 + mantissa) << (exponent - 1);
    const float magnitude = (data[i] & 0x7f) == 0x7f ? NAN : float(units) * 0x1p-9f;
    out[i] = data[i] < 0x80 ? magnitude : -magnitude;
  }
}

}  // namespace reference

// `count` is a whole number of blocks. `data` needs no alignment.
inline void dequantize(TensorType type, const void* data, float* out, size_t count) {
  using namespace reference;
  using enum TensorType;
  const TypeInfo& info = type_info(type);
  const auto* bytes = static_cast<const uint8_t*>(data);
  // clang-format off
  switch (type) {
    case F32:     return copy_floats(bytes, out, count);
    case F16:     return widen_all<half_to_float>(bytes, out, count);
    case BF16:    return widen_all<bfloat_to_float>(bytes, out, count);
    case F8_E4M3: return widen_all_fp8(bytes, out, count);
    case Q4_0:    return dequantize_blocks<BlockQ4_0>(info, bytes, out, count);
    case Q4_1:    return dequantize_blocks<BlockQ4_1>(info, bytes, out, count);
    case Q5_0:    return dequantize_blocks<BlockQ5_0>(info, bytes, out, count);
    case Q5_1:    return dequantize_blocks<BlockQ5_1>(info, bytes, out, count);
    case Q8_0:    return dequantize_blocks<BlockQ8_0>(info, bytes, out, count);
    case Q1_0:    return dequantize_blocks<BlockQ1_0>(info, bytes, out, count);
    case Q2_0:    return dequantize_blocks<BlockQ2_0>(info, bytes, out, count);
    case Q2_K:    return dequantize_blocks<BlockQ2_K>(info, bytes, out, count);
    case Q3_K:    return dequantize_blocks<BlockQ3_K>(info, bytes, out, count);
    case Q4_K:    return dequantize_blocks<BlockQ4_K>(info, bytes, out, count);
    case Q5_K:    return dequantize_blocks<BlockQ5_K>(info, bytes, out, count);
    case Q6_K:    return dequantize_blocks<BlockQ6_K>(info, bytes, out, count);
    case TQ1_0:   return dequantize_blocks<BlockTQ1_0>(info, bytes, out, count);
    case TQ2_0:   return dequantize_blocks<BlockTQ2_0>(info, bytes, out, count);
    case MXFP4:   return dequantize_blocks<BlockMXFP4>(info, bytes, out, count);
    case NVFP4:   return dequantize_blocks<BlockNVFP4>(info, bytes, out, count);
    case IQ4_NL:  return dequantize_blocks<BlockIQ4_NL>(info, bytes, out, count);
    case IQ4_XS:  return dequantize_blocks<BlockIQ4_XS>(info, bytes, out, count);
    case IQ1_S:   return dequantize_blocks<BlockIQ1_S>(info, bytes, out, count);
    case IQ1_M:   return dequantize_blocks<BlockIQ1_M>(info, bytes, out, count);
    case IQ2_XXS: return dequantize_blocks<BlockIQ2_XXS>(info, bytes, out, count);
    case IQ2_XS:  return dequantize_blocks<BlockIQ2_XS>(info, bytes, out, count);
    case IQ2_S:   return dequantize_blocks<BlockIQ2_S>(info, bytes, out, count);
    case IQ3_XXS: return dequantize_blocks<BlockIQ3_XXS>(info, bytes, out, count);
    case IQ3_S:   return dequantize_blocks<BlockIQ3_S>(info, bytes, out, count);
    default: fail("tensor type {} is not supported; use a Q4_K_M, Q8_0 or F16 file of this model", info.name);
  }
  // clang-format on
}

}  // namespace ix
