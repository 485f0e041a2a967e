// The int8 microkernel, and the GEMV and GEMM loops around it. A tile is a few panels (see panel.h) times a few tokens,
// with its sums in registers.
//
// GEMV, for one token, reads the packed panels directly, and so does small_batch.h. GEMM first unpacks a range of
// columns into L1, and then all the tokens sweep over it. All go through the same tile, so decode and prefill give the
// same bits.
#pragma once

#include <type_traits>

#include "backends/kernels/formats/quantized.h"
#include "backends/kernels/prefetch.h"

namespace ix {
namespace {

// A strip is four panels of rows, and is the unit of work. Each of its panels lies in a memory stream of its own.
constexpr int kStripPanels = kStreams, kStripRows = kStripPanels * kLanes;
// Measured best: four tokens on AVX2, and six on AVX-512, against 2 x 8, 4 x 4 and 4 x 6.
constexpr int kTilePanels = 2, kTileTokens = kRegisters < 32 ? 4 : 6;
// The prefetch distance. The longer one measured best on AVX-512, and costs 2 to 4% on AVX2.
constexpr bool kFetchesFar = kLanes == 16;
constexpr int kPrefetchBytes = kFetchesFar ? 1536 : 1024;

// A tile does not read a panel from front to back, so all of it must have been prefetched before the tile starts.
constexpr int prefetch_distance(int head_start, int panel_bytes) {
  return larger(kPrefetchBytes + head_start, panel_bytes);
}

// A range of columns of a strip's packed panels, in whole blocks.
struct ColumnRange {
  const uint8_t* bytes;
  size_t panel_stride;
  int blocks;
  int panels = kStripPanels;
};

// A tile's weights, decoded on the fly from a format's packed panel.
template <class Format>
struct Direct : Format {
  [[nodiscard]] INLINE Words quad(int i) { return for_dot(this->codes(i)); }
  [[nodiscard]] INLINE static Words for_dot(Words codes) {
    return codes ^ (dot_zero_point(Format::kCodes) == Format::kCodes.zero_point ? 0 : 0x80808080);
  }
  [[nodiscard]] INLINE GroupScale scale(int g) const { return group_scale(this->scales(g / 4), g % 4); }
  [[nodiscard]] INLINE Words min_pair(int i) const { return this->mins(i / 2) >> i % 2 * 8 & 0x00ff00ff; }
};

// A tile's weights, unpacked to a byte each. All formats with the same arithmetic share it, and so share one GEMM.
template <Arithmetic A>
struct Unpacked {
  Words quads[A.block / 4];
  Floats factors[A.integer_scales ? 1 : A.groups];
  GroupScale scales[A.integer_scales ? A.groups : 0];
  Floats offsets[A.has_min ? 1 : 0];
  Words min_pairs[A.has_min && A.integer_scales ? A.groups / 2 : 0];

  [[nodiscard]] INLINE Words quad(int i) const { return quads[i]; }
  [[nodiscard]] INLINE Floats factor(int g) const { return factors[g]; }
  [[nodiscard]] INLINE GroupScale scale(int g) const { return scales[g]; }
  [[nodiscard]] INLINE Floats offset() const { return offsets[0]; }
  [[nodiscard]] INLINE Words min_pair(int i) const { return min_pairs[i]; }

  INLINE void set_quads(int i, Words quad, Words after) {
#ifdef IX_MATRIX_DOT
    quads[i] = half_of_rows(quad, after, 0);
    quads[i + 1] = half_of_rows(quad, after, 1);
#else
    quads[i] = quad;
    quads[i + 1] = after;
#endif
  }

