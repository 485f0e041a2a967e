// Divides the products of matrices that are stored by input among the threads.
//
// For a few tokens the threads take slices of the inputs, since taking rows would cut each input's weights into short
// runs. A second phase adds up the slices. Prefill has work enough for each run, so there the threads take rows.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "runtime/model/linear.h"
#include "runtime/model/thread_team.h"
#include "runtime/model/workspace.h"

namespace ix {

class MaskedMatmul {
 public:
  static constexpr int kMaxMatrices = 4;  // that read one input: Q, K, V and attention's gate

  MaskedMatmul(const KernelTable& kernels, const std::vector<const Linear*>& linears, int max_threads)
      : kernels_(kernels), max_threads_(max_threads) {
    size_t floats = 0;
    for (const Linear* linear : linears)
      if (linear->is_by_input) floats = std::max(floats, kernels.partial_floats(linear->matrix, kernels.sparse_tokens));
    has_matrices_ = floats > 0;
    if (has_matrices_) partials_.reserve(kMaxMatrices, floats * sizeof(float));
  }

  void reserve(int tokens) {
    if (!has_matrices_) return;
    // A step may drop tokens on its way, and fewer tokens take more strips.
    scratch_.reserve(max_threads_, kernels_.by_input_scratch_bytes(1, std::max(tokens, max_part_sums())));
  }

  void run(Worker& worker, std::span<MatmulTask> tasks) {
    const int tokens = tasks[0].tokens;
    if (tokens <= kernels_.sparse_tokens) multiply_slices(worker, tasks);
    std::array<int, kMaxMatrices> parts = {};
    for (size_t i = 0; i < tasks.size(); ++i) {
      const int strips = strips_of(*tasks[i].main.matrix, kernels_);
      const int fewest = ceil_div(strips, std::max(1, max_part_sums() / tokens));
      parts[i] = std::min(strips, round_up(fewest, worker.count));
    }
    worker.parallel_for_parts({parts.data(), tasks.size()}, [&](size_t i, int part) {
      const int64_t strips = strips_of(*tasks[i].main.matrix, kernels_);
      kernels_.matmul_by_input(tasks[i], int(strips * part / parts[i]), int(strips * (part + 1) / parts[i]),
                               scratch_[worker.index]);
    });
  }

 private:
  // Longer runs come from memory faster, but the sums of a part of GEMM must stay in L2.
  static constexpr int kMaxGemmFloats = 32 << 10;

  // Strips times tokens.
  [[nodiscard]] int max_part_sums() const { return kMaxGemmFloats / kernels_.strip_rows; }

  void multiply_slices(Worker& worker, std::span<MatmulTask> tasks) {
    std::array<MatmulOperand*, kMaxMatrices> operands = {};
    int count = 0;
    for (MatmulTask& task : tasks)
      for (MatmulOperand* operand : {&task.main, &task.gate})
        if (operand->matrix != nullptr) operands[count++] = operand;

    const int slices = ceil_div(operands[0]->matrix->columns, kSliceInputs);
    std::array<int, kMaxMatrices> part_strips = {}, items = {};
    for (int i = 0; i < count; ++i) {
      operands[i]->partials = partials_.rows()[i];
      const Matrix& matrix = *operands[i]->matrix;
      const int strips = strips_of(matrix, kernels_);
      const int band_strips = kernels_.band_strips(matrix);
      const int parts_in_band = ceil_div(2 * worker.count, slices * count * ceil_div(strips, band_strips));
      part_strips[i] = round_up(ceil_div(band_strips, parts_in_band), kInterleavedStrips);
      items[i] = ceil_div(strips, part_strips[i]) * slices;
    }
    worker.parallel_for_parts({items.data(), size_t(count)}, [&](size_t i, int item) {
      const int first = item / slices * part_strips[i];
      const int end = std::min(first + part_strips[i], strips_of(*operands[i]->matrix, kernels_));
      kernels_.multiply_slice(*operands[i], tasks[0].tokens, item % slices, first, end, scratch_[worker.index]);
    });
  }

  const KernelTable& kernels_;
  const int max_threads_;
  bool has_matrices_ = false;
  ScratchRows partials_;  // [matrix]
  ScratchRows scratch_;   // [thread]
};

}  // namespace ix
