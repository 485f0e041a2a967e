// Where the blocks of a matrix that is stored by input lie (see by_input.h), and its repacking.
#pragma once

#include "backends/kernels/matmul.h"

namespace ix {
namespace {

// A tall matrix is stored as several bands of rows, one after the other. The sums of a band fit in L1, and its runs lie
// close together, so that few pages are touched for them. masked_pairs.h has half the sums, so its ISAs take twice the
// rows. Their other formats then fill L1, but Q8_0 measured a tenth faster all the same, from its longer runs.
inline int band_strips(const Matrix& matrix) {
  const int bands = ceil_div(matrix.rows, kNarrowSums ? 2 * kBandRows : kBandRows);
  return int(round_up(ceil_div(matrix.rows, kStripRows * bands), kInterleavedStrips));
}

// The layout of one band.
struct Band {
  const FormatKernels& format;
  const ByInputKernels& kernels;
  int first_strip, strips, blocks;
  size_t pitch = 0, block_bytes = 0, offset = 0;
  const uint8_t* data;

  // The one that holds this strip.
  Band(const Matrix& matrix, int strip)
      : format(*find_format(matrix.type)),
        kernels(format.by_input),
        first_strip(strip - strip % band_strips(matrix)),
        strips(band_strips(matrix)),
        blocks(matrix.columns / format.block),
        data(matrix.data) {
    set_sizes();
    offset = first_strip / strips * bytes();
    strips = smaller(strips, ceil_div(matrix.rows, kStripRows) - first_strip);
    set_sizes();
  }

  [[nodiscard]] size_t bytes() const { return blocks * block_bytes; }
  [[nodiscard]] InputBlock at(int block) const {
    return {const_cast<uint8_t*>(data) + offset + block * block_bytes, strips, pitch};
  }

 private:
  void set_sizes() {
    pitch = round_up(Planes{kernels.bits}.low_at(strips - 1) + sizeof(Words), 64);
    if (pitch % 256 == 0) pitch += 64;  // to spread a strip's inputs over the cache's sets
    block_bytes = InputBlock::header_bytes(kernels.arithmetic, strips) + format.block * pitch;
  }
};

// Calls visit(band, first, end) for the strips [first_strip, end_strip) in each band, counted from the band's first.
template <class Visit>
INLINE void for_each_band(const Matrix& matrix, int first_strip, int end_strip, Visit visit) {
  while (first_strip < end_strip) {
    const Band band(matrix, first_strip);
    visit(band, first_strip - band.first_strip, smaller(band.strips, end_strip - band.first_strip));
    first_strip = band.first_strip + band.strips;
  }
}

inline int code_bits(TensorType type) { return find_format(type)->by_input.bits; }

inline size_t by_input_bytes(const Matrix& matrix) {
  const Band last(matrix, (matrix.rows - 1) / kStripRows);
  return last.offset + last.bytes() + kInterleavedStrips * 64;  // a last period is read whole
}

inline void pack_by_input(const Matrix& matrix, int first_strip, int end_strip, uint8_t* packed) {
  const Layout source(matrix);
  constexpr size_t kStride = kUnpackedBytes / kStripPanels;
  alignas(64) uint8_t panels[kUnpackedBytes];
  const Matrix target{matrix.type, matrix.rows, matrix.columns, packed};
  for_each_band(target, first_strip, end_strip, [&](const Band& band, int first, int end) {
    for (int block = 0; block < band.blocks; block += source.format.range_blocks)
      for (int strip = first; strip < end; ++strip) {
        const int blocks = smaller(source.format.range_blocks, band.blocks - block);
        pack_range(StripRows(matrix, source, band.first_strip + strip), source, block, blocks, panels, kStride);
        for (int b = 0; b < blocks; ++b)
          band.kernels.pack(panels + b * source.panel_bytes, kStride, band.at(block + b), strip);
      }
  });
}

}  // namespace
}  // namespace ix
