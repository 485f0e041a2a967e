// The baseline model's next-token distributions on some passages. A modified model is measured against them by KL
// divergence, as with llama-perplexity --kl-divergence.
#pragma once

#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "runtime/model/scratch_sequence.h"

namespace ix {

using Passages = std::vector<std::vector<Token>>;  // all of one length

struct KlStats {
  double divergence = 0;  // the mean KL divergence
  double same_top = 0;    // the fraction of positions with the same top token
};

// Sees or changes a token's residual before the layer `next`, which may be one past the last.
using ResidualHook = std::function<void(size_t passage, int next, size_t token, float* residual)>;

// A passage fits in one chunk of prefill. All its tokens ask for logits, so that none is dropped on the way, and its
// rows are its positions.
template <class Use>
void prefill_passage(const Model& model, ModelRunner& runner, const std::vector<Token>& passage, const Use& use) {
  ScratchSequence(model, static_cast<int>(passage.size())).prefill(runner, passage, 0, 0, use);
}

// Calls visit(linear, its input for one token), on one thread, for the positions from `first` on.
template <class Report, class Visit>
void observe_inputs(const Model& model, const Passages& passages, int first, const Report& report, const Visit& visit) {
  ModelRunner runner(model);
  std::vector<float> row;
  runner.projector().observer = [&](const Linear& linear, Rows in, int tokens, const float* norm) {
    for (int t = first; t < tokens; ++t) {
      row.assign(in[t], in[t] + linear.matrix.columns);
      if (norm != nullptr) model.normalize(in[t], norm, linear.matrix.columns, row.data());
      visit(linear, std::span<const float>(row));
    }
  };
  for (size_t i = 0; i < passages.size(); ++i) {
    report(double(i) / double(passages.size()));
    prefill_passage(model, runner, passages[i], [](int /*token*/, std::span<float> /*logits*/) {});
  }
}

class ReferenceLogits {
 public:
  // Scores each passage from the position `first_scored` on.
  ReferenceLogits(const Model& model, Passages passages, int first_scored, const ResidualHook& hook = {})
      : passages_(std::move(passages)), first_scored_(first_scored), scored_(passages_[0].size() - first_scored) {
    distributions_.resize(passages_.size() * scored_);
    ModelRunner runner(model);
    run(model, runner, hook, [&](size_t sample, std::span<const float> probs) {
      Distribution& expected = distributions_[sample];
      for (size_t token = 0; token < probs.size(); ++token)
        if (probs[token] > kMinProb) expected.likely.emplace_back(token, probs[token]);
      expected.top = std::ranges::max_element(probs) - probs.begin();
    });
  }

  // Only for what the hook sees. It has to supply the first layer's input.
  void run_layers(const Model& model, int first, int end, const ResidualHook& hook) const {
    ModelRunner runner(model);
    runner.first_layer = first;
    runner.end_layer = end;
    run(model, runner, hook, {});
  }

  // The hook has to supply the input of a `first_layer` other than 0.
  [[nodiscard]] KlStats measure(const Model& model, int first_layer = 0, const ResidualHook& hook = {}) const {
    std::vector<KlStats> losses(distributions_.size());
    ModelRunner runner(model);
    runner.first_layer = first_layer;
    run(model, runner, hook,
        [&](size_t sample, std::span<const float> probs) { losses[sample] = compare(distributions_[sample], probs); });
    KlStats mean;
    for (const KlStats& loss : losses) {
      mean.divergence += loss.divergence / double(losses.size());
      mean.same_top += loss.same_top / double(losses.size());
    }
    if (!std::isfinite(mean.divergence)) fail("{}", kNotANumber);
    return mean;
  }

 private:
  static constexpr float kMinProb = 1e-5f;  // less likely tokens are pooled into one tail, to save memory

  struct Distribution {
    std::vector<std::pair<Token, float>> likely;
    ptrdiff_t top = 0;
  };

  static KlStats compare(const Distribution& expected, std::span<const float> probs) {
    constexpr double kEpsilon = 1e-12;
    double divergence = 0, expected_tail = 1, actual_tail = 1;
    for (const auto& [token, p] : expected.likely) {
      divergence += p * std::log(p / (probs[token] + kEpsilon));
      expected_tail -= p;
      actual_tail -= probs[token];
    }
    if (expected_tail > kMinProb)
      divergence += expected_tail * std::log(expected_tail / std::max<double>(actual_tail, kMinProb));
    return {divergence, std::ranges::max_element(probs) - probs.begin() == expected.top ? 1.0 : 0.0};
  }

  // Calls use(sample, probabilities) for each scored position.
  void run(const Model& model, ModelRunner& runner, const ResidualHook& hook,
           const std::function<void(size_t, std::span<const float>)>& use) const {
    for (size_t passage = 0; passage < passages_.size(); ++passage) {
      runner.between_layers = [&](int next, Rows residual) {
        for (size_t t = 0; hook && t < passages_[passage].size(); ++t) hook(passage, next, t, residual[t]);
      };
      prefill_passage(model, runner, passages_[passage], [&](int token, std::span<float> logits) {
        if (token < first_scored_) return;
        model.kernels.softmax(logits.data(), 1, static_cast<int>(logits.size()), logits.data());
        use(passage * scored_ + token - first_scored_, logits);
      });
    }
  }

  Passages passages_;
  int first_scored_;
  size_t scored_;
  std::vector<Distribution> distributions_;
};

}  // namespace ix
