// Decode with activation sparsity: a GEMV that reads only the runs of the live inputs, those that are not zero.
//
// It takes four live inputs at a time from end to end, as four memory streams, and keeps the sums in L1.
#pragma once

#include "backends/kernels/by_input.h"
#include "backends/kernels/small_batch.h"

namespace ix {
namespace {

// The inputs of a group that are live for any token. `count` is at least 1: an empty group keeps one zero input.
struct LiveGroup {
  int count;
  int sums[kSmallBatchTokens];
  int8_t values[kSmallBatchTokens][32 + 16];  // zeros fill the last quad, and a dot instruction may load 16 bytes
};

// The state of a sparse kernel as it goes through a slice's blocks, for some strips of a band.
struct MaskedPass {
  int first_strip, strips, tokens;
  // What it reads, in order: for each group, the runs of its live inputs and `scale_runs` pieces of its scales, and for
  // each block, `tail_runs` pieces of its tails.
  const uint8_t* const* runs;
  int scale_runs, tail_runs;
  const LiveGroup* groups;
  RunPrefetcher ahead;  // a unit of its work is one panel of one run
  // All three are [strip][token][panel], with room for whole periods of strips, and for the tokens of the kernel's
  // tile. The last two start at zero. With several tokens, `sums` has only the half of that which masked_pairs.h uses.
  Ints* sums;
  BlockSum* block_sums;
  Floats* totals;
};

template <class Format>
struct MaskedGemv {
  using Stored = ByInputFormat<Format>;
  static constexpr Arithmetic kA = Stored::kA;
  static constexpr Planes kPlanes = Stored::kPlanes;

  // Adds a block's product to the totals, and moves the pass on to the next block. A group's sum is an exact integer
  // whichever inputs are skipped, and the float operations are the dense tile's.
  static void add_block(const InputBlock& block, const uint8_t* input, MaskedPass& pass) {
    _Pragma("GCC unroll 1") for (int g = 0; g < kA.groups; ++g, ++pass.groups) {
      const LiveGroup& live = *pass.groups;
      add_quad<true>(live, 0, pass);
      for (int first = 4; first < live.count; first += 4) add_quad<false>(live, first, pass);
      if constexpr (kA.integer_scales) scale_group(block, g, pass);
      pass.runs += live.count + pass.scale_runs;
    }
    finish_block<1>(block, reinterpret_cast<const Activations<kA>*>(input), pass);
    pass.runs += pass.tail_runs;
  }

  INLINE static void read_quads(const uint8_t* const* runs, size_t at, Words (&quads)[4]) {
    UNROLLED (int i = 0; i < 4; ++i) quads[i] = load<Words>(runs[i] + at);
    interleave_bytes(quads);
  }

  INLINE static Ints dot(Ints sum, Words codes, const int8_t* values) {
    if constexpr (kStaysNarrow) {
      return dot_bytes(sum, codes, values, 0);
    } else if constexpr (kSafeQuads > 0) {
      return sum + widen(dot_bytes(Ints{}, codes, values, 0));
    } else {  // even two products could saturate, so the even and the odd codes go apart
      return sum + widen(dot_bytes(Ints{}, codes & 0x00ff00ff, values, 0)) +
             widen(dot_bytes(Ints{}, codes & 0xff00ff00, values, 0));
    }
  }

  // A group's sum, corrected for the codes' zero point.
  INLINE static Ints exact_sum(Ints sum, int sum_of_inputs) {
    return (kStaysNarrow ? widen(sum) : sum) - dot_zero_point(Format::kCodes) * sum_of_inputs;
  }

  // For a block of one group.
  INLINE static void add_small_block(const Tail<kA>& w, const Activations<kA>& x, Ints sum, Floats* total) {
    Tile<kA, 1, 1, const Tail<kA>> tile{&w, &x, total};
    tile.add(0, 0, to_floats(sum) * w.factor(0), x.scale);
    tile.finish();
  }

