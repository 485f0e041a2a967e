// Matrix multiplication, a strip of rows at a time: GEMV for decode, its like for a small batch, and GEMM for prefill.
// This file has the repacked layout of weights, the layout of quantized activations, and the loops around the
// microkernels of tile.h.
#pragma once

#include "backends/kernels/elementwise.h"
#include "backends/kernels/format_table.h"
#include "backends/kernels/lora.h"
#include "core/kernel_table.h"

namespace ix {
namespace {

struct BlockRange {
  int first, end;
};

// A repacked matrix is [panel of the strip][strip][block], so that consecutive strips are four sequential streams.
struct Layout {
  const FormatKernels& format;
  int blocks;
  size_t panel_bytes, row_bytes, stream_bytes;

  explicit Layout(const Matrix& matrix)
      : format(*find_format(matrix.type)),
        blocks(ceil_div(matrix.columns, format.block)),
        panel_bytes(size_t(format.block_bytes) * kLanes),
        row_bytes(size_t(matrix.columns) * format.block_bytes / format.block),
        // The odd number of cache lines keeps the streams out of each other's cache sets.
        stream_bytes(round_up(panel_bytes * blocks * ceil_div(matrix.rows, kStripRows), 64) + 17 * 64) {}

  [[nodiscard]] size_t at(int strip, int block) const { return (size_t(strip) * blocks + block) * panel_bytes; }
  // The first panel that holds a part of the row.
  [[nodiscard]] size_t panel_of(int row) const {
    return row % kStripRows / kLanes * stream_bytes + at(row / kStripRows, 0);
  }

  // Those of the task's slice of the columns, which is whole column ranges.
  [[nodiscard]] BlockRange blocks_of(const MatmulTask& task) const {
    const int ranges = ceil_div(blocks, format.range_blocks);
    const auto start = [&](int slice) { return smaller(blocks, ranges * slice / task.slices * format.range_blocks); };
    return {start(task.slice), start(task.slice + 1)};
  }

  [[nodiscard]] ColumnRange range(const Matrix& matrix, int strip, int first, int count) const {
    return {matrix.data + at(strip, first), stream_bytes, count};
  }

  // Prefetches are paced so that each column range fetches as many bytes as it reads. A unit of work is one column of a
  // panel swept by one tile of tokens; unpacking that column counts as half a unit.
  [[nodiscard]] int prefetch_pace(int token_tiles) const {
    const int work = format.block * kStripPanels * (2 * token_tiles + 1) / 2;
    return int(panel_bytes << PacedPrefetcher::kFractionBits >> kCacheLineBits) / work;
  }

  [[nodiscard]] PacedPrefetcher prefetcher_after(const ColumnRange& range, int pace) const {
    constexpr int kLead = kFetchesFar ? kPrefetchBytes : 0;
    return {range.bytes + range.blocks * panel_bytes + kLead, range.panel_stride, pace};
  }
};

// Pointers to a strip's rows in the file's layout. Rows past the end repeat the last, and their outputs are dropped.
struct StripRows {
  const uint8_t* each[2 * kStripRows];  // the next strip's follow, for prefetching

