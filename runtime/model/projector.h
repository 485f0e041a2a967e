// The matrix phases of a step: normalize and quantize some rows, then multiply them by one or more matrices.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>

#include "runtime/model/model.h"
#include "runtime/model/workspace.h"

namespace ix {

struct Projection {
  const Linear* linear;  // left out if the model has no such weights
  Rows out;
  bool accumulate = false;
  const Linear* gate = nullptr;  // if the model has none, the result is activated instead
};

class Projector {
 public:
  explicit Projector(const Model& model) : model_(model), kernels_(model.kernels) {
    for (const Linear* linear : model.weights().dense()) {
      token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(linear->matrix, 1));
      widest_ = std::max(widest_, linear->matrix.columns);
    }
    own_inputs_.reserve(model.most_threads() * kMostInputs, token_bytes_ * kFewTokens);
    normalized_.reserve(model.most_threads(), widest_ * sizeof(float));
  }

  // Sees each matrix's input before `norm`, on one of the step's threads.
  std::function<void(const Linear&, Rows in, int tokens, const float* norm)> observer;

  void reserve(int tokens) {
    shared_inputs_.reserve(kMostInputs, token_bytes_ * tokens);
    scratch_.reserve(model_.most_threads(), kernels_.multiply_scratch_bytes(tokens));
  }

  // All the workers call this. `norm` is for Model::normalize to apply first, or null.
  void run(Worker& worker, Rows in, int tokens, const float* norm, std::initializer_list<Projection> projections) {
    if (observer) worker.once([&] { observe(in, tokens, norm, projections); });
    // Quantizing a few tokens again in each thread is quicker than waiting at a barrier.
    const bool own = tokens <= kFewTokens;
    Inputs inputs{own ? own_inputs_ : shared_inputs_, own ? worker.index * kMostInputs : 0};
    std::array<Product, kMostInputs> products;
    std::array<int, kMostInputs> strips = {};
    size_t count = 0;
    for (const Projection& projection : projections) {
      if (projection.linear->count == 0) continue;
      Product& product = products[count];
      product = {.main = operand(*projection.linear, inputs),
                 .tokens = tokens,
                 .out = projection.out.data,
                 .out_stride = projection.out.stride,
                 .accumulate = projection.accumulate,
                 .gating = model_.config.architecture.gating};
      product.activate = projection.gate != nullptr && projection.gate->count == 0;
      if (projection.gate != nullptr && !product.activate) product.gate = operand(*projection.gate, inputs);
      strips[count++] = strips_of(*product.main.matrix, kernels_);
    }

    const auto prepare = [&](int token) {
      float* normalized = normalized_.rows()[worker.index];
      if (norm != nullptr) model_.normalize(in[token], norm, inputs.users[0]->columns, normalized);
      for (int i = 0; i < inputs.count; ++i)
        kernels_.prepare_input(*inputs.users[i], norm != nullptr ? normalized : in[token], token, tokens, inputs[i]);
    };
    if (own) {
      for (int token = 0; token < tokens; ++token) prepare(token);
    } else {
      worker.share(tokens, prepare);
    }

    worker.share_parts({strips.data(), count}, [&](size_t which, int strip) {
      kernels_.multiply(products[which], strip, scratch_[worker.index]);
    });
  }

 private:
  static constexpr int kMostInputs = 4, kFewTokens = 2;

  // The quantized copies of the rows: one for each kind that the matrices need.
  struct Inputs {
    const Slots& slots;
    int first_slot;
    std::array<const Matrix*, kMostInputs> users = {};
    int count = 0;

    uint8_t* operator[](int i) const { return slots[first_slot + i]; }
  };

  void observe(Rows in, int tokens, const float* norm, std::initializer_list<Projection> projections) const {
    for (const Projection& projection : projections)
      for (const Linear* linear : {projection.linear, projection.gate})
        if (linear != nullptr && linear->count > 0) observer(*linear, in, tokens, norm);
  }

  Operand operand(const Linear& linear, Inputs& inputs) const {
    int i = 0;
    while (i < inputs.count && !kernels_.same_input(inputs.users[i]->type, linear.matrix.type)) ++i;
    if (i == inputs.count) inputs.users[inputs.count++] = &linear.matrix;
    return {&linear.matrix, inputs[i], linear.bias.empty() ? nullptr : linear.bias.data(), linear.scales[0]};
  }

  const Model& model_;
  const KernelTable& kernels_;
  size_t token_bytes_ = 0;
  int widest_ = 0;
  Slots shared_inputs_, own_inputs_, normalized_, scratch_;
};

}  // namespace ix
