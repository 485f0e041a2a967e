// Grouped GEMM: each member of a stack of matrices, an expert or an MLA head, times its own rows. All the members make
// one list of work, so the threads stay busy however small each is.
#pragma once

#include "runtime/model/model.h"
#include "runtime/model/workspace.h"

namespace ix {

struct MatmulGroup {
  Linear::Member main, gate = {};
  Rows in, out;
  int tokens = 0;
  int tokens_before = 0;         // in all earlier groups
  const int* in_rows = nullptr;  // which rows of `in` it takes; null: the first ones
  bool activate = false;         // as in MatmulTask
};

class GroupedMatmul {
 public:
  explicit GroupedMatmul(const Model& model) : model_(model), kernels_(model.kernels) {}

  // Declares a stack that will be run, and how many of its members each token goes through.
  void add_stack(const Linear& stack, int members_per_token) {
    if (stack.exists())
      token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(stack.matrix, 1) * members_per_token);
  }

  void reserve(int tokens) {
    if (token_bytes_ == 0) return;
    inputs_.reserve(2, token_bytes_ * tokens);  // the gate may need another format than the main matrix
    scratch_.reserve(model_.max_threads(), kernels_.matmul_scratch_bytes(tokens));
  }

  // All the workers call this. group_at(i) gives a MatmulGroup; their matrices have one shape.
  template <class GroupAt>
  void run(Worker& worker, int groups, const GroupAt& group_at) {
    const int wanted_parts = ceil_div(kItemsPerThread * worker.count, groups);
    const int token_parts = std::min(wanted_parts, group_at(0).tokens);
    worker.parallel_for(groups * token_parts, [&](int item) {
      const MatmulGroup group = group_at(item / token_parts);
      const int part = item % token_parts;
      uint8_t *main = input_of(group, false), *gate = input_of(group, true);
      for (int t = group.tokens * part / token_parts; t < group.tokens * (part + 1) / token_parts; ++t) {
        const float* row = group.in[group.in_rows != nullptr ? group.in_rows[t] : t];
        kernels_.prepare_input(group.main.matrix, row, t, group.tokens, main);
        if (gate != main) kernels_.prepare_input(group.gate.matrix, row, t, group.tokens, gate);
      }
    });

    const int strips = strips_of(group_at(0).main.matrix, kernels_);
    const int strip_parts = std::min(wanted_parts, strips);
    worker.parallel_for(groups * strip_parts, [&](int item) {
      const MatmulGroup group = group_at(item / strip_parts);
      const int part = item % strip_parts;
      MatmulTask task{.main = {&group.main.matrix, input_of(group, false), group.main.bias, group.main.scale},
                      .tokens = group.tokens,
                      .out = group.out.data,
                      .out_stride = group.out.stride,
                      .gating = model_.config.architecture.gating,
                      .activate = group.activate};
      if (group.gate.matrix.rows > 0)
        task.gate = {&group.gate.matrix, input_of(group, true), group.gate.bias, group.gate.scale};
      for (int strip = strips * part / strip_parts; strip < strips * (part + 1) / strip_parts; ++strip)
        kernels_.matmul(task, strip, scratch_[worker.index]);
    });
  }

  // Every token goes through every member. Member i reads the columns from i * in_dim on, and writes from i * out_dim
  // on.
  void run_each(Worker& worker, const Linear& stack, int tokens, Rows in, size_t in_dim, Rows out, size_t out_dim) {
    run(worker, stack.count, [&](int i) {
      return MatmulGroup{.main = stack[i],
                         .in = in.from_column(i * in_dim),
                         .out = out.from_column(i * out_dim),
                         .tokens = tokens,
                         .tokens_before = i * tokens};
    });
  }

 private:
  // Fewer would leave threads idle at the end, and more would cut the streams of weights short.
  static constexpr int kItemsPerThread = 24;

  // Where a group's quantized activations lie.
  [[nodiscard]] uint8_t* input_of(const MatmulGroup& group, bool for_gate) const {
    const Matrix &main = group.main.matrix, &gate = group.gate.matrix;
    const bool is_second = for_gate && gate.rows > 0 && !kernels_.same_input(main.type, gate.type);
    return inputs_[is_second ? 1 : 0] + group.tokens_before * kernels_.input_bytes(is_second ? gate : main, 1);
  }

  const Model& model_;
  const KernelTable& kernels_;
  size_t token_bytes_ = 0;
  ScratchRows inputs_, scratch_;
};

}  // namespace ix
