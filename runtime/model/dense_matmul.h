// Divides the products of ordinary matrices among the threads. A task is a strip of rows. Where that would leave
// threads idle, it is a panel in decode, and in prefill a strip times some of the tokens.
#pragma once

#include <array>
#include <functional>
#include <span>
#include <vector>

#include "runtime/model/linear.h"
#include "runtime/model/thread_team.h"
#include "runtime/model/workspace.h"

namespace ix {

// Work on one token's outputs that runs within their phase. Each matrix's rows are `groups` equal ranges, and
// work(group) runs once all the matrices have that range.
struct FollowUp {
  int groups = 0;
  std::function<void(int group)> work = {};
};

// Matrices that read one input.
struct Products {
  static constexpr int kMax = 4;

  std::array<MatmulTask, kMax> tasks;
  std::array<int, kMax> rows = {};  // that are wanted of each
  size_t count = 0;
  // The tokens go in so many batches, each with its own quantized input. Those lie `token_bytes` apart for each token.
  int batches = 1;
  size_t token_bytes = 0;

  [[nodiscard]] int tokens() const { return tasks[0].tokens; }
  [[nodiscard]] int batch_start(int batch) const { return tokens() * batch / batches; }
  [[nodiscard]] int batch_of(int token) const { return ((token + 1) * batches - 1) / tokens(); }

  [[nodiscard]] int pieces(size_t i, int piece_rows) const { return ceil_div(rows[i], piece_rows) * tasks[i].slices; }
  [[nodiscard]] int all_pieces(int piece_rows) const {
    int sum = 0;
    for (size_t i = 0; i < count; ++i) sum += pieces(i, piece_rows);
    return sum;
  }
};

inline bool can_take_panels(const MatmulTask& task) {
  return task.tokens == 1 && task.main.matrix->is_repacked &&
         (task.gate.matrix == nullptr || task.gate.matrix->is_repacked);
}

// The bytes of weights that so many of its rows read.
inline double size_of(const MatmulTask& task, int rows) {
  const size_t bytes = row_bytes(*task.main.matrix) + (task.gate.matrix != nullptr ? row_bytes(*task.gate.matrix) : 0);
  return double(bytes) * rows / task.slices;
}

class DenseMatmul {
 public:
  DenseMatmul(const KernelTable& kernels, int max_threads, int max_groups)
      : kernels_(kernels), max_threads_(max_threads), groups_(max_groups) {}

  void reserve(int tokens) { scratch_.reserve(max_threads_, kernels_.matmul_scratch_bytes(tokens)); }

  // Each batch unpacks the weights again, so none has few tokens.
  [[nodiscard]] int best_batches(const Products& products, int threads) const {
    constexpr int kMinTokens = 64;
    const int strips = products.all_pieces(kernels_.strip_rows);
    int batches = 1;
    while (leaves_threads_idle(strips * batches, threads) && (batches + 1) * kMinTokens <= products.tokens()) ++batches;
    return batches;
  }

  // The slices of a task write their sums one after the other.
  void run(Worker& worker, const Products& products, const FollowUp& follow_up) {
    const bool by_panels =
        leaves_threads_idle(products.all_pieces(kernels_.strip_rows), worker.count) &&
        std::all_of(products.tasks.begin(), products.tasks.begin() + products.count, can_take_panels);
    const int piece_rows = by_panels ? kernels_.panel_rows : kernels_.strip_rows;
    std::array<int, Products::kMax> items = {};
    int all_rows = 0;
    for (size_t i = 0; i < products.count; ++i) {
      items[i] = products.pieces(i, piece_rows) * products.batches;
      all_rows += products.rows[i] * products.tasks[i].slices;
    }
    worker.parallel_for_parts({items.data(), products.count}, [&](size_t i, int item) {
      const int slices = products.tasks[i].slices, piece = item / slices / products.batches;
      const MatmulTask task = part_of(products, i, item % slices, item / slices % products.batches);
      const int first = piece * piece_rows, end = std::min(first + piece_rows, products.rows[i]);
      worker.tell_task_size([&] { return size_of(task, end - first); });
      if (by_panels) {
        kernels_.matmul_panel(task, piece);
      } else {
        kernels_.matmul(task, piece, scratch_[worker.index]);
      }
      if (follow_up.groups == 0) return;
      const int group_rows = products.rows[i] / follow_up.groups;
      for (int group = first / group_rows; group * group_rows < end; ++group) {
        const int done = std::min(end, (group + 1) * group_rows) - std::max(first, group * group_rows);
        if (worker.completes(groups_[group], done, all_rows / follow_up.groups)) follow_up.work(group);
      }
    });
  }

 private:
  static MatmulTask part_of(const Products& products, size_t i, int slice, int batch) {
    MatmulTask task = products.tasks[i];
    const int first = products.batch_start(batch);
    task.tokens = products.batch_start(batch + 1) - first;
    task.slice = slice;
    task.out += first * task.out_stride + slice * products.rows[i];
    for (MatmulOperand* operand : {&task.main, &task.gate}) {
      if (operand->matrix == nullptr) continue;
      operand->input += first * products.token_bytes;
      if (operand->lora.count > 0) operand->lora.reduced += first * operand->lora.stride;
      if (slice == 0) continue;
      operand->bias = nullptr;
      operand->lora = {};
    }
    return task;
  }

  const KernelTable& kernels_;
  const int max_threads_;
  std::vector<Countdown> groups_;
  ScratchRows scratch_;  // [thread]
};

}  // namespace ix
