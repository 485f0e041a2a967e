// Decode for a small batch: a step that verifies draft tokens, or a few streams. Unpacking to L1 costs as much as three
// tokens' multiply-adds, so these kernels read the packed panels directly, as GEMV does, and prefetch as they compute.
#pragma once

#include "backends/kernels/tile.h"

namespace ix {
namespace {

// With more tokens, the sums no longer fit in the registers. WebAssembly cannot afford the code.
#if defined(__wasm__) || IX_LANES == 1
constexpr int kSmallBatchTokens = 1;
#else
constexpr int kSmallBatchTokens = kLanes == 16 ? 8 : 4;
#endif

// A part of a large block, as a tile's weights. Unrolled over a whole block, the code for 8 tokens runs a third slower.
template <class Format>
struct BlockPart : Direct<Format> {
  static constexpr int kGroups = Format::kPartValues / Format::kCodes.group, kScaleWords = ceil_div(kGroups, 4);
  int part;
  Words part_scales[kScaleWords];

  // `block_scales` holds scales(0) and so on.
  INLINE void open_part(int index, const Words* block_scales) {
    part = index;
    const unsigned first = index * kGroups;
    UNROLLED (int i = 0; i < kScaleWords; ++i) part_scales[i] = block_scales[first / 4 + i] >> first % 4 * 8;
  }
  [[nodiscard]] INLINE Words quad(int i) const { return this->for_dot(this->codes(i, part)); }
  [[nodiscard]] INLINE GroupScale scale(int g) const { return group_scale(part_scales[g / 4], g % 4); }
};

// Two panels share each broadcast of the activations, which pays while the sums and the loop's code stay small.
template <class Format>
constexpr int small_batch_panels(int tokens) {
#ifdef IX_EMBEDDED_BROADCAST
  constexpr int kMaxPairedTokens = 2, kMaxPairedPart = 64;
#else
  constexpr int kMaxPairedTokens = kTileTokens, kMaxPairedPart = kRegisters < 32 ? 64 : 128;
#endif
  if constexpr (requires { Format::kPartValues; })
    return Format::kPartValues <= kMaxPairedPart && tokens > 1 && tokens <= kMaxPairedTokens ? 2 : 1;
  return 2;
}

// For formats with blocks of 32, or with large blocks that come in parts.
template <class Format, int Tokens>
struct SmallBatchKernel {
  static constexpr Arithmetic kA = arithmetic_of(Format::kCodes);
  static constexpr int kPanelBytes = Format::kBytes * kLanes;
  static constexpr int kPanels = small_batch_panels<Format>(Tokens);
  // A tile takes its panels through this many blocks before the next panels have their turn.
  static constexpr int kRunBlocks = 256 / kA.block;
  // Meanwhile they outrun their streams' prefetches, so those need a head start.
  static constexpr int kHeadStart = kRunBlocks * kPanelBytes * (kStripPanels - kPanels) / kStripPanels;
  static constexpr int kDistance = prefetch_distance(kFetchesFar || kRunBlocks > 1 ? kHeadStart : 0, kPanelBytes);

  // `input` is [block][token].
  ONE_COPY static void multiply(const ColumnRange& range, const uint8_t* input, Floats* totals) {
    const auto* x = reinterpret_cast<const Activations<kA>*>(input);
    const size_t stride = range.panel_stride;
    for (int block = 0; block < range.blocks; block += kRunBlocks) {
      const uint8_t* run = range.bytes + block * kPanelBytes;
      const int blocks = smaller(kRunBlocks, range.blocks - block);
      _Pragma("GCC unroll 1") for (int first = 0; first < range.panels; first += kPanels) {
        // Whichever panels a tile reads, it prefetches its share of all the streams.
        const uint8_t* ahead = run + kDistance + first * blocks * kPanelBytes / kStripPanels;
        if constexpr (kA.block == 32) {
          multiply_small_blocks(run + first * stride, stride, blocks, ahead, x + block * Tokens, totals + first);
        } else {
          multiply_large_block(run + first * stride, stride, ahead, x + block * Tokens, totals + first);
        }
      }
    }
  }

  static void gemv_panel(const uint8_t* panel, int blocks, const uint8_t* input, Floats* total) {
    static_assert(Tokens == 1 && kPanels == 1);
    multiply({panel, 0, blocks, 1}, input, total);
  }

  // Step `step` of `steps`, which together prefetch `Bytes` of each stream.
  template <int Bytes>
  INLINE static void prefetch_streams(const uint8_t* ahead, size_t stride, int step, int steps) {
    constexpr int kFetches = kStreams * ceil_div(Bytes, 64);
    UNROLLED (int i = step * kFetches / steps; i < (step + 1) * kFetches / steps; ++i)
      __builtin_prefetch(ahead + i % kStreams * stride + i / kStreams * 64);
  }

  INLINE static void multiply_small_blocks(const uint8_t* panels, size_t stride, int blocks, const uint8_t* ahead,
                                           const Activations<kA>* x, Floats* totals) {
    constexpr int kAheadBytes = kPanels * kPanelBytes / kStripPanels;
    Floats held[Tokens * kPanels];
    UNROLLED (int i = 0; i < Tokens * kPanels; ++i) held[i] = totals[i / kPanels * kStripPanels + i % kPanels];
    _Pragma("GCC unroll 1") for (int b = 0; b < blocks; ++b) {
      Direct<Format> w[kPanels];
      UNROLLED (int p = 0; p < kPanels; ++p) w[p].open(panels + p * stride + b * kPanelBytes);
      prefetch_streams<kAheadBytes>(ahead + b * kAheadBytes, stride, 0, 1);
      Tile<kA, kPanels, Tokens, Direct<Format>, kPanels> tile{w, x + b * Tokens, held};
      tile.add_group(0);
      tile.finish();
    }
    UNROLLED (int i = 0; i < Tokens * kPanels; ++i) totals[i / kPanels * kStripPanels + i % kPanels] = held[i];
  }

  INLINE static void multiply_large_block(const uint8_t* panels, size_t stride, const uint8_t* ahead,
                                          const Activations<kA>* x, Floats* totals) {
    using Part = BlockPart<Format>;
    constexpr int kParts = kA.groups / Part::kGroups, kAheadBytes = kPanels * kPanelBytes / kStripPanels / kParts;
    Part w[kPanels];
    Words block_scales[kPanels][kA.groups / 4];
    UNROLLED (int p = 0; p < kPanels; ++p) {
      w[p].open(panels + p * stride);
      UNROLLED (int i = 0; i < kA.groups / 4; ++i) block_scales[p][i] = w[p].scales(i);
    }
    Tile<kA, kPanels, Tokens, Part> tile{w, x, totals};
    _Pragma("GCC unroll 1") for (int part = 0; part < kParts; ++part) {
      UNROLLED (int p = 0; p < kPanels; ++p) w[p].open_part(part, block_scales[p]);
      tile.first_group = part * Part::kGroups;
      UNROLLED (int g = 0; g < Part::kGroups; ++g) {
        prefetch_streams<kAheadBytes>(ahead + part * kAheadBytes, stride, g, Part::kGroups);
        tile.add_group(g);
      }
    }
    tile.finish();
  }
};

}  // namespace
}  // namespace ix