  template <class Weights>
  INLINE void set_scales(const Weights& w) {
    UNROLLED (int g = 0; g < (A.integer_scales ? 1 : A.groups); ++g) factors[g] = w.factor(g);
    if constexpr (A.has_min) offsets[0] = w.offset();
    if constexpr (A.integer_scales) {
      UNROLLED (int g = 0; g < A.groups; ++g) scales[g] = w.scale(g);
      if constexpr (A.has_min)
        UNROLLED (int i = 0; i < A.groups / 2; ++i) min_pairs[i] = w.min_pair(i);
    }
  }
};

// One block of `Panels` panels times `Tokens` tokens. totals is [token][Stride].
template <Arithmetic A, int Panels, int Tokens, class Weights, int Stride = kStripPanels>
struct Tile {
  static constexpr int kChains = A.chains / A.groups;
  // WebAssembly unrolls only common tiles. Few formats have other block sizes, and few tiles have fewer tokens.
  static constexpr bool kIsRareShape = A.block != 32 && A.block != 256 && Tokens > 1 && Tokens < kTileTokens;
  static constexpr bool kIsCommon = !kIsRareShape && !requires { Weights::kIsRare; };
  Weights* __restrict w;
  const Activations<A>* __restrict x;
  Floats* totals;
  BlockSum block_sums[Tokens][Panels] = {};
  int first_group = 0;  // in the block, if the weights are only a part of it

  INLINE void add_group(int g) {
    Ints group_sums[Tokens][Panels] = {};
    UNROLLED (int c = 0; c < kChains; ++c) {
      const int chain = g * kChains + c;
      Ints sums[Tokens][Panels];
      sum_chain(chain, sums);
      UNROLLED (int t = 0; t < Tokens; ++t)
        UNROLLED (int p = 0; p < Panels; ++p) {
          if constexpr (A.integer_scales) {
            block_sums[t][p] = add_scaled(block_sums[t][p], sums[t][p], w[p].scale(g));
          } else {
            group_sums[t][p] += widen(sums[t][p]);
            if (c + 1 == kChains) add(t, p, to_floats(group_sums[t][p]) * w[p].factor(g), x[t].scale);
          }
        }
    }
  }

  INLINE void sum_chain(int chain, Ints (&sums)[Tokens][Panels]) {
#ifdef IX_MATRIX_DOT
    if constexpr (std::is_same_v<Weights, const Unpacked<A>>) return sum_chain_by_matrix(chain, sums);
#endif
    const int block_chain = first_group * kChains + chain;
    UNROLLED (int t = 0; t < Tokens; ++t)
      UNROLLED (int p = 0; p < Panels; ++p) sums[t][p] = zero_point_correction(t, block_chain);
    UNROLLED_IF_COMMON (int i = 0; i < A.chain; ++i) {
      Words codes[Panels];
      UNROLLED (int p = 0; p < Panels; ++p) codes[p] = w[p].quad(chain * A.chain + i);
      UNROLLED (int t = 0; t < Tokens; ++t)
        UNROLLED (int p = 0; p < Panels; ++p)
          sums[t][p] = dot(sums[t][p], codes[p], x[t].codes + 4 * block_chain * A.chain, i);
    }
  }

  INLINE static Ints dot(Ints sum, Words codes, const int8_t* values, int quad) {
#ifdef IX_EMBEDDED_BROADCAST
    if constexpr (Panels == 1) return dot_bytes_in_memory(sum, codes, values, quad);
#endif
    return dot_bytes(sum, codes, values, quad);
  }

#ifdef IX_MATRIX_DOT
  INLINE void sum_chain_by_matrix(int chain, Ints (&sums)[Tokens][Panels]) {
    constexpr int kPairs = ceil_div(Tokens, 2);
    Ints mixed[kPairs][Panels][2] = {};
    UNROLLED (int i = 0; i < A.chain; ++i)
      UNROLLED (int t = 0; t < Tokens; t += 2)
        UNROLLED (int p = 0; p < Panels; ++p) {
          const int quad = chain * A.chain + i, at = 4 * chain * A.chain + i / 2 * 8;
          mixed[t / 2][p][i % 2] = matrix_dot(mixed[t / 2][p][i % 2], w[p].quad(quad), x[t].codes + at,
                                              x[smaller(t + 1, Tokens - 1)].codes + at);
        }
    UNROLLED (int t = 0; t < Tokens; ++t)
      UNROLLED (int p = 0; p < Panels; ++p)
        sums[t][p] = zero_point_correction(t, chain) + sums_of_token(mixed[t / 2][p][0], mixed[t / 2][p][1], t % 2);
  }
#endif

