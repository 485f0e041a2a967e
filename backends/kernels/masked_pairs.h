// Decode and small batches with activation sparsity, for x86 without VNNI. There masked_gemv.h and
// masked_small_batch.h run out of instructions and of L1.
//
// That ISA's multiplication adds up two products, not four. So this kernel interleaves the inputs only in pairs, and
// keeps one 16-bit sum for each row and token: half the shuffles, and half the sums.
#pragma once

#include "backends/kernels/masked_gemv.h"

namespace ix {
namespace {

#ifdef IX_PAIR_DOT
// Sums wrap, and are taken about the middle code. A chain is as many quads of inputs as then surely fit in 16 bits.
constexpr int middle_code(Codes codes) { return (codes.max_code + 1) / 2; }
constexpr int pair_chain(Codes codes) { return INT16_MAX / (4 * middle_code(codes) * 127); }

// Each chain is scaled apart. Under a float scale, several would round differently from the dense tile's one.
constexpr bool suits_pairs(Codes codes) { return pair_chain(codes) >= (codes.integer_scales ? 2 : codes.group / 4); }

template <class Format, int Tokens>
struct MaskedPairs {
  using Gemv = MaskedGemv<Format>;
  static constexpr Arithmetic kA = Gemv::kA;
  static constexpr Planes kPlanes = Gemv::kPlanes;

  // As MaskedGemv's.
  static void add_block(const InputBlock& block, const uint8_t* input, MaskedPass& pass) {
    Group group{.x = reinterpret_cast<const Activations<kA>*>(input),
                .tails = block.tail(kA, pass.first_strip * kStripPanels)};
    _Pragma("GCC unroll 1") for (int g = 0; g < kA.groups; ++g, ++pass.groups) {
      const int listed = pass.groups->count + pass.scale_runs + (g + 1 == kA.groups ? pass.tail_runs : 0);
      group.scales = block.scales(g, pass.first_strip);
      add_group(group, quad_of(pass.groups[1], pass.runs + listed, 0), pass);
      pass.runs += listed;
    }
    pass.ahead.runs = pass.ahead.end;  // this kernel prefetches for itself
    if constexpr (kA.integer_scales) Gemv::template finish_block<Tokens>(block, group.x, pass);
  }

 private:
  static constexpr int kChain = pair_chain(Format::kCodes), kMiddle = middle_code(Format::kCodes);
  // The strips of one turn of the inner loop, and their bytes in a run.
  static constexpr int kStrips = larger(4, kPlanes.period), kStepBytes = kPlanes.high_at(kStrips);
  // The prefetch distances. Near its runs' end, a quad prefetches the next quad's.
  static constexpr int kLeadStrips = 768 / kStepBytes * kStrips, kScalesLeadBytes = 1024;

  struct Group {
    const Activations<kA>* x;
    const uint8_t *tails, *scales = nullptr;
    int chain_sums[Tokens] = {};  // of the inputs
  };

  struct InputQuad {
    const uint8_t* runs[4];
    int8_t values[Tokens][4];  // zero where the group has run out of inputs
  };

  // Each of the four goes through its own quarter of the live inputs. Neighbouring runs then follow one another in one
  // memory stream, which the hardware's prefetcher needs.
  INLINE static InputQuad quad_of(const LiveGroup& live, const uint8_t* const* runs, int index) {
    InputQuad quad;
    UNROLLED (int i = 0; i < 4; ++i) {
      const int input = i * ceil_div(live.count, 4) + index;
      quad.runs[i] = runs[input < live.count ? input : index];
      UNROLLED (int t = 0; t < Tokens; ++t) quad.values[t][i] = live.values[t][input];
    }
    return quad;
  }

  INLINE static void add_group(Group& group, const InputQuad& next_groups, const MaskedPass& pass) {
    const int quads = ceil_div(pass.groups->count, 4);
    InputQuad quad = quad_of(*pass.groups, pass.runs, 0);
    for (int i = 0; i < quads; ++i) {
      const bool starts_chain = i % kChain == 0, ends_chain = i % kChain == kChain - 1 || i + 1 == quads;
      UNROLLED (int t = 0; t < Tokens; ++t) {
        const int8_t* values = quad.values[t];
        group.chain_sums[t] = (starts_chain ? 0 : group.chain_sums[t]) + values[0] + values[1] + values[2] + values[3];
      }
      const InputQuad next = i + 1 < quads ? quad_of(*pass.groups, pass.runs, i + 1) : next_groups;
      if (starts_chain) {
        (ends_chain ? add_quad<true, true> : add_quad<true, false>)(quad, next, group, pass);
      } else {
        (ends_chain ? add_quad<false, true> : add_quad<false, false>)(quad, next, group, pass);
      }
      quad = next;
    }
  }

