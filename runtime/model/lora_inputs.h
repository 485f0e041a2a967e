// The first half of LoRA in a step: A * input, for every adapted matrix of a projection. The matrices' kernel adds B
// times that.
#pragma once

#include <array>

#include "runtime/model/model.h"
#include "runtime/model/step.h"
#include "runtime/model/workspace.h"

namespace ix {

class LoraInputs {
 public:
  static constexpr int kMaxMatrices = 8;

  // The adapted matrices that read one input. Each worker keeps its own list, and all have the same.
  struct Readers {
    std::array<const Linear*, kMaxMatrices> linears = {};
    int count = 0;
    int total_rank = 0;
  };

  LoraInputs(const Model& model, const std::vector<const Linear*>& linears) : model_(model) {
    for (const Linear* linear : linears) max_rank_ = std::max(max_rank_, linear->total_lora_rank());
  }

  void reserve(int tokens) {
    if (max_rank_ > 0) reduced_.reserve(tokens, sizeof(float) * kMaxMatrices * max_rank_);
  }

  // Lists the matrix if a token of the step uses one of its adapters, and gives the kernel's view of its terms.
  LoraOperand add(const Step& step, const Linear& linear, Readers& readers) const {
    const auto is_used = [&](const LoraTerm& term) {
      return std::ranges::any_of(step.batch, [&](const Span& span) { return scale_of(span, term) != 0; });
    };
    if (std::ranges::none_of(linear.lora, is_used)) return {};
    const Rows reduced = reduced_.rows().from_column(readers.total_rank);
    readers.linears[readers.count++] = &linear;
    readers.total_rank += linear.total_lora_rank();
    return {linear.lora.data(), static_cast<int>(linear.lora.size()), reduced.data, reduced.stride};
  }

  // One phase. input_of(token) gives a token's normalized input. In decode, the threads divide each term's ranks.
  template <class InputOf>
  void run(Step& step, const Readers& readers, const InputOf& input_of) const {
    constexpr int kMaxParts = 4;  // of the usual rank of 16, each is then one pass of the kernel
    const int parts = std::min(kMaxParts, ceil_div(step.worker.count, step.size()));
    step.worker.parallel_for(step.size() * parts, [&](int item) {
      const int token = item / parts, part = item % parts;
      const float* input = input_of(token);
      float* out = reduced_.rows()[token];
      for (const Linear* linear : std::span(readers.linears).first(readers.count))
        for (const LoraTerm& term : linear->lora) {
          const int first = term.rank * part / parts, end = term.rank * (part + 1) / parts;
          if (const float scale = scale_of(*step.tokens[token].span, term); scale != 0) {
            model_.kernels.lora_reduce(term, input, linear->matrix.columns, first, end, scale, out);
          } else {
            std::fill(out + first, out + end, 0);
          }
          out += term.rank;
        }
    });
  }

 private:
  [[nodiscard]] float scale_of(const Span& span, const LoraTerm& term) const {
    if (span.adapter_scales.empty()) return term.scale * model_.options.adapters[term.adapter].scale;
    return term.scale * span.adapter_scales[term.adapter];
  }

  const Model& model_;
  int max_rank_ = 0;     // of all the terms of one matrix
  ScratchRows reduced_;  // [token][matrix][term][rank]
};

}  // namespace ix
