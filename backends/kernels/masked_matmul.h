// Matmul with activation sparsity, for a matrix that is stored by neuron (see neuron_panels.h). GEMV gathers the active
// neurons. GEMM runs the dense tile, with the masked activations at zero, and gives the same bits.
#pragma once

#include "backends/kernels/matmul.h"

namespace ix {
namespace {

struct NeuronLayout {
  const FormatKernels& format;
  const ByNeuron& kernels;
  const int strips, blocks;
  const size_t pitch, block_bytes;

  explicit NeuronLayout(const Matrix& matrix)
      : format(*find_format(matrix.type)),
        kernels(format.by_neuron),
        strips(ceil_div(matrix.rows, kStripRows)),
        blocks(matrix.columns / format.block),
        // The odd number of cache lines spreads a strip's neurons over the cache's sets.
        pitch(round_up(Planes{kernels.bits}.low_at(strips - 1) + sizeof(Words), 64) | 64),
        block_bytes(NeuronBlock::header_bytes(kernels.arithmetic, strips) + format.block * pitch) {}

  [[nodiscard]] NeuronBlock at(const uint8_t* data, int block) const {
    return {const_cast<uint8_t*>(data) + block * block_bytes, strips, pitch};
  }
};

inline size_t neuron_bytes(const Matrix& matrix) {
  if (find_format(matrix.type)->by_neuron.bits == 0) return 0;
  const NeuronLayout layout(matrix);
  return layout.blocks * layout.block_bytes + kInterleavedStrips * 64;  // a last period is read whole
}

inline void pack_neurons(const Matrix& matrix, int first_strip, int end_strip, uint8_t* packed) {
  const Layout source(matrix);
  const NeuronLayout layout(matrix);
  constexpr size_t kStride = kUnpackedBytes / kStripPanels;
  alignas(64) uint8_t panels[kUnpackedBytes];
  for (int first = 0; first < layout.blocks; first += source.format.range_blocks)
    for (int strip = first_strip; strip < end_strip; ++strip) {
      const int blocks = smaller(source.format.range_blocks, layout.blocks - first);
      pack_range(StripRows(matrix, source, strip), source, first, blocks, panels, kStride);
      for (int b = 0; b < blocks; ++b)
        layout.kernels.pack(panels + b * source.panel_bytes, kStride, layout.at(packed, first + b), strip);
    }
}

// Lists the active neurons of some blocks. The next block's first quads follow, with no group, only to be prefetched.
inline void gather_active(const NeuronLayout& layout, const uint8_t* input, int blocks, bool has_more,
                          ActiveQuad* quad) {
  const int size = layout.kernels.arithmetic.group, groups = layout.kernels.arithmetic.groups;
  for (int g = 0; g < blocks * groups + (has_more ? 1 : 0); ++g) {
    const uint8_t* values = input + g / groups * layout.format.activation_bytes + g % groups * size;
    const size_t start = g / groups * layout.block_bytes + g % groups * size * layout.pitch;
    uint8_t active[32 + 4];
    int count = 0;
    for (int i = 0; i < size; ++i) {  // without a branch, which would be unpredictable
      active[count] = i;
      count += values[i] != 0 ? 1 : 0;
    }
    for (int first = 0; first < count; first += 4, ++quad) {
      quad->group = g < blocks * groups ? g : -1;
      UNROLLED (int i = 0; i < 4; ++i) {
        const int neuron = active[smaller(first + i, count - 1)];
        quad->values[i] = first + i < count ? int8_t(values[neuron]) : 0;
        quad->offsets[i] = int32_t(start + neuron * layout.pitch);
      }
    }
  }
  *quad = {.values = {}, .offsets = {}, .group = -1};
}

inline size_t neuron_scratch_bytes(int tokens, int strips) {
  return matmul_scratch_bytes(tokens) + 3 * round_up(strips, kInterleavedStrips) * kStripPanels * sizeof(Floats);
}

inline void matmul_by_neuron(const MatmulTask& task, int slice, int first_strip, int end_strip, uint8_t* scratch) {
  const Matrix& matrix = *task.main.matrix;
  const NeuronLayout layout(matrix);
  const FormatKernels& format = layout.format;
  const int first = slice * format.range_blocks, blocks = smaller(format.range_blocks, layout.blocks - first);
  const int tokens = task.tokens, strips = end_strip - first_strip;
  const uint8_t* input = task.main.input + size_t(first) * tokens * format.activation_bytes;
  auto* totals = reinterpret_cast<Floats*>(scratch + 2 * kUnpackedBytes);
  MatmulOperand operand = task.main;
  if (slice > 0) operand.bias = nullptr;

  if (tokens == 1) {
    ActiveQuad quads[(kSliceNeurons + 32) / 4 + 1];
    gather_active(layout, input, blocks, first + blocks < layout.blocks, quads);
    std::memset(totals, 0, sizeof(float) * kStripRows * strips);
    const uint8_t* codes = layout.at(matrix.data, first).codes(layout.kernels.arithmetic);
    const ActiveQuad* next = quads;
    for (int b = 0; b < blocks; ++b)
      next =
          layout.kernels.gemv_active(layout.at(matrix.data, first + b), first_strip, strips, next, codes,
                                     b * layout.kernels.arithmetic.groups, input + b * format.activation_bytes, totals);
  }
  const TokenTiles tiles(tokens);
  for (int strip = first_strip; strip < end_strip; ++strip, totals += tokens == 1 ? kStripPanels : 0) {
    if (tokens > 1) {
      std::memset(totals, 0, sizeof(float) * kStripRows * tokens);
      for (int b = 0; b < blocks; ++b)
        layout.kernels.unpack(layout.at(matrix.data, first + b), strip, scratch + b * layout.kernels.unpacked_bytes);
      gemm_range(format, blocks, tiles, input, totals, scratch, {});
    }
    scale_and_bias(operand, strip, tokens, totals);
    write_strip(task, strip, totals);
  }
}

}  // namespace
}  // namespace ix
