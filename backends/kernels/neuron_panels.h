// A quantized matrix stored by neuron, that is by column, so that the weights of an FFN's masked neurons are never
// read.
//
// The codes and scales keep the file's values. A neuron's codes are contiguous: a vector has a byte for each row of a
// strip, and with codes of under 8 bits, several strips share those bytes. Interleaving four neurons' bytes gives one
// quad of four panels, as a tile reads it.
#pragma once

#include "backends/kernels/tile.h"
#include "core/kernel_table.h"

namespace ix {
namespace {

// The bit planes: where a strip's bits lie in a neuron's vectors. Codes of 3, 5 and 6 bits have their high bits in a
// separate vector.
struct Planes {
  int bits, low = bits >= 8 ? 8 : bits >= 4 ? 4 : 2, high = bits - low;
  int period = 8 / (high > 0 ? high : low);  // the layout repeats after this many strips

  [[nodiscard]] constexpr size_t high_at(int strip) const {
    return sizeof(Words) * (strip / period * period * bits / 8);
  }
  [[nodiscard]] constexpr size_t low_at(int strip) const {
    return high_at(strip) + sizeof(Words) * ((high > 0 ? 1 : 0) + strip % period * low / 8);
  }
  [[nodiscard]] constexpr uint32_t high_shift(int strip) const { return strip % period * high; }
  [[nodiscard]] constexpr uint32_t low_shift(int strip) const { return strip * low % 8; }
};

// The neurons of one block of the format, for all the strips. Before them lie the groups' integer scales, as
// [group][strip] with a byte of each lane for a panel, and each panel's tail: its mins, its factor and its offset.
struct NeuronBlock {
  uint8_t* start;
  int strips;
  size_t pitch;  // bytes from one neuron to the next

  static constexpr size_t kHalves = 2 * kLanes;
  static constexpr int scale_groups(Arithmetic a) { return a.integer_scales ? a.groups : 0; }
  static constexpr size_t factor_at(Arithmetic a) { return a.has_min ? scale_groups(a) / 4 * sizeof(Words) : 0; }
  static constexpr size_t tail_bytes(Arithmetic a) { return factor_at(a) + (a.has_min ? 2 : 1) * kHalves; }
  static constexpr size_t header_bytes(Arithmetic a, int strips) {
    return round_up(strips * (scale_groups(a) * sizeof(Words) + kStripPanels * tail_bytes(a)), 64);
  }

  [[nodiscard]] INLINE uint8_t* scales(int group, int strip) const {
    return start + (group * strips + strip) * sizeof(Words);
  }
  [[nodiscard]] INLINE uint8_t* tail(Arithmetic a, int panel) const {
    return scales(scale_groups(a), 0) + panel * tail_bytes(a);
  }
  [[nodiscard]] INLINE uint8_t* codes(Arithmetic a) const { return start + header_bytes(a, strips); }
};

// A panel's tail, as a tile reads it.
template <Arithmetic A>
struct Tail {
  const uint8_t* bytes;

  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return load_halves(bytes + NeuronBlock::factor_at(A)); }
  [[nodiscard]] INLINE Floats offset() const {
    return load_halves(bytes + NeuronBlock::factor_at(A) + NeuronBlock::kHalves);
  }
  [[nodiscard]] INLINE Words min_pair(int i) const {
    return load<Words>(bytes + i / 2 * sizeof(Words)) >> i % 2 * 8 & 0x00ff00ff;
  }
};

// Four neurons of one group whose activation is not zero. A group's last quad repeats a neuron, with a zero.
struct ActiveQuad {
  int8_t values[4];
  int32_t offsets[4];  // from the first of the block's codes
  int group;
};

template <class Format>
struct NeuronKernels {
  static constexpr Arithmetic kA = arithmetic_of(Format::kCodes);
  static constexpr Codes kCodes = Format::kCodes;
  static constexpr Planes kPlanes = {Format::kCodeBits};