  // Applies the block's float scales and its mins.
  INLINE void finish() {
    // After each store, the compiler loads the weights' scales again. Storing last avoids that, but costs 3% on AVX2.
    constexpr bool kStoresLast = A.integer_scales && kLanes == 16;
    Floats sums[Tokens][Panels];
    UNROLLED (int t = 0; t < Tokens; ++t)
      UNROLLED (int p = 0; p < Panels; ++p) {
        if constexpr (A.integer_scales) {
          sums[t][p] = to_floats(block_sums[t][p]) * w[p].factor(0);
          if constexpr (A.has_min) sums[t][p] = multiply_add(min_sum(t, p), w[p].offset(), sums[t][p]);
          if constexpr (!kStoresLast) add(t, p, sums[t][p], x[t].scale);
        } else if constexpr (A.has_min) {
          add(t, p, w[p].offset(), x[t].sum[0]);
        }
      }
    if constexpr (kStoresLast)
      UNROLLED (int t = 0; t < Tokens; ++t)
        UNROLLED (int p = 0; p < Panels; ++p) add(t, p, sums[t][p], x[t].scale);
  }

  [[nodiscard]] INLINE Ints zero_point_correction(int t, int chain) const {
    if constexpr (A.has_zero_point) return Ints(broadcast_word(x[t].zero_point_corrections + chain));
    return Ints{};
  }

  [[nodiscard]] INLINE Floats min_sum(int t, int p) const {
    Ints sum = {};
    UNROLLED (int i = 0; i < A.groups / 2; ++i)
      sum = dot_shorts(sum, w[p].min_pair(i), broadcast_word(x[t].group_sums + 2 * i));
    return to_floats(sum);
  }

  INLINE void add(int t, int p, Floats sum, float scale) {
    totals[t * Stride + p] = multiply_add(sum, splat(scale), totals[t * Stride + p]);
  }
};

template <class Format>
struct QuantizedKernels {
  static constexpr Arithmetic kA = arithmetic_of(Format::kCodes);
  static constexpr int kPanelBytes = Format::kBytes * kLanes;
  static constexpr bool kIsCommon = kA.block == 32 || requires { Format::kCodeBits; };

  ONE_COPY static void gemv(const ColumnRange& range, const uint8_t* input, Floats* totals) {
    // Small blocks take their panels together, to share the activations' broadcasts.
    constexpr int kPanels = kA.block == 32 ? kStripPanels : 1;
    // Panels that are read one after another outrun their streams' prefetches, so those need a head start.
    constexpr int kHeadStart = kPanelBytes * (kStripPanels - kPanels) / kStripPanels;
    constexpr int kDistance = prefetch_distance(kFetchesFar ? kHeadStart : 0, kPanelBytes);
    const auto* x = reinterpret_cast<const Activations<kA>*>(input);
    for (int b = 0; b < range.blocks; ++b) {
      _Pragma("GCC unroll 1") for (int first = 0; first < (kPanels == 1 ? range.panels : kStripPanels);
                                   first += kPanels) {
        Direct<Format> w[kPanels];
        UNROLLED (int p = 0; p < kPanels; ++p)
          w[p].open(range.bytes + (first + p) * range.panel_stride + b * kPanelBytes);
        Tile<kA, kPanels, 1, Direct<Format>> tile{w, x + b, totals + first};
        compiler_barrier();
        UNROLLED_IF_COMMON (int g = 0; g < kA.groups; ++g) {
          constexpr int kFetches = kStripPanels * ceil_div(kPanels * kPanelBytes, kStripPanels * 64);
          const uint8_t* ahead = range.bytes + b * kPanelBytes + first * kPanelBytes / kStripPanels + kDistance;
          const int end = (g + 1) * kFetches / kA.groups;
          UNROLLED (int i = g * kFetches / kA.groups; i < end; ++i)
            __builtin_prefetch(ahead + i % kStripPanels * range.panel_stride + i / kStripPanels * 64);
          tile.add_group(g);
        }
        tile.finish();
      }
    }
  }