  StripRows(const Matrix& matrix, const Layout& layout, int strip) {
    for (int i = 0; i < 2 * kStripRows; ++i) {
      const int row = smaller(strip * kStripRows + i, matrix.rows - 1);
      each[i] = matrix.data + (matrix.row_indices != nullptr ? matrix.row_indices[row] : row) * layout.row_bytes;
    }
  }
};

inline void pack_panel(const uint8_t* const* rows, const Layout& layout, int first, int blocks, uint8_t* out) {
  const size_t block_bytes = layout.format.block_bytes;
  const int whole = smaller(blocks, int(layout.row_bytes / block_bytes) - first);
  layout.format.pack(rows, first * block_bytes, whole, out);
  if (whole == blocks) return;
  uint8_t padded[kLanes][format::F32::kBytes] = {};  // only float rows end inside a block
  const uint8_t* ends[kLanes];
  const size_t rest = layout.row_bytes % block_bytes;
  for (int lane = 0; lane < kLanes; ++lane) {
    std::memcpy(padded[lane], rows[lane] + layout.row_bytes - rest, rest);
    ends[lane] = padded[lane];
  }
  layout.format.pack(ends, 0, 1, out + whole * layout.panel_bytes);
}

inline void pack_range(const StripRows& rows, const Layout& layout, int first, int blocks, uint8_t* out,
                       size_t panel_stride) {
  for (int p = 0; p < kStripPanels; ++p)
    pack_panel(rows.each + p * kLanes, layout, first, blocks, out + p * panel_stride);
}

inline size_t packed_bytes(const Matrix& matrix) { return kStripPanels * Layout(matrix).stream_bytes; }

inline void pack(const Matrix& matrix, int strip, uint8_t* packed) {
  const Layout layout(matrix);
  pack_range(StripRows(matrix, layout, strip), layout, 0, layout.blocks, packed + layout.at(strip, 0),
             layout.stream_bytes);
}

inline void read_row(const Matrix& matrix, int row, uint8_t* out) {
  const Layout layout(matrix);
  if (!matrix.is_repacked) {
    std::memcpy(out, matrix.data + row * layout.row_bytes, layout.row_bytes);
    return;
  }
  const uint8_t* panel = matrix.data + layout.panel_of(row);
  for (size_t at = 0; at < layout.row_bytes; at += layout.format.block_bytes, panel += layout.panel_bytes) {
    uint8_t block[256];
    read_block(panel, layout.format.block_bytes, layout.format.spare, row % kLanes, block);
    std::memcpy(out + at, block, smaller<size_t>(layout.format.block_bytes, layout.row_bytes - at));
  }
}

inline void write_row(const Matrix& matrix, int row, const uint8_t* in, uint8_t* packed) {
  const Layout layout(matrix);
  uint8_t* panel = packed + layout.panel_of(row);
  for (size_t at = 0; at < layout.row_bytes; at += layout.format.block_bytes, panel += layout.panel_bytes) {
    uint8_t block[256] = {};
    std::memcpy(block, in + at, smaller<size_t>(layout.format.block_bytes, layout.row_bytes - at));
    write_block(block, layout.format.block_bytes, layout.format.spare, row % kLanes, panel);
  }
}

// Tokens go in tiles of nearly equal size, the larger ones first: 14 tokens are 5 + 5 + 4, not 6 + 6 + 2. A small batch
// is one tile.
struct TokenTiles {
  int count, narrow, wide_tiles;

