// Repacks matrices from the mapped file into the kernels' layout. It releases the file's pages on the way, so that only
// one copy of the weights is resident.
#pragma once

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "core/dequantize.h"
#include "core/half.h"
#include "runtime/model/linear.h"
#include "runtime/model/thread_team.h"
#include "runtime/platform/memory.h"

namespace ix {

// The rows of `wanted`, in F32 or F16. Its `data` points at its transpose, of the type `stored`.
inline std::vector<uint8_t> transposed_rows(const Matrix& wanted, TensorType stored) {
  std::vector<float> values(size_t(wanted.rows) * wanted.columns);
  dequantize(stored, wanted.data, values.data(), values.size());
  std::vector<uint8_t> rows(file_bytes(wanted));
  for (size_t i = 0; i < values.size(); ++i) {
    const float value = values[i % wanted.columns * wanted.rows + i / wanted.columns];
    if (wanted.type == TensorType::F32) {
      std::memcpy(&rows[i * sizeof value], &value, sizeof value);
    } else {
      const uint16_t half = float_to_half(value);
      std::memcpy(&rows[i * sizeof half], &half, sizeof half);
    }
  }
  return rows;
}

// The range of the file that the strips [first, end) come from.
inline std::span<const uint8_t> stored_strips(const Matrix& matrix, int first, int end, const KernelTable& kernels) {
  int first_row = first * kernels.strip_rows, last_row = std::min(end * kernels.strip_rows, matrix.rows) - 1;
  if (matrix.row_indices != nullptr) {
    const auto [lowest, highest] =
        std::minmax_element(matrix.row_indices + first_row, matrix.row_indices + last_row + 1);
    first_row = *lowest;
    last_row = *highest;
  }
  return {matrix.data + first_row * row_bytes(matrix), matrix.data + (last_row + 1) * row_bytes(matrix)};
}

inline void pack_strips(const Matrix& matrix, bool by_input, int first, int end, const KernelTable& kernels,
                        uint8_t* out) {
  if (by_input) return kernels.pack_by_input(matrix, first, end, out);
  for (int strip = first; strip < end; ++strip) kernels.pack(matrix, strip, out);
}

// How many strips a thread packs at a time.
inline int strips_per_piece(const Linear& linear, const KernelTable& kernels, int threads) {
  constexpr size_t kPieceBytes = size_t{2} << 20;
  const int strips = strips_of(linear.matrix, kernels);
  if (linear.transposed_from) return strips;
  if (linear.is_by_input) return kInterleavedStrips;
  const size_t strip_bytes = row_bytes(linear.matrix) * kernels.strip_rows;
  return std::max(1, std::min(static_cast<int>(kPieceBytes / strip_bytes), strips * linear.count / threads));
}

// Afterwards the matrices point into the result. Without `everything`, those that can be used from the file stay there.
inline Memory pack_weights(std::vector<Linear*> linears, bool everything, const KernelTable& kernels, int threads,
                           const std::function<void(std::span<const uint8_t>)>& drop_pages) {
  std::erase_if(linears, [&](const Linear* linear) { return !everything && linear->can_stay_in_file(); });
  std::vector<size_t> offsets = {0};
  for (const Linear* linear : linears)
    offsets.push_back(offsets.back() + linear->count * linear->loaded_bytes(kernels));
  // A page lands on the NUMA node of the thread that touches it first, and a huge one would span several threads' rows.
  Memory memory(offsets.back(), !Topology::here().is_numa());

  ThreadTeam(threads).run(threads, [&](Worker& worker) {
    // Other models of this process get a step after each round, so their streams go on even if the disk is slow.
    const size_t round_bytes = std::max<size_t>(32, 4 * worker.count) << 20;
    size_t since_yield = 0;
    for (size_t i = 0; i < linears.size(); ++i) {
      const Linear& linear = *linears[i];
      const int strips = strips_of(linear.matrix, kernels);
      const int piece_strips = strips_per_piece(linear, kernels, worker.count);
      const int pieces = ceil_div(strips, piece_strips);
      const auto pack_piece = [&](int item) {
        const int member = item / pieces, first = item % pieces * piece_strips;
        const int end = std::min(strips, first + piece_strips);
        Matrix matrix = linear[member].matrix;
        std::vector<uint8_t> transposed;
        if (linear.transposed_from) {
          transposed = transposed_rows(matrix, *linear.transposed_from);
          matrix.data = transposed.data();
        }
        const auto source = stored_strips(matrix, first, end, kernels);
        load_file_pages(source);
        pack_strips(matrix, linear.is_by_input, first, end, kernels,
                    memory.data() + offsets[i] + member * linear.loaded_bytes(kernels));
        if (!linear.transposed_from) drop_pages(source);
      };
      // A round takes every so many pieces, so that a worker packs the same range as if there were one round.
      const int items = linear.count * pieces;
      const size_t bytes = offsets[i + 1] - offsets[i];
      const int rounds = std::clamp(static_cast<int>(bytes / round_bytes), 1, items);
      for (int round = 0; round < rounds; ++round) {
        worker.parallel_for(ceil_div(items - round, rounds), [&](int item) { pack_piece(item * rounds + round); });
        since_yield += bytes / rounds;
        if (since_yield < round_bytes) continue;
        worker.single(CoreLock::yield);
        since_yield = 0;
      }
      // A page fault also maps its neighbours, which another piece may have released already.
      if (worker.index == 0 && !linear.transposed_from) drop_pages({linear.matrix.data, linear.bytes(kernels)});
    }
  });
  for (size_t i = 0; i < linears.size(); ++i) {
    Linear& linear = *linears[i];
    linear.matrix.data = memory.data() + offsets[i];
    linear.matrix.row_indices = nullptr;
    linear.matrix.is_repacked = true;
    linear.stride = linear.loaded_bytes(kernels);
  }
  return memory;
}

}  // namespace ix
