// Copies matrices from the mapped file into the kernels' layout, letting go of the file's pages on the way,
// so that one copy of the weights is resident.
#pragma once

#include <functional>
#include <vector>

#include "core/dequantize.h"
#include "core/half.h"
#include "runtime/model/linear.h"
#include "runtime/model/team.h"
#include "runtime/platform/memory.h"

namespace ix {

// The rows of a member that the file has as columns.
inline std::vector<uint8_t> transposed_rows(const Matrix& wanted, TensorType stored) {
  std::vector<float> values(size_t(wanted.rows) * wanted.columns);
  dequantize(stored, wanted.data, values.data(), values.size());
  std::vector<uint8_t> rows(file_bytes(wanted));
  for (size_t i = 0; i < values.size(); ++i) {
    const float value = values[i % wanted.columns * wanted.rows + i / wanted.columns];
    const uint16_t half = float_to_half(value);
    wanted.type == TensorType::F32 ? std::memcpy(&rows[4 * i], &value, 4) : std::memcpy(&rows[2 * i], &half, 2);
  }
  return rows;
}

// The bytes of the file that some strips come from.
inline std::span<const uint8_t> stored_rows(const Matrix& matrix, int first, int end, const KernelTable& kernels) {
  const auto stored = [&](int row) { return size_t(matrix.picks != nullptr ? matrix.picks[row] : row); };
  return {matrix.data + stored(first * kernels.strip_rows) * row_bytes(matrix),
          matrix.data + (stored(std::min(end * kernels.strip_rows, matrix.rows) - 1) + 1) * row_bytes(matrix)};
}

inline void pack_strips(const Matrix& matrix, Linear::Layout layout, int first, int end, const KernelTable& kernels,
                        uint8_t* out) {
  if (layout == Linear::Layout::Neurons) return kernels.pack_neurons(matrix, first, end, out);
  for (int strip = first; layout == Linear::Layout::Panels && strip < end; ++strip) kernels.pack(matrix, strip, out);
  const int end_row = layout == Linear::Layout::Rows ? std::min(end * kernels.strip_rows, matrix.rows) : 0;
  for (int row = first * kernels.strip_rows; row < end_row; ++row)
    kernels.read_row(matrix, matrix.picks != nullptr ? matrix.picks[row] : row, out + row * row_bytes(matrix));
}

// The matrices then point into the result. Without `everything`, only those that cannot be used from the file do.
inline Memory pack_weights(std::vector<Linear*> linears, bool everything, const KernelTable& kernels, int threads,
                           const std::function<void(std::span<const uint8_t>)>& drop_pages) {
  constexpr size_t kPieceBytes = size_t{2} << 20;
  std::erase_if(linears, [&](const Linear* linear) { return !everything && linear->can_stay_in_file(); });
  std::vector<size_t> offsets = {0};
  for (const Linear* linear : linears) offsets.push_back(offsets.back() + linear->count * linear->held_bytes(kernels));
  // A page lands on the node of the thread that touches it first, and a huge one would span several threads' rows.
  Memory memory(offsets.back(), !Topology::here().has_several_nodes());

  Team(threads).run(threads, [&](Worker& worker) {
    for (size_t i = 0; i < linears.size(); ++i) {
      const Linear& linear = *linears[i];
      const size_t strip_bytes = row_bytes(linear.matrix) * kernels.strip_rows;
      const int strips = strips_of(linear.matrix, kernels);
      const int most = std::min(static_cast<int>(kPieceBytes / strip_bytes), strips * linear.count / worker.count);
      const int piece_strips = linear.transposed_from                     ? strips
                               : linear.layout == Linear::Layout::Neurons ? kSharingStrips
                                                                          : std::max(1, most);
      const int pieces = (strips + piece_strips - 1) / piece_strips;
      worker.share(linear.count * pieces, [&](int item) {
        Matrix matrix = linear[item / pieces].matrix;
        std::vector<uint8_t> made;
        if (linear.transposed_from) matrix.data = (made = transposed_rows(matrix, *linear.transposed_from)).data();
        const int first = item % pieces * piece_strips, end = std::min(strips, first + piece_strips);
        const auto rows = stored_rows(matrix, first, end, kernels);
        load_file_pages(rows);
        pack_strips(matrix, linear.layout, first, end, kernels,
                    memory.data() + offsets[i] + item / pieces * linear.held_bytes(kernels));
        if (made.empty()) drop_pages(rows);
      });
      // A fault also maps its neighbours, which another piece may have released already.
      if (worker.index == 0 && !linear.transposed_from) drop_pages({linear.matrix.data, linear.bytes(kernels)});
    }
  });
  for (size_t i = 0; i < linears.size(); ++i) {
    Linear& linear = *linears[i];
    linear.matrix.data = memory.data() + offsets[i], linear.matrix.picks = nullptr;
    linear.matrix.packed = linear.layout != Linear::Layout::Rows, linear.stride = linear.held_bytes(kernels);
  }
  return memory;
}

}  // namespace ix
