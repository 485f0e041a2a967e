// The LM head: from the residual stream to logits, or for an embedding model to the last hidden states.
#pragma once

#include <functional>

#include "runtime/model/projector.h"

namespace ix {

// Gets the logits of a span's token, and may change them. It runs on the step's threads, and must not throw.
using LogitsSink = std::function<void(int span, int token, std::span<float> logits)>;

class LmHead {
 public:
  LmHead(const Model& model, Projector& projector) : model_(model), weights_(model.weights()), projector_(projector) {}

  void reserve(size_t output_tokens) {
    logits_.reserve(std::min(output_tokens, kMaxRows), weights_.output.matrix.rows * sizeof(float));
  }

  void run(const Step& step, const LogitsSink& sink) {
    assert(step.tokens.size() == step.output_tokens.size());
    for (size_t first = 0; first < step.tokens.size(); first += kMaxRows) {
      Step part = step;
      part.tokens = step.tokens.subspan(first, std::min(kMaxRows, step.tokens.size() - first));
      part.residual = step.residual.from_row(first);
      if (std::ranges::any_of(part.tokens, [](const BatchToken& token) { return !token.span->hidden; }))
        compute_logits(part);
      step.end_phase(Phase::Logits);
      part.worker.parallel_for(part.size(), [&](int row) {
        if (continues_ordered_span(part, row)) return;
        deliver(part, row, sink);
        for (int next = row + 1; continues_ordered_span(part, next); ++next) deliver(part, next, sink);
      });
      step.end_phase(Phase::Sample);
    }
  }

 private:
  // Rows of logits at a time: enough to amortize reading the matrix, without taking hundreds of megabytes.
  static constexpr size_t kMaxRows = 48;

  // Such a row is delivered by the thread that delivered the one before it.
  static bool continues_ordered_span(const Step& step, int row) {
    return row > 0 && row < step.size() && step.tokens[row].span == step.tokens[row - 1].span &&
           step.tokens[row].span->in_order;
  }

  void compute_logits(Step& step) {
    const Rows logits = logits_.rows();
    projector_.run(step, normalized(step.residual, weights_.output_norm), {{&weights_.output, logits}});
    if (const float cap = model_.config.logit_softcap; cap > 0)
      step.worker.parallel_for(step.size(),
                               [&](int row) { model_.kernels.soft_cap(logits[row], cap, model_.vocabulary()); });
  }

  void deliver(const Step& step, int row, const LogitsSink& sink) const {
    const BatchToken& token = step.tokens[row];
    std::span<float> values(logits_.rows()[row], weights_.output.matrix.rows);
    if (token.span->hidden) {
      const int hidden_size = model_.config.hidden_size;
      values = std::span(step.residual[row], hidden_size);
      if (!weights_.output_norm.empty())
        model_.normalize(values.data(), weights_.output_norm.data(), hidden_size, values.data());
    }
    sink(static_cast<int>(token.span - step.batch.data()), token.index, values);
  }

  const Model& model_;
  const Weights& weights_;
  Projector& projector_;
  ScratchRows logits_;  // [token][vocabulary]
};

}  // namespace ix
