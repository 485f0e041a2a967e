// The baseline model's next-token distributions on some passages. A modified model is measured against them by KL
// divergence, as with llama-perplexity --kl-divergence.
#pragma once

#include <cassert>
#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/model/scratch_sequence.h"

namespace ix {

using Passages = std::vector<std::vector<Token>>;  // all of one length

struct KlStats {
  double divergence = 0;  // the mean KL divergence
  double same_top = 0;    // the fraction of positions with the same top token
};

class ReferenceLogits {
 public:
  // Scores each passage from the position `first_scored` on. With `resumable`, it also keeps each layer's input, so
  // that measure() can start at the first layer that has changed.
  ReferenceLogits(const Model& model, Passages passages, int first_scored, bool resumable)
      : passages_(std::move(passages)), first_scored_(first_scored), scored_(passages_[0].size() - first_scored) {
    distributions_.resize(passages_.size() * scored_);
    const size_t hidden_size = model.config.hidden_size;
    ModelRunner runner(model);
    if (resumable) {
      layer_inputs_.resize(model.config.layers.size());
      runner.before_layer = [&](int layer, Rows residual) {
        for (size_t t = 0; t < passages_[0].size(); ++t)
          layer_inputs_[layer].insert(layer_inputs_[layer].end(), residual[t], residual[t] + hidden_size);
      };
    }
    prefill_passages(
        model, runner, [](size_t /*passage*/) {},
        [&](size_t sample, std::span<const float> probs) {
          Distribution& expected = distributions_[sample];
          for (size_t token = 0; token < probs.size(); ++token)
            if (probs[token] > kMinProb) expected.likely.emplace_back(token, probs[token]);
          expected.top = std::ranges::max_element(probs) - probs.begin();
        });
  }

  // `jitter` perturbs the input of `first_layer` by that fraction, to measure the noise floor that rounding causes.
  [[nodiscard]] KlStats measure(const Model& model, int first_layer = 0, float jitter = 0) const {
    assert(first_layer == 0 || !layer_inputs_.empty());
    std::vector<KlStats> losses(distributions_.size());
    const size_t hidden_size = model.config.hidden_size;
    const size_t length = passages_[0].size();
    size_t current = 0;
    // A layer that reads an earlier layer's KV cache needs that layer to run too.
    for (int layer = first_layer; layer < std::ssize(model.config.layers); ++layer)
      first_layer = std::min(first_layer, model.config.kv_source(layer));
    ModelRunner runner(model);
    runner.first_layer = first_layer;
    runner.before_layer = [&](int layer, Rows residual) {
      if (layer != first_layer) return;
      for (size_t t = 0; t < length; ++t) {
        if (layer > 0)
          std::copy_n(&layer_inputs_[layer][(current * length + t) * hidden_size], hidden_size, residual[t]);
        if (jitter == 0) continue;
        for (size_t i = 0; i < hidden_size; ++i) residual[t][i] *= (i * i + t) % 3 == 0 ? 1 + jitter : 1 - jitter;
      }
    };
    prefill_passages(
        model, runner, [&](size_t passage) { current = passage; },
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

  // Calls begin(passage) before each passage, and use(sample, probabilities) for each scored position. A passage must
  // fit in one prefill chunk, because before_layer expects all its tokens at once.
  template <class Begin, class Use>
  void prefill_passages(const Model& model, ModelRunner& runner, const Begin& begin, const Use& use) const {
    const ScratchSequence sequence(model, static_cast<int>(passages_[0].size()));
    for (size_t passage = 0; passage < passages_.size(); ++passage) {
      begin(passage);
      sequence.prefill(runner, passages_[passage], 0, first_scored_, [&](int token, std::span<float> logits) {
        model.kernels.softmax(logits.data(), 1, static_cast<int>(logits.size()), logits.data());
        use(passage * scored_ + token - first_scored_, logits);
      });
    }
  }

  Passages passages_;
  int first_scored_;
  size_t scored_;
  std::vector<Distribution> distributions_;
  std::vector<std::vector<float>> layer_inputs_;  // [layer][passage][token][hidden_size]
};

}  // namespace ix
