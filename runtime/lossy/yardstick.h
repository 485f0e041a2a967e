// A model's predictions on some pieces of text, against which changed copies of it are measured.
#pragma once

#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/model/scratch_sequence.h"

namespace ix {

using Passages = std::vector<std::vector<Token>>;

struct Loss {
  double divergence = 0, same_top = 0;  // the mean KL divergence, and the share of tokens with the same likeliest
};

class Yardstick {
 public:
  // Scores the passages from `first_scored` on. With `resumable`, a change to one layer costs only the layers from
  // there.
  Yardstick(const Model& model, Passages passages, int first_scored, bool resumable)
      : passages_(std::move(passages)), first_scored_(first_scored), scored_(passages_[0].size() - first_scored) {
    expected_.resize(passages_.size() * scored_);
    const size_t width = model.config.width;
    Transformer transformer(model);
    if (resumable) {
      inputs_.resize(model.config.layers.size());
      transformer.before_layer = [&](int layer, Rows residual) {
        for (size_t t = 0; t < passages_[0].size(); ++t)
          inputs_[layer].insert(inputs_[layer].end(), residual[t], residual[t] + width);
      };
    }
    read(
        model, transformer, [](size_t /*passage*/) {},
        [&](size_t sample, std::span<const float> odds) {
          Expected& expected = expected_[sample];
          for (size_t token = 0; token < odds.size(); ++token)
            if (odds[token] > kLeastOdds) expected.likely.emplace_back(token, odds[token]);
          expected.top = std::ranges::max_element(odds) - odds.begin();
        });
  }

  // `jitter` shakes the first layer's input, to show what rounding alone makes of any change there.
  [[nodiscard]] Loss measure(const Model& model, int first_layer = 0, float jitter = 0) const {
    std::vector<Loss> losses(expected_.size());
    const size_t width = model.config.width, length = passages_[0].size();
    size_t current = 0;
    // Layers that share keys need them made again.
    for (int layer = first_layer; layer < std::ssize(model.config.layers); ++layer)
      first_layer = std::min(first_layer, model.config.kv_source(layer));
    Transformer transformer(model);
    transformer.first_layer = first_layer;
    transformer.before_layer = [&](int layer, Rows residual) {
      for (size_t t = 0; layer == first_layer && t < length; ++t) {
        if (layer > 0) std::copy_n(&inputs_[layer][(current * length + t) * width], width, residual[t]);
        for (size_t i = 0; jitter != 0 && i < width; ++i)
          residual[t][i] *= (i * i + t) % 3 == 0 ? 1 + jitter : 1 - jitter;
      }
    };
    read(
        model, transformer, [&](size_t passage) { current = passage; },
        [&](size_t sample, std::span<const float> odds) { losses[sample] = compare(expected_[sample], odds); });
    Loss mean;
    for (const Loss& loss : losses)
      mean.divergence += loss.divergence / double(losses.size()),
          mean.same_top += loss.same_top / double(losses.size());
    if (!std::isfinite(mean.divergence)) fail("{}", kNotANumber);
    return mean;
  }

 private:
  static constexpr float kLeastOdds = 1e-5f;  // the rarer tokens count as one

  struct Expected {
    std::vector<std::pair<Token, float>> likely;
    ptrdiff_t top = 0;
  };

  static Loss compare(const Expected& expected, std::span<const float> odds) {
    constexpr double kTiny = 1e-12;
    double divergence = 0, rest = 1, own_rest = 1;
    for (const auto& [token, p] : expected.likely)
      divergence += p * std::log(p / (odds[token] + kTiny)), rest -= p, own_rest -= odds[token];
    if (rest > kLeastOdds) divergence += rest * std::log(rest / std::max<double>(own_rest, kLeastOdds));
    return {divergence, std::ranges::max_element(odds) - odds.begin() == expected.top ? 1.0 : 0.0};
  }

  // A passage is one step, so the model's chunk must hold it.
  template <class Begin, class Use>
  void read(const Model& model, Transformer& transformer, const Begin& begin, const Use& use) const {
    const ScratchSequence sequence(model, static_cast<int>(passages_[0].size()));
    for (size_t passage = 0; passage < passages_.size(); ++passage) {
      begin(passage);
      sequence.read(transformer, passages_[passage], 0, first_scored_, [&](int token, std::span<float> logits) {
        model.kernels.softmax(logits.data(), 1, static_cast<int>(logits.size()), logits.data());
        use(passage * scored_ + token - first_scored_, logits);
      });
    }
  }

  Passages passages_;
  int first_scored_;
  size_t scored_;
  std::vector<Expected> expected_;
  std::vector<std::vector<float>> inputs_;  // [layer][passage][token][width]
};

}  // namespace ix
