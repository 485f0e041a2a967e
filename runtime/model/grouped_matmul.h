// Grouped GEMM: each member of a stack of matrices, an expert or an MLA head, times its own rows. All the members make
// one list of work, so the threads stay busy however small each is.
#pragma once

#include "runtime/model/dense_matmul.h"
#include "runtime/model/model.h"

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
  using GroupAt = std::function<MatmulGroup(int)>;

  explicit GroupedMatmul(const Model& model) : model_(model), kernels_(model.kernels) {}

  // Declares a stack that will be run, and how many of its members each token goes through.
  void add_stack(const Linear& stack, int members_per_token) {
    if (!stack.exists()) return;
    member_bytes_ = std::max(member_bytes_, kernels_.input_bytes(stack.matrix, 1));
    token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(stack.matrix, 1) * members_per_token);
  }

  void reserve(int tokens) {
    if (token_bytes_ == 0) return;
    inputs_.reserve(2, token_bytes_ * tokens);  // the gate may need another format than the main matrix
    thread_inputs_.reserve(2 * model_.max_threads(), member_bytes_);
    scratch_.reserve(model_.max_threads(), kernels_.matmul_scratch_bytes(tokens));
  }

  // All the workers call this. group_at(i) gives a MatmulGroup; their matrices have one shape.
  void run(Worker& worker, int step_tokens, int groups, const GroupAt& group_at) {
    if (step_tokens == 1) return run_for_one_token(worker, groups, group_at);
    const int token_parts = std::min(wanted_parts(worker, groups), group_at(0).tokens);
    worker.parallel_for(groups * token_parts, [&](int item) {
      const MatmulGroup group = group_at(item / token_parts);
      const int part = item % token_parts;
      for (int t = group.tokens * part / token_parts; t < group.tokens * (part + 1) / token_parts; ++t)
        quantize(group, t, shared_inputs(group));
    });
    multiply(worker, groups, group_at, /*may_take_panels=*/false,
             [&](const MatmulGroup& group) { return shared_inputs(group); });
  }

  // Every token goes through every member. Member i reads the columns from i * in_dim on, and writes from i * out_dim
  // on.
  void run_each(Worker& worker, const Linear& stack, int tokens, Rows in, size_t in_dim, Rows out, size_t out_dim) {
    const auto group_at = [&](int i) {
      return MatmulGroup{.main = stack[i],
                         .in = in.from_column(i * in_dim),
                         .out = out.from_column(i * out_dim),
                         .tokens = tokens,
                         .tokens_before = i * tokens};
    };
    run(worker, tokens, stack.count, std::cref(group_at));
  }

 private:
  // Where a group's quantized activations lie. The two are the same unless the matrices' formats differ.
  struct Inputs {
    uint8_t *main, *gate;
  };

  // Of each group. Fewer would leave threads idle at the end, and more would cut the streams of weights short.
  static int wanted_parts(const Worker& worker, int groups) {
    constexpr int kItemsPerThread = 24;
    return ceil_div(kItemsPerThread * worker.count, groups);
  }

  static const float* row_of(const MatmulGroup& group, int token) {
    return group.in[group.in_rows != nullptr ? group.in_rows[token] : token];
  }

  [[nodiscard]] bool has_two_inputs(const MatmulGroup& group) const {
    return group.gate.matrix.rows > 0 && !kernels_.same_input(group.main.matrix.type, group.gate.matrix.type);
  }

  [[nodiscard]] Inputs shared_inputs(const MatmulGroup& group) const {
    uint8_t* main = inputs_[0] + group.tokens_before * kernels_.input_bytes(group.main.matrix, 1);
    if (!has_two_inputs(group)) return {main, main};
    return {main, inputs_[1] + group.tokens_before * kernels_.input_bytes(group.gate.matrix, 1)};
  }

  void quantize(const MatmulGroup& group, int token, Inputs inputs) const {
    const float* row = row_of(group, token);
    kernels_.prepare_input(group.main.matrix, row, token, group.tokens, inputs.main);
    if (inputs.gate != inputs.main) kernels_.prepare_input(group.gate.matrix, row, token, group.tokens, inputs.gate);
  }

  // A thread's tasks lie in a group or two, so it quantizes their rows itself, which spares a phase.
  void run_for_one_token(Worker& worker, int groups, const GroupAt& group_at) {
    const MatmulGroup own_group = group_at(worker.range_start(groups, worker.index));
    const Inputs inputs{thread_inputs_[2 * worker.index],
                        thread_inputs_[2 * worker.index + (has_two_inputs(own_group) ? 1 : 0)]};
    const float* quantized_row = nullptr;
    const auto inputs_of = [&](const MatmulGroup& group) {
      if (std::exchange(quantized_row, row_of(group, 0)) != row_of(group, 0)) quantize(group, 0, inputs);
      return inputs;
    };
    inputs_of(own_group);
    multiply(worker, groups, group_at, can_take_panels(task_of(own_group, inputs)), inputs_of);
  }

  [[nodiscard]] MatmulTask task_of(const MatmulGroup& group, Inputs inputs) const {
    MatmulTask task{.main = {&group.main.matrix, inputs.main, group.main.bias, group.main.scale},
                    .tokens = group.tokens,
                    .out = group.out.data,
                    .out_stride = group.out.stride,
                    .gating = model_.config.architecture.gating,
                    .activate = group.activate};
    if (group.gate.matrix.rows > 0) task.gate = {&group.gate.matrix, inputs.gate, group.gate.bias, group.gate.scale};
    return task;
  }

  template <class InputsOf>
  void multiply(Worker& worker, int groups, const GroupAt& group_at, bool may_take_panels, const InputsOf& inputs_of) {
    const int rows = group_at(0).main.matrix.rows;
    const bool by_panels =
        may_take_panels && leaves_threads_idle(groups * ceil_div(rows, kernels_.strip_rows), worker.count);
    const int pieces = ceil_div(rows, by_panels ? kernels_.panel_rows : kernels_.strip_rows);
    const int parts = std::min(wanted_parts(worker, groups), pieces);
    worker.parallel_for(groups * parts, [&](int item) {
      const MatmulGroup group = group_at(item / parts);
      const MatmulTask task = task_of(group, inputs_of(group));
      const int part = item % parts, first = pieces * part / parts, end = pieces * (part + 1) / parts;
      worker.tell_task_size([&] { return end - first; });
      for (int piece = first; piece < end; ++piece) {
        if (by_panels) {
          kernels_.matmul_panel(task, piece);
        } else {
          kernels_.matmul(task, piece, scratch_[worker.index]);
        }
      }
    });
  }

  const Model& model_;
  const KernelTable& kernels_;
  size_t member_bytes_ = 0, token_bytes_ = 0;  // of a token's quantized input to one member, and to all of its members
  ScratchRows inputs_, thread_inputs_, scratch_;
};

}  // namespace ix