  // `panels` holds one block of the strip, as dense packed panels.
  static void pack(const uint8_t* panels, size_t panel_stride, const NeuronBlock& to, int strip) {
    Format w[kStripPanels];
    for (int p = 0; p < kStripPanels; ++p) {
      w[p].open(panels + p * panel_stride);
      uint8_t* tail = to.tail(kA, strip * kStripPanels + p);
      store_halves(tail + NeuronBlock::factor_at(kA), w[p].factor(0));
      if constexpr (kA.has_min) store_halves(tail + NeuronBlock::factor_at(kA) + NeuronBlock::kHalves, w[p].offset());
      for (int g = 0; g < NeuronBlock::scale_groups(kA); ++g) {
        add_bits(to.scales(g, strip), (w[p].scales(g / 4) >> g % 4 * 8 & 255) << 8 * p);
        if constexpr (kA.has_min && kA.integer_scales) store(tail + g / 4 * sizeof(Words), w[p].mins(g / 4));
      }
    }
    _Pragma("GCC unroll 1") for (int quad = 0; quad < kA.block / 4; ++quad) {
      Words four[4];
      UNROLL_IF_NATIVE for (int p = 0; p < kStripPanels; ++p) four[p] = stored(w[p], quad);
      // This inverts the reader's interleave_bytes(), which is the identity after three rounds (two, with one lane).
      UNROLLED (int i = 0; i < (kLanes == 1 ? 1 : 2); ++i) interleave_bytes(four);
      UNROLL_IF_NATIVE for (int i = 0; i < 4; ++i) {
        uint8_t* neuron = to.codes(kA) + (4 * quad + i) * to.pitch;
        add_bits(neuron + kPlanes.low_at(strip), bits(four[i], 0, kPlanes.low) << kPlanes.low_shift(strip));
        if constexpr (kPlanes.high > 0)
          add_bits(neuron + kPlanes.high_at(strip), bits(four[i], kPlanes.low, kPlanes.high)
                                                        << kPlanes.high_shift(strip));
      }
    }
  }

  // Sparse GEMV: adds one block's product to `totals`, which is [strip][panel] and is followed by twice as much
  // scratch. A group's sum is an exact integer whichever neurons are skipped, and the float operations are the dense
  // tile's. Returns the first quad of the next block.
  static const ActiveQuad* gemv_active(const NeuronBlock& from, int first_strip, int strips, const ActiveQuad* quad,
                                       const uint8_t* codes, int first_group, const uint8_t* input, Floats* totals) {
    const auto& x = *reinterpret_cast<const Activations<kA>*>(input);
    const int panels = strips * kStripPanels, room = round_up(strips, kInterleavedStrips) * kStripPanels;
    auto* block_sums = reinterpret_cast<BlockSum*>(totals + room);
    auto* sums = reinterpret_cast<Ints*>(totals + 2 * room);
    codes += kPlanes.high_at(first_strip);
    if (kA.integer_scales) std::memset(block_sums, 0, panels * sizeof(BlockSum));
    for (int g = 0; g < kA.groups; ++g) {
      if (quad->group != first_group + g) {
        if (kA.integer_scales) continue;
        return quad;  // the block is all zeros
      }
      int total = 0;
      for (bool adds = false; quad->group == first_group + g; ++quad, adds = true) {
        if (adds) {
          add_quad<true>(codes, strips, quad, sums);
        } else {
          add_quad<false>(codes, strips, quad, sums);
        }
        total += quad->values[0] + quad->values[1] + quad->values[2] + quad->values[3];
      }
      for (int s = 0; s < strips; ++s) {
        const uint8_t* scales = from.scales(g, first_strip + s);
        if (kA.integer_scales) __builtin_prefetch(from.scales(g + 1, first_strip + s));
        UNROLLED (int p = 0; p < kStripPanels; ++p) {
          const int i = s * kStripPanels + p;
          const Ints sum = (kStaysNarrow ? widen(sums[i]) : sums[i]) - dot_zero_point(kCodes) * total;
          if constexpr (kA.integer_scales) {
            block_sums[i] = add_wide_scaled(block_sums[i], sum, group_scale(load<Words>(scales), p));
          } else {
            sums[i] = sum;
          }
        }
      }
    }
    for (int i = 0; i < panels; ++i) {
      const Tail<kA> w{from.tail(kA, first_strip * kStripPanels + i)};
      prefetch(w.bytes + kPrefetchBytes, 0, NeuronBlock::tail_bytes(kA));
      Tile<kA, 1, 1, const Tail<kA>> tile{&w, &x, totals + i};
      if constexpr (kA.integer_scales) {
        tile.block_sums[0][0] = block_sums[i];
      } else {
        tile.add(0, 0, to_floats(sums[i]) * w.factor(0), x.scale);
      }
      tile.finish();
    }
    return quad;
  }

