// Runs linear layers on all threads: it normalizes, masks and quantizes the input once, then multiplies it by several
// matrices.
#pragma once

#include <array>
#include <cassert>
#include <functional>
#include <initializer_list>

#include "runtime/model/dense_matmul.h"
#include "runtime/model/lora_inputs.h"
#include "runtime/model/masked_matmul.h"
#include "runtime/model/model.h"
#include "runtime/model/step.h"
#include "runtime/model/workspace.h"

namespace ix {

struct Projection {
  const Linear* linear;  // skipped if it does not exist
  Rows out;
  bool accumulate = false;
  // Makes out = linear(x) * f(gate(x)), or out = f(linear(x)) if the gate does not exist.
  const Linear* gate = nullptr;
  int max_strips = INT32_MAX;  // the rest of the outputs are left as they are
  int slices = 1;              // of the columns; each has its own outputs, one after the other
};

class Projector {
 public:
  explicit Projector(const Model& model) : Projector(model, model.weights().dense()) {}

  // For only these linear layers.
  Projector(const Model& model, const std::vector<const Linear*>& linears)
      : model_(model),
        kernels_(model.kernels),
        dense_(kernels_, model.max_threads(), model.config.max_kv_heads()),
        masked_(kernels_, linears, model.max_threads()),
        lora_(model, linears) {
    int max_columns = 0;
    for (const Linear* linear : linears) {
      token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(linear->matrix, 1));
      max_columns = std::max(max_columns, linear->matrix.columns);
    }
    thread_inputs_.reserve(model.max_threads() * kMaxInputs, token_bytes_ * kMaxCopiedTokens);
    normalized_.reserve(model.max_threads(), max_columns * sizeof(float));
  }

  // For calibration. It sees each matrix's input before `norm`, on one of the step's threads.
  std::function<void(const Linear&, Rows in, int tokens, const float* norm)> observer;

  void reserve(int tokens) {
    shared_inputs_.reserve(kMaxInputs, token_bytes_ * tokens);
    if (model_.config.experts.count > 0 || model_.config.has_hyper_connections())
      slice_sums_.reserve(tokens, sizeof(float) * kMaxSliceSums);
    dense_.reserve(tokens);
    masked_.reserve(tokens);
    if (kHasAdapters) lora_.reserve(tokens);
  }

  // A follow-up needs a step of one token.
  void run(Step& step, NormedRows in, std::initializer_list<Projection> projections, const FollowUp& follow_up = {}) {
    assert(projections.size() <= kMaxInputs && (follow_up.groups == 0 || step.size() == 1));
    Worker& worker = step.worker;
    const int tokens = step.size();
    if (observer) worker.single([&] { observe(in, tokens, projections); });
    // With a token or two, each thread quantizes its own copy of the input, which is quicker than waiting at a barrier.
    // In prefill and in batched decode, the threads divide the tokens.
    const bool has_own_copy = tokens <= kMaxCopiedTokens;
    Inputs inputs{has_own_copy ? thread_inputs_ : shared_inputs_, has_own_copy ? worker.index * kMaxInputs : 0};
    LoraInputs::Readers adapted;
    Products products = list_products(step, projections, inputs, adapted);
    const Linear& first = *projections.begin()->linear;
    if (!first.is_by_input) products.batches = dense_.best_batches(products, worker.count);

    float* own_row = normalized_.rows()[worker.index];
    const auto input_of = [&](int token) -> const float* {
      if (in.norm == nullptr) return in.rows[token];
      model_.normalize(in.rows[token], in.norm, inputs.readers[0]->columns, own_row);
      return own_row;
    };
    if (kHasAdapters && adapted.count > 0) lora_.run(step, adapted, input_of);

    const auto quantize = [&](int token) {
      const float* row = input_of(token);
      if (first.mask != nullptr && step.tokens[token].cache_index() >= InputMask::kDensePositions) {
        first.mask->apply(kernels_, row, own_row);
        row = own_row;
      }
      const int batch = products.batch_of(token), start = products.batch_start(batch);
      for (int i = 0; i < inputs.count; ++i)
        kernels_.prepare_input(*inputs.readers[i], row, token - start, products.batch_start(batch + 1) - start,
                               inputs[i] + start * token_bytes_);
    };
    if (has_own_copy) {
      for (int token = 0; token < tokens; ++token) quantize(token);
    } else {
      worker.parallel_for(tokens, quantize);
    }

    if (!first.is_by_input) return dense_.run(worker, products, follow_up);
    masked_.run(worker, {products.tasks.data(), products.count});
    if (follow_up.groups > 0) worker.parallel_for(follow_up.groups, follow_up.work);
  }

