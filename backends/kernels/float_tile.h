// GEMV and GEMM for float weights. Each output is one chain of multiply-adds over the columns in order.
#pragma once

#include "backends/kernels/formats/floats.h"
#include "backends/kernels/tile.h"

namespace ix {
namespace {

template <class Format>
struct FloatKernels {
  static constexpr int kPanelBytes = Format::kBytes * kLanes;
  static constexpr bool kIsCommon = Format::kType != TensorType::F8_E4M3;

  static void gemv_panel(const uint8_t* panel, int blocks, const uint8_t* input, Floats* total) {
    const auto* x = reinterpret_cast<const float*>(input);
    Floats sum = *total;
    for (int b = 0; b < blocks; ++b, x += format::kFloatTerms) {
      Format w;
      w.open(panel + b * kPanelBytes);
      UNROLLED_IF_COMMON (int i = 0; i < format::kFloatTerms; ++i) sum = Format::Terms::add(sum, w.value(i), x[i]);
    }
    *total = sum;
  }

  // GEMV, or the same for a small batch. `input` is [block][token].
  template <int Tokens>
  static void multiply_direct(const ColumnRange& range, const uint8_t* input, Floats* totals) {
    constexpr int kPanels = (Tokens + 2) * kStripPanels <= kRegisters ? kStripPanels : kTilePanels;
    _Pragma("GCC unroll 1") for (int first = 0; first < kStripPanels; first += kPanels) {
      const auto* x = reinterpret_cast<const float*>(input);
      Floats sums[Tokens * kPanels];
      UNROLLED (int i = 0; i < Tokens * kPanels; ++i)
        sums[i] = totals[i / kPanels * kStripPanels + first + i % kPanels];
      for (int b = 0; b < range.blocks; ++b, x += Tokens * format::kFloatTerms)
        UNROLLED_IF_COMMON (int i = 0; i < format::kFloatTerms; ++i)
          UNROLLED (int p = 0; p < kPanels; ++p) {
            Format w;
            w.open(range.bytes + (first + p) * range.panel_stride + b * kPanelBytes);
            prefetch(w.bytes + kPrefetchBytes, i * kPanelBytes / format::kFloatTerms,
                     (i + 1) * kPanelBytes / format::kFloatTerms);
            const Floats value = w.value(i);
            UNROLLED (int t = 0; t < Tokens; ++t)
              sums[t * kPanels + p] = Format::Terms::add(sums[t * kPanels + p], value, x[t * format::kFloatTerms + i]);
          }
      UNROLLED (int i = 0; i < Tokens * kPanels; ++i)
        totals[i / kPanels * kStripPanels + first + i % kPanels] = sums[i];
    }
  }

  static void unpack(const ColumnRange& range, uint8_t* __restrict scratch, PacedPrefetcher& next) {
    PacedPrefetcher ahead = next;
    auto* out = reinterpret_cast<Floats*>(scratch);
    for (int b = 0; b < range.blocks; ++b)
      for (int p = 0; p < kStripPanels; ++p) {
        Format w;
        w.open(range.bytes + p * range.panel_stride + b * kPanelBytes);
        UNROLLED (int i = 0; i < format::kFloatTerms; ++i) *out++ = w.value(i);
        ahead.advance(Format::Terms::kValues / 2);
      }
    next = ahead;
  }
};

template <class Terms, int Tokens>
void gemm_floats(const uint8_t* unpacked, int blocks, const uint8_t* input, int input_tokens, Floats* totals,
                 PacedPrefetcher& next) {
  using format::kFloatTerms;
  PacedPrefetcher ahead = next;
  for (int first = 0; first < kStripPanels; first += kTilePanels) {
    const auto* w = reinterpret_cast<const Floats*>(unpacked) + first * kFloatTerms;
    const auto* x = reinterpret_cast<const float*>(input);
    Floats sums[Tokens][kTilePanels];
    UNROLLED (int t = 0; t < Tokens; ++t)
      UNROLLED (int p = 0; p < kTilePanels; ++p) sums[t][p] = totals[t * kStripPanels + first + p];
    for (int b = 0; b < blocks; ++b, w += kStripPanels * kFloatTerms, x += input_tokens * kFloatTerms)
      _Pragma("GCC unroll 1") for (int part = 0; part < kFloatTerms; part += 4) {
        ahead.advance(4 * Terms::kValues / kFloatTerms * kTilePanels);
        UNROLLED (int i = 0; i < 4; ++i)
          UNROLLED (int t = 0; t < Tokens; ++t)
            UNROLLED (int p = 0; p < kTilePanels; ++p)
              sums[t][p] = Terms::add(sums[t][p], w[p * kFloatTerms + part + i], x[t * kFloatTerms + part + i]);
      }
    UNROLLED (int t = 0; t < Tokens; ++t)
      UNROLLED (int p = 0; p < kTilePanels; ++p) totals[t * kStripPanels + first + p] = sums[t][p];
  }
  next = ahead;
}

}  // namespace
}  // namespace ix
