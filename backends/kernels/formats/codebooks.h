// Unpackers for the codebook formats: FP4 and IQ4 look up one of 16 levels, and IQ1 to IQ3 a run of levels in a grid.
#pragma once

#include "backends/kernels/formats/quantized.h"
#include "core/codebook_tables.h"

namespace ix {
namespace {
namespace format {

struct Table {
  uint8_t codes[16];
};

template <int Zero, class Level>
constexpr Table table_of(Level level) {
  Table table = {};
  for (int i = 0; i < 16; ++i) table.codes[i] = Zero + level(i);
  return table;
}

constexpr Table kFp4 = table_of<12>([](int i) { return codebook::kFp4Levels[i]; });
constexpr Table kIq4 = table_of<128>([](int i) { return codebook::kIq4Levels[i]; });

struct MXFP4 : Quantized<TensorType::MXFP4, Codes{32, 32, 12, 24, false, false}> {
  [[nodiscard]] INLINE Words codes(int quad) const { return look_up(kFp4.codes, nibbles(0, quad)); }
  // The two subnormal scales, below 1e-38, read as zero.
  [[nodiscard]] INLINE Floats factor(int /*group*/) const {
    return Floats((larger(load_bytes(bytes + 4 * sizeof(Words)), splat(1u)) - 1) << 23);
  }
};

struct NVFP4 : Quantized<TensorType::NVFP4, Codes{64, 16, 12, 24, false, false}> {
  [[nodiscard]] INLINE Words codes(int quad) const {
    return look_up(kFp4.codes, bits(word(1 + quad / 4 * 2 + quad % 2), quad / 2 % 2 * 4, 4));
  }
  // Shifted, an E4M3 number is a 16-bit float 256 times too small. 0x7f is its NaN, which reads as zero.
  [[nodiscard]] INLINE Floats factor(int group) const {
    const Words scales = word(0) & ~Words(Bytes(word(0)) == 0x7f);
    const FloatPair pair = split_halves((scales >> group % 2 * 8 & 0x007f007f) << 7);
    return (group < 2 ? pair.low : pair.high) * 128;
  }
};

struct IQ4_NL : Quantized<TensorType::IQ4_NL, Codes{32, 32, 128, 255, false, false}> {
  static constexpr int kCodeBits = 4;
  static constexpr const uint8_t* kLevels = kIq4.codes;
  [[nodiscard]] INLINE Words indices(int quad) const { return nibbles(0, quad); }
  [[nodiscard]] INLINE Words codes(int quad) const { return look_up(kLevels, indices(quad)); }
};

struct IQ4_XS : Quantized<TensorType::IQ4_XS, Codes{256, 32, 128, 255, true, false}> {
  static constexpr int kCodeBits = 4;
  static constexpr const uint8_t* kLevels = kIq4.codes;
  static constexpr int kPartValues = 64;
  [[nodiscard]] INLINE Words indices(int quad, int part = 0) const {
    return nibbles(2 + 8 * part + quad / 8 * 4, quad % 8);
  }
  [[nodiscard]] INLINE Words codes(int quad, int part = 0) const { return look_up(kLevels, indices(quad, part)); }
  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return split_halves(word(0)).low; }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    return minus(spread(word(1), 16 * group_quad, 4) | spread(word(0), 16 + 8 * group_quad, 2) << 4, 32);
  }
};

// One copy of each of these serves all the grid formats, which keeps their unrolled tiles small.
[[gnu::noinline]] inline void gather_all(const uint32_t* grid, Words* indices, int count) {
  _Pragma("GCC unroll 4") for (int i = 0; i < count; ++i) indices[i] = gather(grid, indices + i);
}

#ifdef IX_SHORT_TABLES
// A grid entry uses only half of its 32 bits, so it is folded to 16 for the lookup, and unfolded by `shift`.
[[gnu::noinline]] inline void permute_all(const uint16_t* grid, int size, int shift, Words* indices, int count) {
  const uint32_t used = shift == 14 ? 0x33333333 : 0x0f0f0f0f;
  for (Words* at = indices; at < indices + count; at += 16) {
    Words pairs[8];
    UNROLLED (int i = 0; i < 8; ++i) pairs[i] = at[2 * i] | at[2 * i + 1] << 16;
    look_up_shorts(grid, size, pairs);
    UNROLLED (int i = 0; i < 16; ++i) {
      const Words entry = i % 2 == 0 ? pairs[i / 2] & 0xffff : pairs[i / 2] >> 16;
      at[i] = (entry | entry << shift) & used;
    }
  }
}
#endif

template <const auto& Entries, int Count>
INLINE void read_grid(Words (&indices)[Count]) {
#ifdef IX_SHORT_TABLES
  constexpr int kSize = sizeof Entries / sizeof Entries[0], kShift = Count == 32 ? 14 : 12;
  if constexpr (kSize <= 512) {  // beyond that, gathering is quicker
    struct alignas(64) Shorts {
      uint16_t entries[kSize];
    };
    static constexpr Shorts kShorts = [] {
      Shorts shorts = {};
      for (int i = 0; i < kSize; ++i) shorts.entries[i] = Entries[i] | Entries[i] >> kShift;
      return shorts;
    }();
    return permute_all(kShorts.entries, kSize, kShift, indices, Count);
  }
#endif
  gather_all(Entries, indices, Count);
}

// A run of 8 values is a word of nibbles: a level's index, under a flag that negates it (or lowers it, in IQ1).
// Self has kGrid, kTable, index(i) and flags(run). Indices stay indices in memory; the grid is read on each use.
template <class Self, TensorType Type, int Group, int Largest, int Divisor, int Indices = 32>
struct Grid : Quantized<Type, Codes{256, Group, Largest, 2 * Largest, true, false}> {
  Words entries[Indices];

