// A reranker's head: from one token's last hidden state to the logit that a document answers a query.
#pragma once

#include <cmath>
#include <span>
#include <vector>

#include "core/rounded_math.h"
#include "runtime/model/base_config.h"
#include "runtime/model/heads/float_layer.h"

namespace ix {

// If set, the model's authors give its logit as the score, and not the sigmoid of that.
inline constexpr const char* kScoresAreLogitsKey = "inference_x.rerank.scores_are_logits";

class Classifier {
 public:
  Classifier() = default;

  // A decoder may rerank without one, by its LM head's logits for "yes" and "no".
  Classifier(TensorBinder& tensors, const BaseConfig& model) {
    const bool is_encoder = model.architecture.is_encoder;
    if (!tensors.has_weights("cls.output")) {
      if (is_encoder && model.pooling == Pooling::Rank)
        fail("this model has no classification head, so it cannot rerank; use a cross-encoder");
      return;
    }
    const int labels = tensors.rows_of("cls.output.weight");
    if (labels > (is_encoder ? 1 : 2)) fail("this model classifies texts into {} labels; use a reranker", labels);
    if (is_encoder && !tensors.has_weights("cls"))
      fail(
          "this reranker lacks BERT's pooler, which llama.cpp's converter drops, so its scores would be wrong; give "
          "the original repository with -hf");
    if (is_encoder) pooler_ = FloatLayer(tensors, "cls", model.hidden_size, model.hidden_size);
    output_ = FloatLayer(tensors, "cls.output", model.hidden_size, labels);
  }

  [[nodiscard]] bool exists() const { return output_.exists(); }

  [[nodiscard]] float logit(std::span<const float> hidden, const KernelTable& kernels) const {
    std::vector<float> pooled(hidden.begin(), hidden.end());
    if (pooler_.exists()) {
      pooled = pooler_.apply(hidden, kernels);
      for (float& value : pooled) value = rounded::tanh(value);
    }
    // Two labels are "yes" and "no", whose softmax is the sigmoid of their difference.
    const std::vector<float> logits = output_.apply(pooled, kernels);
    return logits.size() == 2 ? logits[0] - logits[1] : logits[0];
  }

 private:
  FloatLayer pooler_, output_;
};

}  // namespace ix
