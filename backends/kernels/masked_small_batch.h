// A small batch times a matrix that is stored by input. It skips the inputs that are masked for all the tokens.
//
// The sums of several tokens would not fit in L1, as masked_gemv.h has them. Here a few panels go through all of a
// group's live inputs with their sums in registers, while the prefetcher reads the next group in memory's own order.
#pragma once

#include "backends/kernels/masked_gemv.h"

namespace ix {
namespace {

template <class Format, int Tokens>
struct MaskedSmallBatch {
  using Gemv = MaskedGemv<Format>;
  static constexpr Arithmetic kA = Gemv::kA;
  static constexpr Planes kPlanes = Gemv::kPlanes;

  // As MaskedGemv's.
  static void add_block(const InputBlock& block, const uint8_t* input, MaskedPass& pass) {
    const auto* x = reinterpret_cast<const Activations<kA>*>(input);
    _Pragma("GCC unroll 1") for (int g = 0; g < kA.groups; ++g, ++pass.groups) {
      for (int strip = 0; strip < pass.strips; strip += kStrips) {
        UNROLLED (int first = 0; first < kStripPanels; first += kPanels) add_tile(block, x, g, strip, first, pass);
        pass.ahead.advance((kA.integer_scales ? pass.scale_runs : pass.tail_runs) * kStrips * kStripPanels);
      }
      pass.runs += pass.groups->count + pass.scale_runs;
    }
    if constexpr (kA.integer_scales) Gemv::template finish_block<Tokens>(block, x, pass);
    pass.runs += pass.tail_runs;
  }

 private:
  // Two strips share their bytes, and so the shuffles. A tile has as many of their panels as the registers allow.
  static constexpr int kStrips = kPlanes.low < 8 ? 2 : 1;
  static constexpr int kFitting = kRegisters * 3 / 4 / kStrips / Tokens;
  static constexpr int kPanels = kFitting >= 4 ? 4 : larger(1, smaller(2, kFitting));

  INLINE static void add_tile(const InputBlock& block, const Activations<kA>* x, int group, int strip, int first_panel,
                              MaskedPass& pass) {
    const LiveGroup& live = *pass.groups;
    const size_t low_at = kPlanes.low_at(strip), high_at = kPlanes.high_at(strip);
    const int in_period = kPlanes.period == kStrips ? 0 : strip / kStrips * kStrips % kPlanes.period;
    const int count = live.count;
    const uint8_t* const* const runs = pass.runs;
    pass.ahead.advance(count * kStrips * kPanels);
    Ints sums[kStrips][Tokens][kPanels];
    UNROLLED (int i = 0; i < kStrips * Tokens * kPanels; ++i)
      sums[i / kPanels / Tokens][i / kPanels % Tokens][i % kPanels] = Ints{};
    _Pragma("GCC unroll 1") for (int first = 0; first < count; first += 4) {
      // What follows the last live input in the list is read too, and multiplied by zero.
      Words low[4], high[4] = {};
      Gemv::read_quads(runs + first, low_at, low);
      if constexpr (kPlanes.high > 0) Gemv::read_quads(runs + first, high_at, high);
      UNROLLED (int s = 0; s < kStrips; ++s)
        UNROLLED (int p = 0; p < kPanels; ++p) {
          const Words codes = Gemv::Stored::codes(low[first_panel + p], high[first_panel + p], in_period + s);
          UNROLLED (int t = 0; t < Tokens; ++t) sums[s][t][p] = Gemv::dot(sums[s][t][p], codes, live.values[t] + first);
        }
    }
    BlockSum* __restrict const block_sums = pass.block_sums;
    Floats* __restrict const totals = pass.totals;
    UNROLLED (int s = 0; s < kStrips; ++s)
      UNROLLED (int p = 0; p < kPanels; ++p) {
        const int own_strip = pass.first_strip + strip + s, panel = first_panel + p;
        const int at = (strip + s) * Tokens * kStripPanels + panel;
        if constexpr (kA.integer_scales) {
          const GroupScale scale = group_scale(load<Words>(block.scales(group, own_strip)), panel);
          UNROLLED (int t = 0; t < Tokens; ++t) {
            BlockSum& total = block_sums[at + t * kStripPanels];
            total = add_wide_scaled(total, Gemv::exact_sum(sums[s][t][p], live.sums[t]), scale);
          }
        } else {
          const Tail<kA> w{block.tail(kA, own_strip * kStripPanels + panel)};
          UNROLLED (int t = 0; t < Tokens; ++t)
            Gemv::add_small_block(w, x[smaller(t, pass.tokens - 1)], Gemv::exact_sum(sums[s][t][p], live.sums[t]),
                                  totals + at + t * kStripPanels);
        }
      }
  }
};

}  // namespace
}  // namespace ix
