// LoRA: the two thin products that an adapter adds to a matrix's. Each token is computed alone and in one order, so a
// batch may mix adapters.
#pragma once

#include "backends/kernels/elementwise.h"
#include "backends/kernels/format_table.h"
#include "core/kernel_table.h"

namespace ix {
namespace {

static_assert(kStripRows <= LoraTerm::kPadding);

inline void lora_reduce(const LoraTerm& term, const float* in, int columns, int first, int end, float scale,
                        float* out) {
  constexpr int kRanks = 4;  // independent sums, which hide the latency of a multiply-add
  for (int rank = first; rank < end; rank += kRanks) {
    const uint16_t* rows[kRanks];
    Floats sums[kRanks] = {};
    UNROLLED (int i = 0; i < kRanks; ++i) rows[i] = term.a + smaller(rank + i, end - 1) * term.a_stride;
    for_each_vector(columns, [&](int at, auto part) {
      const Floats values = part.read(in + at);
      UNROLLED (int i = 0; i < kRanks; ++i) sums[i] = multiply_add(load_halves(rows[i] + at), values, sums[i]);
    });
    for (int i = 0; i < smaller(kRanks, end - rank); ++i) out[rank + i] = scale * reduce_sum(sums[i]);
  }
}

// A strip needs one piece of each row of B, which no hardware prefetcher foresees. They arrive while it is multiplied.
// It must be inlined, since GCC deletes a call of a function that only prefetches.
INLINE void prefetch_lora(const LoraOperand& lora, int strip) {
  constexpr int kLineHalves = 32;
  const float* reduced = lora.reduced;
  for (const LoraTerm* term = lora.terms; term != lora.terms + lora.count; reduced += term->rank, ++term) {
    if (reduced[0] == 0) continue;  // the first token stands for all
    for (int rank = 0; rank < term->rank; ++rank)
      for (int at = 0; at <= kStripRows; at += kLineHalves)  // a piece need not start a cache line
        __builtin_prefetch(term->b + rank * term->b_stride + strip * kStripRows + at);
  }
}

// totals[token] += B * reduced[token], for one strip. A token without adapters keeps its totals to the bit.
inline void add_lora(const LoraOperand& lora, int strip, int tokens, Floats* totals) {
  for (int token = 0; token < tokens; ++token, totals += kStripPanels) {
    Floats sums[kStripPanels];
    UNROLLED (int p = 0; p < kStripPanels; ++p) sums[p] = totals[p];
    const float* reduced = lora.reduced + token * lora.stride;
    for (const LoraTerm* term = lora.terms; term != lora.terms + lora.count; reduced += term->rank, ++term) {
      const uint16_t* row = term->b + strip * kStripRows;
      for (int rank = 0; rank < term->rank; ++rank, row += term->b_stride) {
        if (reduced[rank] == 0) continue;
        const Floats weight = splat(reduced[rank]);
        UNROLLED (int p = 0; p < kStripPanels; ++p)
          sums[p] = multiply_add(load_halves(row + p * kLanes), weight, sums[p]);
      }
    }
    UNROLLED (int p = 0; p < kStripPanels; ++p) totals[p] = sums[p];
  }
}

}  // namespace
}  // namespace ix
