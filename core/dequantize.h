// Plain scalar dequantizers. They read embedding rows and norms, and are the oracle of the kernels' tests,
// so they share no code with the backends.
#pragma once

#include <cstring>
#include <utility>

#include "core/blocks.h"
#include "core/error.h"
#include "core/half.h"
#include "core/tensor_type.h"

namespace ix {
namespace reference {

inline void decode(const BlockQ4_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float((b.qs[i % 16] >> (i / 16 * 4) & 15) - 8);
}

inline int five_bit_code(const uint8_t* qs, const uint8_t* qh, int i) {
  return (qs[i % 16] >> (i / 16 * 4) & 15) | (qh[i / 8] >> i % 8 & 1) << 4;
}

inline void decode(const BlockQ5_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(five_bit_code(b.qs, b.qh, i) - 16);
}

inline void decode(const BlockQ8_0& b, float* out) {
  for (int i = 0; i < 32; ++i) out[i] = half_to_float(b.d) * float(b.qs[i]);
}

// Groups 0 to 3 keep their six bits whole; groups 4 to 7 borrow the top two bits of those bytes.
inline std::pair<int, int> scale_and_min(const uint8_t* s, int group) {
  if (group < 4) return {s[group] & 63, s[group + 4] & 63};
  return {(s[group + 4] & 15) | (s[group - 4] >> 6) << 4, s[group + 4] >> 4 | (s[group] >> 6) << 4};
}

template <class Block>
  requires std::is_same_v<Block, BlockQ4_K> || std::is_same_v<Block, BlockQ5_K>
void decode(const Block& b, float* out) {
  for (int group = 0; group < 8; ++group) {
    const auto [scale, min] = scale_and_min(b.scales, group);
    for (int i = 0; i < 32; ++i) {
      int code = b.qs[group / 2 * 32 + i] >> (group % 2 * 4) & 15;
      if constexpr (std::is_same_v<Block, BlockQ5_K>) code |= (b.qh[i] >> group & 1) << 4;
      *out++ = half_to_float(b.d) * float(scale) * float(code) - half_to_float(b.dmin) * float(min);
    }
  }
}

inline void decode(const BlockQ6_K& b, float* out) {
  for (int i = 0; i < 256; ++i) {
    const int half = i / 128, quarter = i % 128 / 32;
    const int low = b.ql[half * 64 + i % 64] >> (quarter / 2 * 4) & 15;
    const int high = b.qh[half * 32 + i % 32] >> (quarter * 2) & 3;
    const int8_t scale = b.scales[i / 16];
    out[i] = half_to_float(b.d) * float(scale) * float((low | high << 4) - 32);
  }
}

template <class Block>
void decode_all(const TypeInfo& info, const uint8_t* data, float* out, size_t count) {
  for (size_t at = 0; at < count; at += info.block_values, data += sizeof(Block)) {
    Block block;
    std::memcpy(&block, data, sizeof block);
    decode(block, out + at);
  }
}

template <float (*Widen)(uint16_t)>
void widen_all(const uint8_t* data, float* out, size_t count) {
  for (size_t i = 0; i < count; ++i) out[i] = Widen(data[2 * i] | data[2 * i + 1] << 8);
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
    case F32:  std::memcpy(out, data, count * sizeof(float)); return;
    case F16:  return widen_all<half_to_float>(bytes, out, count);
    case BF16: return widen_all<bfloat_to_float>(bytes, out, count);
    case Q4_0: return decode_all<BlockQ4_0>(info, bytes, out, count);
    case Q5_0: return decode_all<BlockQ5_0>(info, bytes, out, count);
    case Q8_0: return decode_all<BlockQ8_0>(info, bytes, out, count);
    case Q4_K: return decode_all<BlockQ4_K>(info, bytes, out, count);
    case Q5_K: return decode_all<BlockQ5_K>(info, bytes, out, count);
    case Q6_K: return decode_all<BlockQ6_K>(info, bytes, out, count);
    default: fail("tensor type {} is not supported; use a Q4_K_M, Q8_0 or F16 file of this model", info.name);
  }
  // clang-format on
}

}  // namespace ix
