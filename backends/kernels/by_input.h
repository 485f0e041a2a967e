// A quantized matrix stored by input, that is by column, so that the weights of masked inputs are never read.
//
// The codes and scales keep the file's values. An input's codes are one run of bytes: a vector has a byte for each row
// of a strip, and with codes of under 8 bits, several strips share those bytes. Interleaving the bytes of any four
// inputs gives one quad of four panels, as a tile reads it.
#pragma once

#include "backends/kernels/tile.h"
#include "core/kernel_table.h"

namespace ix {
namespace {

// The bit planes: where a strip's bits lie in an input's run. Codes of 3, 5 and 6 bits have their high bits in a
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

// The inputs of one block of the format, for all the strips. Before their runs lie the groups' integer scales, as
// [group][strip] with a byte of each lane for a panel, and each panel's tail, which a tile applies last: its
// mins, its factor and its offset.
struct InputBlock {
  uint8_t* start;
  int strips;
  size_t pitch;  // bytes from one input's run to the next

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

  [[nodiscard]] INLINE Floats factor(int /*group*/) const { return load_halves(bytes + InputBlock::factor_at(A)); }
  [[nodiscard]] INLINE Floats offset() const {
    return load_halves(bytes + InputBlock::factor_at(A) + InputBlock::kHalves);
  }
  [[nodiscard]] INLINE Words min_pair(int i) const {
    return load<Words>(bytes + i / 2 * sizeof(Words)) >> i % 2 * 8 & 0x00ff00ff;
  }
};

// Moves a format's weights into this layout, and out of it for GEMM.
template <class Format>
struct ByInputFormat {
  static constexpr Codes kCodes = Format::kCodes;
  static constexpr Arithmetic kA = arithmetic_of(kCodes);
  static constexpr Planes kPlanes = {Format::kCodeBits};

  // `panels` holds one block of the strip, as dense packed panels.
  static void pack(const uint8_t* panels, size_t panel_stride, const InputBlock& to, int strip) {
    Format w[kStripPanels];
    for (int p = 0; p < kStripPanels; ++p) {
      w[p].open(panels + p * panel_stride);
      uint8_t* tail = to.tail(kA, strip * kStripPanels + p);
      store_halves(tail + InputBlock::factor_at(kA), w[p].factor(0));
      if constexpr (kA.has_min) store_halves(tail + InputBlock::factor_at(kA) + InputBlock::kHalves, w[p].offset());
      for (int g = 0; g < InputBlock::scale_groups(kA); ++g) {
        add_bits(to.scales(g, strip), (w[p].scales(g / 4) >> g % 4 * 8 & 255) << 8 * p);
        if constexpr (kA.has_min && kA.integer_scales) store(tail + g / 4 * sizeof(Words), w[p].mins(g / 4));
      }
    }
    _Pragma("GCC unroll 1") for (int quad = 0; quad < kA.block / 4; ++quad) {
      Words four[4];
      UNROLL_IF_NATIVE for (int p = 0; p < kStripPanels; ++p) four[p] = stored(w[p], quad);
      // This inverts the readers' interleave_bytes(), which is the identity after three rounds (two, with one lane).
      UNROLLED (int i = 0; i < (kLanes == 1 ? 1 : 2); ++i) interleave_bytes(four);
      UNROLL_IF_NATIVE for (int i = 0; i < 4; ++i) {
        uint8_t* run = to.codes(kA) + (4 * quad + i) * to.pitch;
        add_bits(run + kPlanes.low_at(strip), bits(four[i], 0, kPlanes.low) << kPlanes.low_shift(strip));
        if constexpr (kPlanes.high > 0)
          add_bits(run + kPlanes.high_at(strip), bits(four[i], kPlanes.low, kPlanes.high) << kPlanes.high_shift(strip));
      }
    }
  }

  // A strip's codes, as the dot instruction takes them, from the vectors that hold its planes. It works on each byte
  // alone, so it may come before or after the interleaving.
  INLINE static Words codes(Words low, Words high, int strip) {
    Words codes = kPlanes.low < 8 ? bits(low >> kPlanes.low_shift(strip), 0, kPlanes.low) : low;
    if constexpr (kPlanes.high > 0) codes |= bits(high >> kPlanes.high_shift(strip), 0, kPlanes.high, kPlanes.low);
    if constexpr (kHasLevels) codes = look_up(Format::kLevels, codes);
    return Direct<Format>::for_dot(codes);
  }

  // One block of a strip, for GEMM. Each 8 inputs are a unit of the prefetcher's work.
  static void unpack(const InputBlock& from, int strip, uint8_t* __restrict scratch, RunPrefetcher& next) {
    RunPrefetcher ahead = next;
    const uint8_t* run = from.codes(kA);
    const size_t pitch = from.pitch, low_at = kPlanes.low_at(strip), high_at = kPlanes.high_at(strip);
    auto* out = reinterpret_cast<Unpacked<kA>*>(scratch);
    _Pragma("GCC unroll 1") for (int quad = 0; quad < kA.block / 4; quad += 2) {
      ahead.advance(1);
      Words quads[2][4];
      UNROLLED (int s = 0; s < 2; ++s) {
        UNROLLED (int i = 0; i < 4; ++i, run += pitch)
          quads[s][i] = codes(load<Words>(run + low_at), load<Words>(run + high_at), strip);
        interleave_bytes(quads[s]);
      }
      UNROLLED (int p = 0; p < kStripPanels; ++p) out[p].set_quads(quad, quads[0][p], quads[1][p]);
    }
    next = ahead;
    for (int p = 0; p < kStripPanels; ++p) {
      struct : Tail<kA> {
        const InputBlock& block;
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
