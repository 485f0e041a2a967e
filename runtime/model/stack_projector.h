// Many small products in two phases: each member of a stack, an expert or a head, times its own rows.
#pragma once

#include "runtime/model/model.h"
#include "runtime/model/workspace.h"

namespace ix {

struct MemberProduct {
  Linear::Member main, gate = {};
  Rows in, out;
  int tokens = 0;
  int first = 0;               // how many tokens the members before it have
  const int* picks = nullptr;  // which rows of `in`; null: the first ones
};

class StackProjector {
 public:
  explicit StackProjector(const Model& model) : model_(model), kernels_(model.kernels) {}

  void reserve(int tokens) {
    size_t bytes = 0;
    const auto fit = [&](const Linear& linear, int each) {
      if (linear.count > 0) bytes = std::max(bytes, kernels_.input_bytes(linear.matrix, 1) * each * tokens);
    };
    for (const LayerWeights& layer : model_.weights().layers) {
      for (const Linear* linear : {&layer.into_latent, &layer.out_of_latent}) fit(*linear, linear->count);
      for (const Linear* linear : layer.experts.parts()) fit(*linear, model_.config.experts.used);
    }
    if (bytes == 0) return;
    inputs_.reserve(2, bytes);
    scratch_.reserve(model_.most_threads(), kernels_.multiply_scratch_bytes(tokens));
  }

  // All the workers call this. describe(i) gives a MemberProduct; their matrices have one shape.
  template <class Describe>
  void run(Worker& worker, int members, const Describe& describe) {
    const int wanted = (kItemsPerThread * worker.count + members - 1) / members;
    const int parts = std::min(wanted, describe(0).tokens);
    worker.share(members * parts, [&](int item) {
      const MemberProduct member = describe(item / parts);
      uint8_t *main = input_of(member, false), *gate = input_of(member, true);
      for (int t = member.tokens * (item % parts) / parts; t < member.tokens * (item % parts + 1) / parts; ++t) {
        const float* row = member.in[member.picks != nullptr ? member.picks[t] : t];
        kernels_.prepare_input(member.main.matrix, row, t, member.tokens, main);
        if (gate != main) kernels_.prepare_input(member.gate.matrix, row, t, member.tokens, gate);
      }
    });

    const int strips = strips_of(describe(0).main.matrix, kernels_), runs = std::min(wanted, strips);
    worker.share(members * runs, [&](int item) {
      const MemberProduct member = describe(item / runs);
      Product product{.main = {&member.main.matrix, input_of(member, false), member.main.bias, member.main.scale},
                      .tokens = member.tokens,
                      .out = member.out.data,
                      .out_stride = member.out.stride,
                      .gating = model_.config.architecture.gating};
      if (member.gate.matrix.rows > 0)
        product.gate = {&member.gate.matrix, input_of(member, true), member.gate.bias, member.gate.scale};
      for (int strip = strips * (item % runs) / runs; strip < strips * (item % runs + 1) / runs; ++strip)
        kernels_.multiply(product, strip, scratch_[worker.index]);
    });
  }

 private:
  // Fewer would leave threads idle at the end, and more would cut the streams of weights short.
  static constexpr int kItemsPerThread = 24;

  [[nodiscard]] uint8_t* input_of(const MemberProduct& member, bool of_gate) const {
    const Matrix &main = member.main.matrix, &gate = member.gate.matrix;
    const bool second = of_gate && gate.rows > 0 && !kernels_.same_input(main.type, gate.type);
    return inputs_[second ? 1 : 0] + member.first * kernels_.input_bytes(second ? gate : main, 1);
  }

  const Model& model_;
  const KernelTable& kernels_;
  Slots inputs_, scratch_;
};

}  // namespace ix