  static void gemv_panel(const uint8_t* panel, int blocks, const uint8_t* input, Floats* total) {
    if constexpr (kA.block > 32) {
      gemv({panel, 0, blocks, 1}, input, total);
    } else {
      for (int b = 0; b < blocks; ++b) {
        Direct<Format> w;
        w.open(panel + b * kPanelBytes);
        Tile<kA, 1, 1, Direct<Format>> tile{&w, reinterpret_cast<const Activations<kA>*>(input) + b, total};
        tile.add_group(0);
        tile.finish();
      }
    }
  }

  static void unpack(const ColumnRange& range, uint8_t* __restrict scratch, PacedPrefetcher& next) {
    PacedPrefetcher ahead = next;
    auto* out = reinterpret_cast<Unpacked<kA>*>(scratch);
    for (int b = 0; b < range.blocks; ++b)
      for (int p = 0; p < kStripPanels; ++p, ++out) {
        Direct<Format> w;
        w.open(range.bytes + p * range.panel_stride + b * kPanelBytes);
        UNROLLED_IF_COMMON (int i = 0; i < kA.block / 4; i += 2) {
          if (i % 16 == 0) ahead.advance(smaller(kA.block, 64) / 2);
          const Words quad = w.quad(i), after = w.quad(i + 1);
          out->set_quads(i, quad, after);
        }
        out->set_scales(w);
      }
    next = ahead;
  }
};

// GEMM of an unpacked column range with one tile of tokens. `input` is [block][input_tokens].
template <Arithmetic A, int Tokens>
void gemm_quantized(const uint8_t* unpacked, int blocks, const uint8_t* input, int input_tokens, Floats* totals,
                    PacedPrefetcher& next) {
  const auto* w = reinterpret_cast<const Unpacked<A>*>(unpacked);
  const auto* x = reinterpret_cast<const Activations<A>*>(input);
  PacedPrefetcher ahead = next;
  // There are two loop orders, and in each one of the two loops over blocks runs only once:
  //   32 registers: for each tile of panels, for each block. With small blocks, the totals stay in registers meanwhile.
  //   Fewer:        for each block, for each tile of panels.
  constexpr bool kTileSweepsAllBlocks = kTileTokens > 4;
  constexpr bool kTotalsInRegisters = kTileSweepsAllBlocks && A.groups == 1;
  const int inner_blocks = kTileSweepsAllBlocks ? blocks : 1;
  for (int outer_blocks = kTileSweepsAllBlocks ? 1 : blocks; outer_blocks > 0;
       --outer_blocks, w += kStripPanels, x += input_tokens) {
    _Pragma("GCC unroll 1") for (int first = 0; first < kStripPanels; first += kTilePanels) {
      Floats held[Tokens * kTilePanels];
      UNROLLED (int i = 0; kTotalsInRegisters && i < Tokens * kTilePanels; ++i)
        held[i] = totals[i / kTilePanels * kStripPanels + first + i % kTilePanels];
      for (int b = 0; b < inner_blocks; ++b) {
        Tile<A, kTilePanels, Tokens, const Unpacked<A>, kTotalsInRegisters ? kTilePanels : kStripPanels> tile{
            w + b * kStripPanels + first, x + b * input_tokens, kTotalsInRegisters ? held : totals + first};
        if (!kTotalsInRegisters) compiler_barrier();
        _Pragma("GCC unroll 1") for (int g = 0; g < A.groups; ++g) {
          ahead.advance(A.group * kTilePanels);
          tile.add_group(g);
        }
        tile.finish();
      }
      UNROLLED (int i = 0; kTotalsInRegisters && i < Tokens * kTilePanels; ++i)
        totals[i / kTilePanels * kStripPanels + first + i % kTilePanels] = held[i];
    }
  }
  next = ahead;
}

}  // namespace
}  // namespace ix
