// The turbo3 and turbo4 formats of the KV cache, after TurboQuant. After the Hadamard transform, each value becomes one
// of 8 or 16 levels, under a scale for each head and position.
//
// A page's codes are in the order in which the int8 dot product reads them, so that unpacking is one flat loop:
// keys [4 dimensions][position][4], values [4 positions][dimension][4]. An F16 scale for each position follows.
#pragma once

#include "backends/kernels/kv_formats.h"
#include "backends/kernels/panel.h"

namespace ix {
namespace {

template <int Bits>
struct CacheTurbo {
  // The positive Lloyd-Max levels for a normal distribution, scaled to int8. A code's top bit is the sign.
  static constexpr int kCount = 1 << (Bits - 1);
  static constexpr int kLevels[2][8] = {{14, 45, 79, 127}, {6, 18, 31, 44, 58, 75, 96, 127}};
  // One standard deviation in those units: the outermost level is at 2.152 of them for 3 bits, and at 2.733 for 4.
  static constexpr float kDeviation = Bits == 3 ? 127 / 2.152f : 127 / 2.733f;
  static constexpr int level(int i) { return kLevels[Bits - 3][i]; }

  static size_t key_codes(int head_dim) { return round_up(head_dim, 8) * kPageTokens; }
  static size_t value_codes(int head_dim) { return size_t(padded_dim(head_dim)) * kPageTokens; }
  static size_t packed(size_t codes) { return codes / 8 * Bits; }
  static size_t key_bytes(int head_dim) { return packed(key_codes(head_dim)) + 2 * kPageTokens; }
  static size_t value_bytes(int head_dim) { return packed(value_codes(head_dim)) + 2 * kPageTokens; }

  // The code of the nearest level. That level's square is added to `squares`.
  INLINE static Words code_of(Floats values, Floats inverse_deviation, Floats& squares) {
    const Floats size = Floats(Words(values) & INT32_MAX) * inverse_deviation;
    Floats nearest = splat(float(level(0)));
    Words code = Words(values) >> 31 << (Bits - 1);
    UNROLLED (int i = 1; i < kCount; ++i) {
      const Ints above = size > float(level(i - 1) + level(i)) / (2 * kDeviation);
      nearest = above != 0 ? splat(float(level(i))) : nearest;
      code -= Words(above);  // a true comparison is -1
    }
    squares = multiply_add(nearest, nearest, squares);
    return code;
  }

  // Eight vectors of codes become four of nibbles. With 3 bits, the fourth goes into the others' spare bits.
  static void pack(const uint8_t* codes, size_t count, uint8_t* out) {
    for (const uint8_t* end = codes + count; codes < end; codes += 8 * sizeof(Words), out += Bits * sizeof(Words)) {
      const auto nibbles = [&](int i) {
        return load<Words>(codes + 2 * i * sizeof(Words)) | load<Words>(codes + (2 * i + 1) * sizeof(Words)) << 4;
      };
      for (int i = 0; i < Bits; ++i)
        store(out + i * sizeof(Words), Bits == 4 ? nibbles(i) : nibbles(i) | (nibbles(3) << (3 - i) & 0x88888888));
    }
  }

  // Each code becomes its level plus `ZeroPoint`.
  template <int ZeroPoint>
  static void unpack(const uint8_t* from, size_t count, uint8_t* __restrict out, Prefetcher& next) {
    struct Table {
      uint8_t bytes[16];
    };
    static constexpr Table kTable = [] {
      Table table = {};
      for (int i = 0; i < 16; ++i) table.bytes[i] = ZeroPoint + level(i % kCount) * ((i & kCount) != 0 ? -1 : 1);
      return table;
    }();
    Prefetcher ahead = next;
    for (const uint8_t* end = out + count; out < end; from += Bits * sizeof(Words), out += 8 * sizeof(Words)) {
      if (reinterpret_cast<uintptr_t>(out) % 1024 < 8 * sizeof(Words)) ahead.advance();
      Words nibbles[4] = {};
      UNROLLED (int i = 0; i < Bits; ++i) nibbles[i] = load<Words>(from + i * sizeof(Words));
      if constexpr (Bits == 3)
        UNROLLED (int i = 0; i < 3; ++i) nibbles[3] |= nibbles[i] >> (3 - i) & 0x11111111u << i;
      UNROLLED (int i = 0; i < 8; ++i)
        store(out + i * sizeof(Words), look_up(kTable.bytes, bits(nibbles[i / 2], i % 2 * 4, 4)));
    }
    next = ahead;
  }
};

// A sealed page's values once they are unpacked to bytes. The softmax weights are quantized to bytes too.
struct TurboValues {
  using Sum = Ints;
  static constexpr int kStepValues = 4, kLaneBytes = 4, kLargestWeight = INT8_MAX;
  static constexpr float kScaleBoost = 32;  // keeps the scales of small values out of the subnormal range

  INLINE static Words read(const uint8_t* from) { return load<Words>(from); }
  INLINE static Ints add(Ints sum, Words stored, Words factor) { return dot_signed(sum, stored, factor); }
  INLINE static Floats scales(const uint8_t* from, int vector) {
    return load_halves(from + 2 * vector * kLanes) * (1 / kScaleBoost);
  }

  // A quad's four positions are one lane of four vectors, so that their weights are packed with no shuffle.
  static constexpr int step_of(int slot) { return slot / (4 * kLanes) * kLanes + slot % kLanes; }
  static constexpr int byte_of(int slot) { return slot / kLanes % 4; }

  INLINE static void round_weights(Floats* weights, float scale) {
    const Words bias = Words(splat(kRounder));
    UNROLLED (int v = 0; v < kPageVectors; v += 4) {
      Words bytes = bias ^ bias << 8;
      UNROLLED (int i = 0; i < 4; ++i)
        bytes ^= Words(multiply_add(weights[v + i], splat(scale), splat(kRounder))) << 8 * i;
      weights[v / 4] = Floats(bytes);
    }
  }
};

template <class Visit>
INLINE auto with_turbo(CacheType type, Visit visit) {
  return type == CacheType::Turbo3 ? visit(CacheTurbo<3>{}) : visit(CacheTurbo<4>{});
}

inline size_t key_bytes(const HeadLayout& layout) {
  const auto bytes = [&](auto cache) { return cache.key_bytes(layout.key_dim); };
  return is_turbo(layout.key_type) ? with_turbo(layout.key_type, bytes) : with_format(layout.key_type, bytes);
}

inline size_t head_bytes(const HeadLayout& layout) {
  const auto bytes = [&](auto cache) { return cache.value_bytes(layout.value_dim); };
  if (layout.values_in_keys) return key_bytes(layout);
  return key_bytes(layout) +
         (is_turbo(layout.value_type) ? with_turbo(layout.value_type, bytes) : with_format(layout.value_type, bytes));
}

inline void store_head(const HeadLayout& layout, const float* key, const float* value, int slot, uint8_t* head) {
  if (kHasSparseAttention && layout.is_gathered) return CacheF16::store_value(key, layout.key_dim, slot, head);
  with_format(layout.key_type, [&](auto cache) { cache.store_key(key, layout.key_dim, slot, head); });
  if (layout.values_in_keys) return;
  with_format(layout.value_type,
              [&](auto cache) { cache.store_value(value, layout.value_dim, slot, head + key_bytes(layout)); });
}

}  // namespace
}  // namespace ix