  INLINE void open(const uint8_t* at) {
    this->bytes = at;
    UNROLLED (int i = 0; i < Indices; ++i) entries[i] = self().index(i);
    read_grid<Self::kGrid>(entries);
  }

  [[nodiscard]] INLINE Words codes(int quad) const {
    const int run = quad / 2;
    const Words levels =
        Indices == 32 ? entries[run] : entries[2 * run % Indices] | entries[(2 * run + 1) % Indices] << 4;
    return look_up(Self::kTable.codes, bits(levels | self().flags(run), quad % 2 * 4, 4));
  }

  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return this->half_after(this->kWords) * (1.0f / Divisor); }
  [[nodiscard]] INLINE Words byte(int i) const { return field(this->word(i / 4), i % 4 * 8, 8); }
  [[nodiscard]] INLINE const Self& self() const { return static_cast<const Self&>(*this); }

  // The scales in the top nibbles of four words.
  [[nodiscard]] INLINE Words top_scales(int first, int stride) const {
    Words scales = splat(0x01010101u);
    UNROLLED (int i = 0; i < 4; ++i) scales |= field(this->word(first + i * stride), 28, 4, 8 * i + 1);
    return scales;
  }
};

template <const auto& Levels>
constexpr Table signed_table() {
  constexpr int kLast = sizeof Levels - 1;
  return table_of<Levels[kLast]>([](int i) { return Levels[smaller(i % 8, kLast)] * (i < 8 ? 1 : -1); });
}

// The 8 bits of one byte, each in the top bit of its value's nibble. The additions carry them there.
INLINE Words sign_flags(Words signs, int which) {
  return ((repeat_byte(signs, which) & 0x88442211) + 0x00446677) & 0x88888888;
}

INLINE Words with_parity(Words sevens) {
  static constexpr Table kParity = table_of<0>([](int i) { return __builtin_parity(i) << 7; });
  return sevens | look_up(kParity.codes, bits(sevens ^ sevens >> 4, 0, 4));
}

// 2 * scale + 1 in each byte.
INLINE Words odd(Words scales) { return scales << 1 | 0x01010101; }

struct IQ2_XXS : Grid<IQ2_XXS, TensorType::IQ2_XXS, 32, 43, 8> {
  static constexpr const auto& kGrid = codebook::kIq2XxsGrid;
  static constexpr Table kTable = signed_table<codebook::kIq2Levels>();
  [[nodiscard]] INLINE Words index(int i) const { return byte(i / 4 * 8 + i % 4); }
  [[nodiscard]] INLINE Words flags(int run) const {
    return sign_flags(with_parity(spread(word(run / 4 * 2 + 1), 0, 7)), run % 4);
  }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return top_scales(8 * group_quad + 1, 2); }
};

struct IQ2_XS : Grid<IQ2_XS, TensorType::IQ2_XS, 16, 43, 8> {
  static constexpr const auto& kGrid = codebook::kIq2XsGrid;
  static constexpr Table kTable = signed_table<codebook::kIq2Levels>();
  [[nodiscard]] INLINE Words index(int i) const { return field(word(i / 2), i % 2 * 16, 9); }
  [[nodiscard]] INLINE Words flags(int run) const {
    const Words sevens = (word(run / 4 * 2) >> 9 & 0x007f007f) | (word(run / 4 * 2 + 1) >> 1 & 0x7f007f00);
    return sign_flags(with_parity(sevens), run % 2 * 2 + run / 2 % 2);
  }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    return odd(spread(word(16 + group_quad / 2), group_quad % 2 * 16, 4));
  }
};