  explicit TokenTiles(int tokens)
      : count(tokens <= kSmallBatchTokens ? 1 : ceil_div(tokens, kTileTokens)),
        narrow(tokens / count),
        wide_tiles(tokens % count) {}
  [[nodiscard]] int width(int tile) const { return tile < wide_tiles ? narrow + 1 : narrow; }
  [[nodiscard]] int first(int tile) const { return tile * narrow + smaller(tile, wide_tiles); }
  [[nodiscard]] int tile_of(int token) const { return larger(token / (narrow + 1), (token - wide_tiles) / narrow); }
};

inline bool same_input(TensorType a, TensorType b) { return find_format(a)->quantize == find_format(b)->quantize; }

inline size_t input_bytes(const Matrix& matrix, int tokens) {
  const Layout layout(matrix);
  return round_up(size_t(tokens) * layout.blocks * layout.format.activation_bytes, 64);
}

// Quantized activations are [column range][tile][block][token], the order in which a strip reads them. This calls
// visit(block, offset) for each of a token's.
template <class Visit>
INLINE void for_each_input_block(const Layout& layout, int token, int tokens, const Visit& visit) {
  const FormatKernels& format = layout.format;
  const TokenTiles tiles(tokens);
  const int tile = tiles.tile_of(token), first_token = tiles.first(tile), width = tiles.width(tile);
  for (int first = 0; first < layout.blocks; first += format.range_blocks) {
    const int blocks = smaller(format.range_blocks, layout.blocks - first);
    size_t index = size_t(first) * tokens + first_token * blocks + (token - first_token);
    for (int block = first; block < first + blocks; ++block, index += width)
      visit(block, index * format.activation_bytes);
  }
}

inline void prepare_input(const Matrix& matrix, const float* values, int token, int tokens, uint8_t* input) {
  const Layout layout(matrix);
  const FormatKernels& format = layout.format;
  for_each_input_block(layout, token, tokens, [&](int block, size_t at) {
    const int column = block * format.block;
    format.quantize(values + column, smaller(format.block, matrix.columns - column), input + at);
  });
}

// GEMM of an unpacked column range with one of TokenTiles' tiles. Here and below, the accumulators `totals` are
// [token][kStripPanels].
INLINE void gemm_tile(const FormatKernels& format, int blocks, int width, const uint8_t* input, Floats* totals,
                      const uint8_t* unpacked, PacedPrefetcher& next) {
  const int part = width > kTileTokens ? width / 2 : 0;  // a small batch may be more than a tile of GEMM takes
  if (part > 0) format.gemm[part - 2](unpacked, blocks, input, width, totals, next);
  format.gemm[width - part - 2](unpacked, blocks, input + part * format.activation_bytes, width,
                                totals + part * kStripPanels, next);
}

// Null if the tokens take GEMM.
INLINE DirectKernel direct_kernel(const FormatKernels& format, int tokens) {
  return tokens >= 1 && tokens <= kSmallBatchTokens ? format.direct[tokens - 1] : nullptr;
}

INLINE void multiply_range(const FormatKernels& format, const ColumnRange& range, int tokens, const uint8_t* input,
                           Floats* totals, uint8_t* scratch, PacedPrefetcher next) {
  if (const DirectKernel direct = direct_kernel(format, tokens)) return direct(range, input, totals);
  format.unpack(range, scratch, next);
  const TokenTiles tiles(tokens);
  for (int tile = 0; tile < tiles.count; ++tile) {
    const size_t token = tiles.first(tile);
    gemm_tile(format, range.blocks, tiles.width(tile), input + token * range.blocks * format.activation_bytes,
              totals + token * kStripPanels, scratch, next);
  }
}

// One strip of a repacked matrix. A direct kernel takes whole rows at once, and GEMM a range of columns at a time.
inline void multiply_packed(const MatmulTask& task, const MatmulOperand& operand, int strip, Floats* totals,
                            uint8_t* scratch) {
  const Layout layout(*operand.matrix);
  const FormatKernels& format = layout.format;
  const int tokens = task.tokens;
  const int stride = direct_kernel(format, tokens) != nullptr ? layout.blocks : format.range_blocks;
  const int pace = layout.prefetch_pace(ceil_div(tokens, kTileTokens));
  const BlockRange blocks = layout.blocks_of(task);
  for (int first = blocks.first; first < blocks.end; first += stride) {
    const ColumnRange range = layout.range(*operand.matrix, strip, first, smaller(stride, blocks.end - first));
    multiply_range(format, range, tokens, operand.input + size_t(first) * tokens * format.activation_bytes, totals,
                   scratch, layout.prefetcher_after(range, pace));
  }
}

// Prefetches bytes [first, end) of a panel's rows. Bytes past a row's end are taken from the rows that come next.
INLINE void prefetch_rows(const uint8_t* const* rows, const uint8_t* const* next, size_t row_bytes, size_t first,
                          size_t end) {
  for (size_t at = round_up(first, 64); at < end; at += 64) {
    const bool wraps = at >= round_up(row_bytes, 64);
    UNROLLED (int lane = 0; lane < kLanes; ++lane)
      __builtin_prefetch(wraps ? next[lane] + (at - round_up(row_bytes, 64)) : rows[lane] + at);
  }
}

// One strip of a matrix in the file's layout, as with --no-repack: each column range is packed on the fly. GEMV takes a
// panel at a time, since memory serves a few streams faster than many.
inline void multiply_file_rows(const MatmulTask& task, const MatmulOperand& operand, int strip, Floats* totals,
                               uint8_t* scratch) {
  const Layout layout(*operand.matrix);
  const FormatKernels& format = layout.format;
  const StripRows rows(*operand.matrix, layout, strip);
  const BlockRange blocks = layout.blocks_of(task);
  const int tokens = task.tokens;
  const int together = tokens == 1 ? 1 : kStripPanels;
  const size_t distance = tokens == 1 ? 384 : 192;  // of the prefetches, in bytes of each row
  for (int panel = 0; panel < kStripPanels; panel += together)
    for (int first = blocks.first; first < blocks.end; first += format.range_blocks) {
      uint8_t* panels = scratch + kUnpackedBytes;
      const ColumnRange range{panels, kUnpackedBytes / kStripPanels,
                              smaller(format.range_blocks, layout.blocks - first)};
      const size_t ahead = size_t(first) * format.block_bytes + distance;
      const size_t bytes = size_t(range.blocks) * format.block_bytes +
                           (first + range.blocks == layout.blocks ? -layout.row_bytes % 64 : 0);
      for (int p = 0; p < together; ++p) {
        const uint8_t* const* own = rows.each + (panel + p) * kLanes;
        prefetch_rows(own, own + together * kLanes, layout.row_bytes, ahead, ahead + bytes);
        pack_panel(own, layout, first, range.blocks, panels + p * range.panel_stride);
      }
      const uint8_t* x = operand.input + size_t(first) * tokens * format.activation_bytes;
      if (tokens == 1) {
        format.gemv_panel(panels, range.blocks, x, totals + panel);
      } else {
        multiply_range(format, range, tokens, x, totals, scratch, {});
      }
    }
}

INLINE void finish_operand(const MatmulOperand& operand, int strip, int tokens, Floats* totals) {
  if (kHasAdapters && operand.lora.count > 0) add_lora(operand.lora, strip, tokens, totals);
  for (int i = 0; operand.scale != 1 && i < tokens * kStripPanels; ++i) totals[i] *= operand.scale;
  if (operand.bias == nullptr) return;
  for_each_vector(smaller(kStripRows, operand.matrix->rows - strip * kStripRows), [&](int at, auto part) {
    const Floats bias = part.read(operand.bias + strip * kStripRows + at);
    for (int t = 0; t < tokens; ++t) totals[t * kStripPanels + at / kLanes] += bias;
  });
}

INLINE void begin_strip(const MatmulOperand& operand, int strip, int tokens, Floats* totals) {
  std::memset(totals, 0, sizeof(float) * kStripRows * tokens);
  if (kHasAdapters && operand.lora.count > 0) prefetch_lora(operand.lora, strip);
}

inline void multiply_strip(const MatmulTask& task, const MatmulOperand& operand, int strip, Floats* totals,
                           uint8_t* scratch) {
  begin_strip(operand, strip, task.tokens, totals);
  const auto multiply = operand.matrix->is_repacked ? multiply_packed : multiply_file_rows;
  multiply(task, operand, strip, totals, scratch);
}

// A strip is a short piece of each token's row, so the hardware cannot foresee the next one.
INLINE void prefetch_output(const MatmulTask& task, int strip, int token) {
  constexpr int kLineFloats = 16;
  const float* out = task.out + token * task.out_stride + strip * kStripRows;
  UNROLLED (int at = 0; at < kStripRows; at += kLineFloats) __builtin_prefetch(out + at, /*for writing*/ 1);
}

INLINE void write_output(const MatmulTask& task, int strip, int token, const Floats* totals) {
  const int first_row = strip * kStripRows;
  float* out = task.out + token * task.out_stride + first_row;
  for_each_vector(smaller(kStripRows, task.main.matrix->rows - first_row), [&](int at, auto part) {
    const Floats total = totals[at / kLanes];
    part.write(out + at, task.accumulate ? part.read(out + at) + total : total);
  });
}

// All that follows the products: LoRA terms, scales, biases, the activation function, and the output. A token is
// written as soon as it is done, so that the activation function hides the stores' cache misses.
inline void finish_strip(const MatmulTask& task, int strip, Floats* totals, Floats* gates) {
  constexpr int kTokensAhead = 16;
  const bool has_gate = task.gate.matrix != nullptr;
  for (int token = 0; token < smaller(kTokensAhead, task.tokens); ++token) prefetch_output(task, strip, token);
  finish_operand(task.main, strip, task.tokens, totals);
  if (has_gate) finish_operand(task.gate, strip, task.tokens, gates);
  for (int token = 0; token < task.tokens; ++token, totals += kStripPanels, gates += kStripPanels) {
    if (token + kTokensAhead < task.tokens) prefetch_output(task, strip, token + kTokensAhead);
    for (int p = 0; has_gate && p < kStripPanels; ++p) totals[p] = gated(totals[p], gates[p], task.gating);
    for (int p = 0; task.activate && p < kStripPanels; ++p) totals[p] = gated(splat(1.0f), totals[p], task.gating);
    write_output(task, strip, token, totals);
  }
}

inline size_t matmul_scratch_bytes(int tokens) { return 2 * (kUnpackedBytes + sizeof(float) * kStripRows * tokens); }

INLINE Floats* totals_in(uint8_t* scratch) { return reinterpret_cast<Floats*>(scratch + 2 * kUnpackedBytes); }

inline void matmul(const MatmulTask& task, int strip, uint8_t* scratch) {
  Floats *totals = totals_in(scratch), *gates = totals + task.tokens * kStripPanels;
  multiply_strip(task, task.main, strip, totals, scratch);
  if (task.gate.matrix != nullptr) multiply_strip(task, task.gate, strip, gates, scratch);
  finish_strip(task, strip, totals, gates);
}

inline Floats multiply_panel(const MatmulTask& task, const MatmulOperand& operand, int panel) {
  const Layout layout(*operand.matrix);
  const auto [first, end] = layout.blocks_of(task);
  const uint8_t* bytes = operand.matrix->data + layout.panel_of(panel * kLanes) + first * layout.panel_bytes;
  Floats totals[kStripPanels] = {};
  layout.format.gemv_panel(bytes, end - first, operand.input + first * layout.format.activation_bytes,
                           totals + panel % kStripPanels);
  finish_operand(operand, panel / kStripPanels, 1, totals);
  return totals[panel % kStripPanels];
}

inline void matmul_panel(const MatmulTask& task, int panel) {
  Floats total = multiply_panel(task, task.main, panel);
  if (task.gate.matrix != nullptr) total = gated(total, multiply_panel(task, task.gate, panel), task.gating);
  if (task.activate) total = gated(splat(1.0f), total, task.gating);
  float* out = task.out + panel * kLanes;
  for_each_vector(smaller(kLanes, task.main.matrix->rows - panel * kLanes),
                  [&](int /*at*/, auto part) { part.write(out, task.accumulate ? part.read(out) + total : total); });
}

}  // namespace
}  // namespace ix
