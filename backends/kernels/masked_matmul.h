// Matmul with activation sparsity, for a matrix that is stored by input (see by_input.h). Decode and small
// batches gather the live inputs. Prefill runs the dense tile, with the masked inputs at zero.
//
// Both add up each slice of inputs apart, and then the slices in order, so they give the same bits.
#pragma once

#include "backends/kernels/run_list.h"

namespace ix {
namespace {

// The vectors of an operand's partials, which are [slice][strip][token of the tile][panel], up to this slice and strip.
INLINE size_t partials_before(const Matrix& matrix, int tokens, int slice, int strip) {
  const size_t strips = round_up(ceil_div(matrix.rows, kStripRows), 2);
  return (slice * strips + strip) * tile_tokens(tokens) * kStripPanels;
}

inline size_t partial_floats(const Matrix& matrix, int tokens) {
  return kLanes * partials_before(matrix, tokens, ceil_div(matrix.columns, kSliceInputs), 0);
}

inline size_t by_input_scratch_bytes(int tokens, int strips) {
  return kUnpackedBytes + 3 * sizeof(float) * kStripRows * (strips * tokens + kInterleavedStrips * kSmallBatchTokens);
}

inline void multiply_slice(const MatmulOperand& operand, int tokens, int slice, int first_strip, int end_strip,
                           uint8_t* scratch) {
  for_each_band(*operand.matrix, first_strip, end_strip, [&](const Band& band, int first, int end) {
    const int slice_blocks = kSliceInputs / band.format.block, first_block = slice * slice_blocks;
    const int blocks = smaller(slice_blocks, band.blocks - first_block), panels = (end - first) * kStripPanels;
    const size_t vectors = round_up(end - first, 2) * tile_tokens(tokens) * kStripPanels;
    // A small batch is one tile, so its activations are [block][token].
    const size_t input_stride = size_t(tokens) * band.format.activation_bytes;
    const uint8_t* input = operand.input + first_block * input_stride;
    LiveGroup groups[kSliceInputs / 16 + 1];
    RunList list(band, first, end);
    for (int b = 0; b < blocks; ++b)
      list.add_live(first_block + b, input + b * input_stride, tokens, groups + b * band.kernels.arithmetic.groups);
    groups[blocks * band.kernels.arithmetic.groups] = {1, {}, {}};  // a kernel may look one group ahead
    MaskedPass pass{.first_strip = first,
                    .strips = end - first,
                    .tokens = tokens,
                    .runs = list.runs(),
                    .scale_runs = list.scale_runs(),
                    .tail_runs = list.tail_runs(),
                    .groups = groups,
                    .ahead = list.prefetcher(list.size() * panels),
                    .sums = reinterpret_cast<Ints*>(scratch) + vectors,
                    .block_sums = reinterpret_cast<BlockSum*>(scratch),
                    .totals = reinterpret_cast<Floats*>(operand.partials) +
                              partials_before(*operand.matrix, tokens, slice, band.first_strip + first)};
    // In runs. GEMV reads four at a time, and a small batch a whole group.
    const int lead = 6 + (tokens > 1 ? band.kernels.arithmetic.group : 0);
    pass.ahead.advance(lead * panels);
    std::memset(pass.totals, 0, vectors * sizeof(Floats));
    if (band.kernels.arithmetic.integer_scales) std::memset(pass.block_sums, 0, vectors * sizeof(BlockSum));
    for (int b = 0; b < blocks; ++b)
      band.kernels.add_block[tile_tokens(tokens) / 2](band.at(first_block + b), input + b * input_stride, pass);
  });
}

// Here and below, `totals` are [strip][token][panel].
inline void add_slices(const MatmulOperand& operand, int tokens, int first_strip, int end_strip, Floats* totals) {
  const int vectors = tokens * kStripPanels, stride = tile_tokens(tokens) * kStripPanels;
  for (int slice = 0; slice * kSliceInputs < operand.matrix->columns; ++slice) {
    const Floats* from = reinterpret_cast<const Floats*>(operand.partials) +
                         partials_before(*operand.matrix, tokens, slice, first_strip);
    for (Floats* to = totals; to < totals + (end_strip - first_strip) * vectors; to += vectors, from += stride)
      for (int i = 0; i < vectors; ++i) to[i] = slice == 0 ? from[i] : to[i] + from[i];
  }
}

// Lists the column range that comes after the one from block `first`. After the last comes the next strips' first.
inline RunList next_range(const Band& band, int first, int first_strip, int end_strip) {
  const int next = first + band.format.range_blocks;
  const bool wraps = next >= band.blocks;
  const int shift = wraps ? smaller(end_strip - first_strip, band.strips - end_strip) : 0;
  RunList list(band, first_strip + shift, end_strip + shift);
  for (int b = wraps ? 0 : next, end = b + band.format.range_blocks; kCanPrefetch && b < smaller(end, band.blocks); ++b)
    list.add_all(b);
  return list;
}

// All the strips go through a range of columns before the next, so that memory serves runs rather than single lines.
inline void gemm_by_input(const Band& band, const uint8_t* activations, int tokens, int first_strip, int end_strip,
                          Floats* totals, Floats* slice_totals, uint8_t* unpacked) {
  constexpr int kUnpackWork = 256 / 8, kTokenWork = 6;  // in the prefetcher's units, for a range of a strip
  const FormatKernels& format = band.format;
  const TokenTiles tiles(tokens);
  const int strips = end_strip - first_strip, slice_blocks = kSliceInputs / format.block;
  std::memset(totals, 0, sizeof(float) * kStripRows * strips * tokens);
  std::memset(slice_totals, 0, sizeof(float) * kStripRows * strips * tokens);
  for (int first = 0; first < band.blocks; first += format.range_blocks) {
    const int blocks = smaller(format.range_blocks, band.blocks - first), end = first + blocks;
    const uint8_t* input = activations + size_t(first) * tokens * format.activation_bytes;
    // The first slice goes straight to the totals. The others join them a tile at a time, while that is in L1.
    Floats* into = first < slice_blocks ? totals : slice_totals;
    const bool ends_slice = into != totals && (end % slice_blocks == 0 || end == band.blocks);
    RunList next = next_range(band, first, first_strip, end_strip);
    RunPrefetcher ahead = next.prefetcher(strips * (kUnpackWork + kTokenWork * tokens));
    for (int strip = 0; strip < strips; ++strip) {
      for (int b = 0; b < blocks; ++b)
        band.kernels.unpack(band.at(first + b), first_strip + strip, unpacked + b * band.kernels.unpacked_bytes, ahead);
      for (int tile = 0; tile < tiles.count; ++tile) {
        const int token = tiles.first(tile), width = tiles.width(tile), at = (strip * tokens + token) * kStripPanels;
        PacedPrefetcher none{};
        ahead.advance(kTokenWork * width);
        gemm_tile(format, blocks, width, input + size_t(token) * blocks * format.activation_bytes, into + at, unpacked,
                  none);
        for (int i = at; ends_slice && i < at + width * kStripPanels; ++i) {
          totals[i] += slice_totals[i];
          slice_totals[i] = Floats{};
        }
      }
    }
  }
}

inline void matmul_by_input(const MatmulTask& task, int first_strip, int end_strip, uint8_t* scratch) {
  const int strip_vectors = task.tokens * kStripPanels, vectors = (end_strip - first_strip) * strip_vectors;
  Floats *totals = reinterpret_cast<Floats*>(scratch + kUnpackedBytes), *gates = totals + vectors;
  const auto multiply = [&](const MatmulOperand& operand, Floats* into) {
    if (operand.partials != nullptr) return add_slices(operand, task.tokens, first_strip, end_strip, into);
    for_each_band(*operand.matrix, first_strip, end_strip, [&](const Band& band, int first, int end) {
      Floats* own = into + (band.first_strip + first - first_strip) * strip_vectors;
      gemm_by_input(band, operand.input, task.tokens, first, end, own, gates + vectors, scratch);
    });
  };
  multiply(task.main, totals);
  if (task.gate.matrix != nullptr) multiply(task.gate, gates);
  for (int strip = first_strip, at = 0; strip < end_strip; ++strip, at += strip_vectors)
    finish_strip(task, strip, totals + at, gates + at);
}

}  // namespace
}  // namespace ix