struct IQ2_S : Grid<IQ2_S, TensorType::IQ2_S, 16, 43, 8> {
  static constexpr const auto& kGrid = codebook::kIq2SGrid;
  static constexpr Table kTable = signed_table<codebook::kIq2Levels>();
  [[nodiscard]] INLINE Words index(int i) const { return byte(i) | field(word(16 + i / 16), i % 16 * 2, 2, 8); }
  [[nodiscard]] INLINE Words flags(int run) const { return sign_flags(word(8 + run / 4), run % 4); }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    return odd(spread(word(18 + group_quad / 2), group_quad % 2 * 16, 4));
  }
};

struct IQ3_XXS : Grid<IQ3_XXS, TensorType::IQ3_XXS, 32, 62, 4, 64> {
  static constexpr const auto& kGrid = codebook::kIq3XxsGrid;
  static constexpr Table kTable = signed_table<codebook::kIq3XxsLevels>();
  [[nodiscard]] INLINE Words index(int i) const { return byte(i); }
  [[nodiscard]] INLINE Words flags(int run) const {
    return sign_flags(with_parity(spread(word(16 + run / 4), 0, 7)), run % 4);
  }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return top_scales(16 + 4 * group_quad, 1); }
};

struct IQ3_S : Grid<IQ3_S, TensorType::IQ3_S, 32, 15, 1, 64> {
  static constexpr const auto& kGrid = codebook::kIq3SGrid;
  static constexpr Table kTable = signed_table<codebook::kIq3SLevels>();
  [[nodiscard]] INLINE Words index(int i) const { return byte(i) | field(word(16 + i / 32), i % 32, 1, 8); }
  [[nodiscard]] INLINE Words flags(int run) const { return sign_flags(word(18 + run / 4), run % 4); }
  [[nodiscard]] INLINE Words scales(int group_quad) const { return odd(spread(word(26), 16 * group_quad, 4)); }
};

// IQ1 shifts each level by 1/8 either way. To stay an integer, a code is 8 * level +- 1, under an eighth of the scale.
template <class Self, TensorType Type, int Group>
struct OneBitGrid : Grid<Self, Type, Group, 9, 8> {
  static constexpr const auto& kGrid = codebook::kIq1SGrid;
  static constexpr Table kTable =
      table_of<9>([](int i) { return 8 * codebook::kIq1Levels[smaller(i % 8, 2)] + (i < 8 ? 1 : -1); });
  INLINE static Words all_flags(Words words, int bit) { return Words(Ints(words << (31 - bit)) >> 31) & 0x88888888; }
};

struct IQ1_S : OneBitGrid<IQ1_S, TensorType::IQ1_S, 32> {
  [[nodiscard]] INLINE Words index(int i) const {
    return byte(i) | field(word(8 + i / 8), i / 4 % 2 * 16 + i % 4 * 3, 3, 8);
  }
  [[nodiscard]] INLINE Words flags(int run) const { return all_flags(word(8 + run / 8), run / 4 % 2 * 16 + 15); }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    Words scales = {};
    UNROLLED (int i = 0; i < 4; ++i) scales |= field(word(8 + 2 * group_quad + i / 2), i % 2 * 16 + 12, 3, 8 * i);
    return odd(scales);
  }
};

struct IQ1_M : OneBitGrid<IQ1_M, TensorType::IQ1_M, 16> {
  [[nodiscard]] INLINE Words index(int i) const { return byte(i) | field(word(8 + i / 8), i % 8 * 4, 3, 8); }
  [[nodiscard]] INLINE Words flags(int run) const { return all_flags(word(8 + run / 8), run % 8 * 4 + 3); }
  [[nodiscard]] INLINE Words scales(int group_quad) const {
    return odd(spread(word(12 + group_quad / 2), group_quad % 2 * 16, 3));
  }
  [[nodiscard]] INLINE Floats factor(int /*group*/) const {
    Words half = {};
    UNROLLED (int i = 0; i < 4; ++i) half |= field(word(12 + i / 2), i % 2 * 16 + 12, 4, 4 * i);
    return split_halves(half).low * 0.125f;
  }
};

}  // namespace format
}  // namespace
}  // namespace ix
