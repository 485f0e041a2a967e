// Copies matrices from the mapped file into the kernels' layout, letting go of the file's pages on the way,
// so that one copy of the weights is resident.
#pragma once

#include <vector>

#include "runtime/model/team.h"
#include "runtime/model/weights.h"
#include "runtime/platform/memory.h"

namespace ix {

// The matrices then point into the result.
inline Memory pack_matrices(const std::vector<Matrix*>& matrices, const KernelTable& kernels, int threads) {
  constexpr size_t kPieceBytes = size_t{2} << 20;
  std::vector<size_t> offsets = {0};
  for (const Matrix* matrix : matrices) offsets.push_back(offsets.back() + kernels.packed_bytes(*matrix));
  // A page lands on the node of the thread that touches it first, and a huge one would span several threads' rows.
  Memory memory(offsets.back(), !Topology::here().has_several_nodes());

  Team(threads).run(threads, [&](Worker& worker) {
    for (size_t i = 0; i < matrices.size(); ++i) {
      const Matrix& matrix = *matrices[i];
      const std::span<const uint8_t> source(matrix.data, file_bytes(matrix));
      const size_t strip_bytes = row_bytes(matrix) * kernels.strip_rows;
      const int strips = strips_of(matrix, kernels);
      const int piece_strips =
          std::max(1, std::min(static_cast<int>(kPieceBytes / strip_bytes), strips / worker.count));
      worker.share((strips + piece_strips - 1) / piece_strips, [&](int piece) {
        const int first = piece * piece_strips, end = std::min(strips, first + piece_strips);
        const auto rows = source.first(std::min(source.size(), end * strip_bytes)).subspan(first * strip_bytes);
        load_file_pages(rows);
        for (int strip = first; strip < end; ++strip) kernels.pack(matrix, strip, memory.data() + offsets[i]);
        release_file_pages(rows);
      });
      // A fault also maps its neighbours, which another piece may have released already.
      if (worker.index == 0) release_file_pages(source);
    }
  });
  for (size_t i = 0; i < matrices.size(); ++i)
    matrices[i]->data = memory.data() + offsets[i], matrices[i]->packed = true;
  return memory;
}

}  // namespace ix
