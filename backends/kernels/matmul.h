// Matrix products, a strip of rows at a time: the layouts in memory, and the loop around the tiles.
#pragma once

#include "backends/kernels/elementwise.h"
#include "backends/kernels/format_table.h"
#include "core/kernel_table.h"

namespace ix {
namespace {

// Packed, a matrix is [panel of the strip][strip][block], so that a run of strips is four long streams.
struct Layout {
  const FormatKernels& format;
  int blocks;
  size_t panel_bytes, row_bytes, stream_bytes;

  explicit Layout(const Matrix& matrix)
      : format(*find_format(matrix.type)),
        blocks(count_of(matrix.columns, format.block)),
        panel_bytes(size_t(format.block_bytes) * kLanes),
        row_bytes(size_t(matrix.columns) * format.block_bytes / format.block),
        // The odd number of cache lines keeps the streams out of each other's cache sets.
        stream_bytes(round_up(panel_bytes * blocks * count_of(matrix.rows, kStripRows), 64) / 64 * 64 + 17 * 64) {}

  [[nodiscard]] size_t at(int strip, int block) const { return (size_t(strip) * blocks + block) * panel_bytes; }
};

// Rows past the matrix's end repeat its last; their outputs are dropped.
inline void pack_chunk(const Matrix& matrix, const Layout& layout, int strip, int first, int blocks, uint8_t* out,
                       size_t panel_stride) {
  const size_t block_bytes = layout.format.block_bytes;
  const int whole = smaller(blocks, int(layout.row_bytes / block_bytes) - first);
  for (int p = 0; p < kStripPanels; ++p, out += panel_stride) {
    const uint8_t* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane)
      rows[lane] = matrix.data + smaller(strip * kStripRows + p * kLanes + lane, matrix.rows - 1) * layout.row_bytes;
    layout.format.pack(rows, first * block_bytes, whole, out);
    if (whole == blocks) continue;
    uint8_t padded[kLanes][format::F32::kBytes] = {};  // only float rows end inside a block
    const size_t rest = layout.row_bytes % block_bytes;
    for (int lane = 0; lane < kLanes; ++lane) {
      std::memcpy(padded[lane], rows[lane] + layout.row_bytes - rest, rest);
      rows[lane] = padded[lane];
    }
    layout.format.pack(rows, 0, 1, out + whole * layout.panel_bytes);
  }
}

inline size_t packed_bytes(const Matrix& matrix) { return kStripPanels * Layout(matrix).stream_bytes; }

inline void pack(const Matrix& matrix, int strip, uint8_t* packed) {
  const Layout layout(matrix);
  pack_chunk(matrix, layout, strip, 0, layout.blocks, packed + layout.at(strip, 0), layout.stream_bytes);
}

inline void read_row(const Matrix& matrix, int row, uint8_t* out) {
  const Layout layout(matrix);
  if (!matrix.packed) return void(std::memcpy(out, matrix.data + row * layout.row_bytes, layout.row_bytes));
  const uint8_t* panel = matrix.data + row % kStripRows / kLanes * layout.stream_bytes + layout.at(row / kStripRows, 0);
  for (size_t at = 0; at < layout.row_bytes; at += layout.format.block_bytes, panel += layout.panel_bytes) {
    uint8_t block[256];
    read_block(panel, layout.format.block_bytes, layout.format.spare, row % kLanes, block);
    std::memcpy(out + at, block, smaller<size_t>(layout.format.block_bytes, layout.row_bytes - at));
  }
}

// Tokens go in tiles of nearly equal size, the larger ones first: 8 tokens are 4 + 4, not 6 + 2.
struct TokenTiles {
  int count, narrow, wide_tiles;