  // For a matrix with too few rows to keep many threads busy, such as a router. Its columns are multiplied in slices,
  // whose sums are added in order, however many threads there are. Then use(token) runs for each token.
  void run_narrow(Step& step, NormedRows in, const Linear& linear, Rows out, const std::function<void(int)>& use) {
    constexpr int kSliceColumns = 256;
    const int rows = linear.matrix.rows;
    assert(rows <= kMaxSliceSums);
    const int slices = std::min(ceil_div(linear.matrix.columns, kSliceColumns), kMaxSliceSums / rows);
    const Projection sliced{.linear = &linear, .out = slice_sums_.rows(), .slices = slices};
    const auto finish = [&](int token) {
      std::copy_n(sliced.out[token], rows, out[token]);
      for (int slice = 1; slice < slices; ++slice)
        kernels_.add_weighted(sliced.out[token] + slice * rows, 1, rows, out[token]);
      use(token);
    };
    if (step.size() == 1) return run(step, in, {sliced}, {1, std::cref(finish)});
    run(step, in, {sliced});
    step.worker.parallel_for(step.size(), finish);
  }

  // The last projection of a mixer or an FFN: step.sublayer_out += linear(in).
  void project_out(Step& step, Rows in, const Linear& linear) {
    run(step, {in}, {{.linear = &linear, .out = step.sublayer_out, .accumulate = true}});
  }

 private:
  static constexpr int kMaxInputs = Products::kMax, kMaxCopiedTokens = 2;
  static constexpr int kMaxSliceSums = 2048;  // for a token: a panel for each of 128 threads

  // The quantized copies of the input: one for each format of activations that the matrices need.
  struct Inputs {
    const ScratchRows& buffers;
    int first_buffer;
    std::array<const Matrix*, kMaxInputs> readers = {};  // the first matrix that reads each
    int count = 0;

    uint8_t* operator[](int i) const { return buffers[first_buffer + i]; }
  };

  void observe(NormedRows in, int tokens, std::initializer_list<Projection> projections) const {
    for (const Projection& projection : projections)
      for (const Linear* linear : {projection.linear, projection.gate})
        if (linear != nullptr && linear->exists()) observer(*linear, in.rows, tokens, in.norm);
  }

  Products list_products(const Step& step, std::initializer_list<Projection> projections, Inputs& inputs,
                         LoraInputs::Readers& adapted) {
    const auto operand_of = [&](const Linear& linear) {
      MatmulOperand made = operand(linear, inputs);
      if (kHasAdapters && !linear.lora.empty()) made.lora = lora_.add(step, linear, adapted);
      return made;
    };
    Products products;
    products.token_bytes = token_bytes_;
    for (const Projection& projection : projections) {
      if (!projection.linear->exists()) continue;
      MatmulTask& task = products.tasks[products.count];
      task = {.main = operand_of(*projection.linear),
              .tokens = step.size(),
              .out = projection.out.data,
              .out_stride = projection.out.stride,
              .accumulate = projection.accumulate,
              .gating = model_.config.architecture.gating,
              .slices = projection.slices};
      task.activate = projection.gate != nullptr && !projection.gate->exists();
      if (projection.gate != nullptr && !task.activate) task.gate = operand_of(*projection.gate);
      const int strips = std::min(strips_of(*task.main.matrix, kernels_), projection.max_strips);
      products.rows[products.count++] = std::min(task.main.matrix->rows, strips * kernels_.strip_rows);
    }
    assert(products.count > 0);
    return products;
  }

  MatmulOperand operand(const Linear& linear, Inputs& inputs) const {
    int i = 0;
    while (i < inputs.count && !kernels_.same_input(inputs.readers[i]->type, linear.matrix.type)) ++i;
    if (i == inputs.count) inputs.readers[inputs.count++] = &linear.matrix;
    return {&linear.matrix, inputs[i], linear.bias.empty() ? nullptr : linear.bias.data(), linear.scales[0]};
  }

  const Model& model_;
  const KernelTable& kernels_;
  DenseMatmul dense_;
  MaskedMatmul masked_;
  LoraInputs lora_;
  size_t token_bytes_ = 0;  // of the largest quantized input
  ScratchRows shared_inputs_, thread_inputs_, normalized_, slice_sums_;
};

}  // namespace ix