  // Four inputs, over all the strips. The sums are [strip][half of its rows][token].
  template <bool StartsChain, bool EndsChain>
  ONE_COPY static void add_quad(const InputQuad& quad, const InputQuad& next, const Group& callers_group,
                                const MaskedPass& callers) {
    // Copies can stay in registers.
    const Group group = callers_group;
    const MaskedPass pass = callers;
    const uint8_t *runs[4], *ahead[4];
    UNROLLED (int i = 0; i < 4; ++i) {
      runs[i] = quad.runs[i];
      ahead[i] = runs[i] + kPlanes.high_at(kLeadStrips);
    }
    Words values[Tokens][2];
    UNROLLED (int i = 0; i < 2 * Tokens; ++i)
      values[i / 2][i % 2] = broadcast_short(load<int16_t>(quad.values[i / 2] + i % 2 * 2));
    const int turn_to_next = larger(0, int(round_up(pass.strips, kStrips)) - kLeadStrips);
    Ints* __restrict sums = pass.sums;
    size_t at = 0;
    for (int strip = 0; strip < pass.strips; strip += kStrips, at += kStepBytes) {
      if (strip == turn_to_next) [[unlikely]] {
        UNROLLED (int i = 0; i < 4; ++i) ahead[i] = next.runs[i] - at;
      }
      UNROLLED (int i = 0; i < 4; ++i) prefetch(ahead[i] + at, 0, kStepBytes);
      Words low[4], high[4] = {};
      UNROLLED (int s = 0; s < kStrips; ++s) {
        if (kPlanes.high > 0 && s % kPlanes.period == 0) read_pairs(runs, at + kPlanes.high_at(s), high);
        if (s % (8 / kPlanes.low) == 0) read_pairs(runs, at + kPlanes.low_at(s), low);
        if (EndsChain && strip + s >= pass.strips) break;
        if constexpr (EndsChain) prefetch_scales(group, strip + s);
        UNROLLED (int half = 0; half < 2; ++half) {
          const Words first = Gemv::Stored::codes(low[half], high[half], s);
          const Words second = Gemv::Stored::codes(low[2 + half], high[2 + half], s);
          UNROLLED (int t = 0; t < Tokens; ++t, ++sums) {
            Ints sum = StartsChain ? Ints{} : *sums;
            if constexpr (EndsChain) sum = add_shorts(sum, broadcast_short(-kMiddle * group.chain_sums[t]));
            sum = dot_pairs(sum, first, values[t][0]);
            sum = dot_pairs(sum, second, values[t][1]);
            if constexpr (EndsChain) {
              scale_half(group, sum, strip + s, half, t, pass);
            } else {
              *sums = sum;
            }
          }
        }
      }
    }
  }

  INLINE static void read_pairs(const uint8_t* const* runs, size_t at, Words (&pairs)[4]) {
    UNROLLED (int i = 0; i < 4; ++i) pairs[i] = load<Words>(runs[i] + at);
    interleave_pair(pairs[0], pairs[1]);
    interleave_pair(pairs[2], pairs[3]);
  }

  INLINE static void prefetch_scales(const Group& group, int strip) {
    constexpr size_t kStripBytes = kA.integer_scales ? sizeof(Words) : kStripPanels * InputBlock::tail_bytes(kA);
    prefetch((kA.integer_scales ? group.scales : group.tails) + strip * kStripBytes + kScalesLeadBytes, 0, kStripBytes);
  }

  // Adds a chain's sums to the block's or to the totals, for two panels.
  INLINE static void scale_half(const Group& group, Ints sums, int strip, int half, int token, const MaskedPass& pass) {
    // A narrow sum is its two halves together, so the other half moves the sum from the middle to the zero point.
    const Words to_zero_point = broadcast_short((kMiddle - Format::kCodes.zero_point) * group.chain_sums[token]);
    UNROLLED (int p = 2 * half; p < 2 * half + 2; ++p) {
      const Ints sum = interleave_shorts(sums, to_zero_point, p % 2);
      const int at = (strip * Tokens + token) * kStripPanels + p;
      if constexpr (kA.integer_scales) {
        const GroupScale scale = group_scale(load<Words>(group.scales + strip * sizeof(Words)), p);
        pass.block_sums[at] = add_scaled(pass.block_sums[at], sum, scale);
      } else {
        const Tail<kA> tail{group.tails + (strip * kStripPanels + p) * InputBlock::tail_bytes(kA)};
        Gemv::add_small_block(tail, group.x[smaller(token, pass.tokens - 1)], widen(sum), pass.totals + at);
      }
    }
  }
};
#else
constexpr bool suits_pairs(Codes /*codes*/) { return false; }

template <class Format, int Tokens>
struct MaskedPairs;
#endif

}  // namespace
}  // namespace ix