  // Applies the tails, and leaves the block sums at zero.
  template <int Tokens>
  INLINE static void finish_block(const InputBlock& block, const Activations<kA>* x, MaskedPass& callers) {
    MaskedPass pass = callers;  // whose members can stay in registers
    const int sum_of_inputs = pass.groups[-1].sums[0];
    Tail<kA> w{block.tail(kA, pass.first_strip * kStripPanels)};
    for (int strip = 0; strip < pass.strips; ++strip) {
      pass.ahead.advance(pass.tail_runs * kStripPanels);
      UNROLL_IF_NATIVE for (int p = 0; p < kStripPanels; ++p, w.bytes += InputBlock::tail_bytes(kA))
          _Pragma("GCC unroll 1") for (int t = 0; t < (Tokens == 1 ? 1 : pass.tokens); ++t) {
        const int at = (strip * Tokens + t) * kStripPanels + p;
        if constexpr (kA.integer_scales) {
          Tile<kA, 1, 1, const Tail<kA>> tile{&w, x + t, pass.totals + at};
          tile.block_sums[0][0] = pass.block_sums[at];
          pass.block_sums[at] = BlockSum{};
          tile.finish();
        } else {
          add_small_block(w, *x, exact_sum(pass.sums[at], sum_of_inputs), pass.totals + at);
        }
      }
    }
    callers.ahead = pass.ahead;
  }

 private:
  // full_scale() rules out 16-bit overflow only for inputs in their dense positions. Gathered ones have other
  // neighbours, so this many quads are safe in the worst case.
  static constexpr int kSafeQuads = kNarrowSums ? INT16_MAX / (Format::kCodes.max_code * 127 * 2) : kA.group;
  static constexpr bool kStaysNarrow = 4 * kSafeQuads >= kA.group;

  // The group's live inputs from `first` on, four of them, over all the strips.
  template <bool IsFirst>
  ONE_COPY static void add_quad(const LiveGroup& live, int first, MaskedPass& pass) {
    constexpr int kStripsInByte = 8 / kPlanes.low, kStrips = larger(4, kPlanes.period);
    const int inputs = smaller(4, live.count - first), strips = pass.strips;
    const uint8_t* runs[4];
    UNROLLED (int i = 0; i < 4; ++i) runs[i] = pass.runs[first + smaller(i, inputs - 1)];
    int8_t values[16];
    std::memcpy(values, live.values[0] + first, sizeof values);
    RunPrefetcher ahead = pass.ahead;
    Ints* __restrict sums = pass.sums;
    size_t at = 0;
    for (int strip = 0; strip < strips; strip += kStrips, at += kPlanes.high_at(kStrips)) {
      ahead.advance(inputs * kStripPanels * smaller(kStrips, strips - strip));
      Words low[4], high[4] = {};
      UNROLL_IF_NATIVE for (int s = 0; s < kStrips; ++s, sums += kStripPanels) {
        if (kPlanes.high > 0 && s % kPlanes.period == 0) read_quads(runs, at + kPlanes.high_at(s), high);
        if (s % kStripsInByte == 0) read_quads(runs, at + kPlanes.low_at(s), low);
        UNROLLED (int p = 0; p < kStripPanels; ++p)
          sums[p] = dot(IsFirst ? Ints{} : sums[p], Stored::codes(low[p], high[p], s), values);
      }
    }
    pass.ahead = ahead;
  }

  INLINE static void scale_group(const InputBlock& block, int group, MaskedPass& callers) {
    MaskedPass pass = callers;
    const uint8_t* scales = block.scales(group, pass.first_strip);
    const int sum_of_inputs = pass.groups->sums[0];
    for (int at = 0; at < pass.strips * kStripPanels; at += kStripPanels, scales += sizeof(Words)) {
      pass.ahead.advance(pass.scale_runs * kStripPanels);
      const auto strip_scales = load<Words>(scales);
      UNROLL_IF_NATIVE for (int p = 0; p < kStripPanels; ++p) {
        BlockSum& total = pass.block_sums[at + p];
        total = add_wide_scaled(total, exact_sum(pass.sums[at + p], sum_of_inputs), group_scale(strip_scales, p));
      }
    }
    callers.ahead = pass.ahead;
  }
};

}  // namespace
}  // namespace ix