  static void unpack(const NeuronBlock& from, int strip, uint8_t* __restrict scratch) {
    const uint8_t* codes = from.codes(kA);
    const Reader reader(codes, strip);
    auto* out = reinterpret_cast<Unpacked<kA>*>(scratch);
    _Pragma("GCC unroll 1") for (int quad = 0; quad < kA.block / 4; quad += 2) {
      Words quads[2][4];
      UNROLLED (int s = 0; s < 2; ++s) reader.read([&](int i) { return (4 * (quad + s) + i) * from.pitch; }, quads[s]);
      UNROLLED (int i = 0; i < 8; ++i) __builtin_prefetch(reader.low + (4 * quad + i) * from.pitch + 64);
      UNROLLED (int p = 0; p < kStripPanels; ++p) out[p].set_quads(quad, quads[0][p], quads[1][p]);
    }
    for (int p = 0; p < kStripPanels; ++p) {
      struct : Tail<kA> {
        const NeuronBlock& block;
        int strip, panel;
        [[nodiscard]] INLINE GroupScale scale(int g) const {
          return group_scale(load<Words>(block.scales(g, strip)), panel);
        }
      } w{{from.tail(kA, strip * kStripPanels + p)}, from, strip, p};
      out[p].set_scales(w);
    }
  }

 private:
  static constexpr bool kHasLevels = requires { Format::kLevels; };
  // full_scale() rules out 16-bit overflow only for neurons in their dense positions. Gathered ones have other
  // neighbors, so this many quads are safe in the worst case.
  static constexpr int kSafeQuads = kNarrowSums ? INT16_MAX / (kCodes.max_code * 127 * 2) : kA.group;
  static constexpr bool kStaysNarrow = 4 * kSafeQuads >= kA.group;

  struct Reader {
    const uint8_t *low, *high;
    Words low_shift, high_shift;

    INLINE Reader(const uint8_t* codes, int strip)
        : low(codes + kPlanes.low_at(strip)),
          high(codes + kPlanes.high_at(strip)),
          low_shift(splat(kPlanes.low_shift(strip))),
          high_shift(splat(kPlanes.high_shift(strip))) {}

    // A quad of each panel, from the four neurons at offset(0) to offset(3).
    template <class Offset>
    INLINE void read(Offset offset, Words (&quads)[4]) const {
      UNROLLED (int i = 0; i < 4; ++i) {
        quads[i] = load<Words>(low + offset(i));
        if constexpr (kPlanes.low < 8) quads[i] = bits(quads[i] >> low_shift, 0, kPlanes.low);
        if constexpr (kPlanes.high > 0)
          quads[i] |= bits(load<Words>(high + offset(i)) >> high_shift, 0, kPlanes.high, kPlanes.low);
        if constexpr (kHasLevels) quads[i] = look_up(Format::kLevels, quads[i]);
        if constexpr (dot_zero_point(kCodes) != kCodes.zero_point) quads[i] ^= 0x80808080;
      }
      interleave_bytes(quads);
    }
  };

  // Accumulates four neurons over all the strips, while the next four are prefetched. A longer distance would not help:
  // a core drops prefetches that are used much later.
  template <bool Adds>
  static void add_quad(const uint8_t* codes, int strips, const ActiveQuad* quads, Ints* __restrict sums) {
    constexpr size_t kPeriodBytes = kPlanes.high_at(kPlanes.period);
    const ActiveQuad four = quads[0], next = quads[1];
    const int8_t parted[2][16] = {{four.values[0], 0, four.values[2]}, {0, four.values[1], 0, four.values[3]}};
    for (int strip = 0; strip < strips; strip += kPlanes.period, codes += kPeriodBytes) {
      UNROLLED (const int32_t offset : next.offsets) prefetch(codes + offset, 0, kPeriodBytes);
      UNROLL_IF_NATIVE for (int s = 0; s < kPlanes.period; ++s, sums += kStripPanels) {
        Words panel_quads[4];
        Reader(codes, s).read([&](int i) { return four.offsets[i]; }, panel_quads);
        UNROLLED (int p = 0; p < kStripPanels; ++p) {
          Ints sum = Adds ? sums[p] : Ints{};
          if constexpr (kStaysNarrow) {
            sum = dot_bytes(sum, panel_quads[p], four.values, 0);
          } else if constexpr (kSafeQuads > 0) {
            sum += widen(dot_bytes(Ints{}, panel_quads[p], four.values, 0));
          } else {
            UNROLLED (const int8_t* values : parted) sum += widen(dot_bytes(Ints{}, panel_quads[p], values, 0));
          }
          sums[p] = sum;
        }
      }
    }
  }

  INLINE static void add_bits(uint8_t* to, Words more) { store(to, load<Words>(to) | more); }

  INLINE static Words stored(const Format& w, int quad) {
    if constexpr (kHasLevels) {
      return w.indices(quad);
    } else {
      return w.codes(quad);
    }
  }
};

}  // namespace
}  // namespace ix