  explicit TokenTiles(int tokens)
      : count(count_of(tokens, kTileTokens)), narrow(tokens / count), wide_tiles(tokens % count) {}
  [[nodiscard]] int width(int tile) const { return tile < wide_tiles ? narrow + 1 : narrow; }
  [[nodiscard]] int first(int tile) const { return tile * narrow + smaller(tile, wide_tiles); }
  [[nodiscard]] int tile_of(int token) const { return larger(token / (narrow + 1), (token - wide_tiles) / narrow); }
};

inline bool same_input(TensorType a, TensorType b) { return find_format(a)->quantize == find_format(b)->quantize; }

inline size_t input_bytes(const Matrix& matrix, int tokens) {
  const Layout layout(matrix);
  return round_up(size_t(tokens) * layout.blocks * layout.format.activation_bytes, 64);
}

// An input is [chunk][tile][block][token], the order in which a strip reads it.
inline void prepare_input(const Matrix& matrix, const float* values, int token, int tokens, uint8_t* input) {
  const Layout layout(matrix);
  const FormatKernels& format = layout.format;
  const TokenTiles tiles(tokens);
  const int tile = tiles.tile_of(token), first_token = tiles.first(tile), width = tiles.width(tile);
  for (int first = 0; first < layout.blocks; first += format.chunk_blocks) {
    const int blocks = smaller(format.chunk_blocks, layout.blocks - first);
    size_t index = size_t(first) * tokens + first_token * blocks + (token - first_token);
    for (int column = first * format.block; column < (first + blocks) * format.block;
         column += format.block, index += width)
      format.quantize(values + column, smaller(format.block, matrix.columns - column),
                      input + index * format.activation_bytes);
  }
}

// totals is [token][kStripPanels].
inline void multiply_strip(const Operand& operand, int strip, int tokens, Floats* totals, uint8_t* scratch) {
  const Matrix& matrix = *operand.matrix;
  const uint8_t* input = operand.input;
  const Layout layout(matrix);
  const FormatKernels& format = layout.format;
  const TokenTiles tiles(tokens);
  std::memset(totals, 0, sizeof(float) * kStripRows * tokens);
  const int stride = tokens == 1 && matrix.packed ? layout.blocks : format.chunk_blocks;
  // The unit of work is a panel's column swept by a tile; unpacking it is half of one.
  // Each chunk fetches as much as it reads.
  const int work = format.block * kStripPanels * (2 * tiles.count + 1) / 2;
  const int pace = matrix.packed ? int(layout.panel_bytes << 16 >> 6) / work : 0;
  for (int first = 0; first < layout.blocks; first += stride) {
    Chunk chunk{matrix.data + layout.at(strip, first), layout.stream_bytes, smaller(stride, layout.blocks - first)};
    PacedLookahead next{chunk.bytes + chunk.blocks * layout.panel_bytes + kPrefetchBytes, chunk.panel_stride, pace};
    if (!matrix.packed) {
      chunk = {scratch + kUnpackedBytes, kUnpackedBytes / kStripPanels, chunk.blocks};
      pack_chunk(matrix, layout, strip, first, chunk.blocks, scratch + kUnpackedBytes, chunk.panel_stride);
    }
    const size_t token_bytes = size_t(chunk.blocks) * format.activation_bytes;
    if (tokens == 1) {
      format.multiply_one(chunk, input, totals);
    } else {
      format.unpack(chunk, scratch, next);
      for (int tile = 0; tile < tiles.count; ++tile) {
        const int token = tiles.first(tile);
        format.sweeps[tiles.width(tile) - 2](scratch, chunk.blocks, input + token * token_bytes,
                                             totals + token * kStripPanels, next);
      }
    }
    input += tokens * token_bytes;
  }
  for (int i = 0; operand.scale != 1 && i < tokens * kStripPanels; ++i) totals[i] *= operand.scale;
  if (operand.bias == nullptr) return;
  for_each_vector(smaller(kStripRows, matrix.rows - strip * kStripRows), [&](int at, auto part) {
    const Floats bias = part.read(operand.bias + strip * kStripRows + at);
    for (int t = 0; t < tokens; ++t) totals[t * kStripPanels + at / kLanes] += bias;
  });
}

inline size_t multiply_scratch_bytes(int tokens) { return 2 * (kUnpackedBytes + sizeof(float) * kStripRows * tokens); }

inline void multiply(const Product& product, int strip, uint8_t* scratch) {
  auto* totals = reinterpret_cast<Floats*>(scratch + 2 * kUnpackedBytes);
  const int vectors = product.tokens * kStripPanels;
  const int first_row = strip * kStripRows, rows = smaller(kStripRows, product.main.matrix->rows - first_row);
  multiply_strip(product.main, strip, product.tokens, totals, scratch);
  if (product.gate.matrix != nullptr) {
    Floats* gates = totals + vectors;
    multiply_strip(product.gate, strip, product.tokens, gates, scratch);
    for (int i = 0; i < vectors; ++i) totals[i] = gated(totals[i], gates[i], product.gating);
  }
  for (int t = 0; t < product.tokens; ++t, totals += kStripPanels) {
    float* out = product.out + t * product.out_stride + first_row;
    for_each_vector(rows, [&](int at, auto part) {
      const Floats total = totals[at / kLanes];
      part.write(out + at, product.accumulate ? part.read(out + at) + total : total);
    });
  }
}

}  // namespace
}  // namespace ix
