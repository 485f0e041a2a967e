// The pooling head of an embedding model: from the tokens' last hidden states to one vector.
#pragma once

#include <cassert>
#include <span>
#include <vector>

#include "runtime/model/model_plan.h"

namespace ix {

// A reranker's classifier reads the one token that has seen the whole text.
inline Pooling pooled_tokens(const Config& config) {
  if (config.pooling != Pooling::Rank) return config.pooling;
  return config.architecture.is_encoder ? Pooling::First : Pooling::Last;
}

// Then the last layer needs only the other tokens' keys and values, which saves an eighth of MiniLM's work.
inline bool pools_only_cls(const Config& config) {
  return config.architecture.is_encoder && pooled_tokens(config) == Pooling::First;
}

// Whether every token must go through the model, and not only the last. An encoder's tokens attend to each other, so no
// cached prefix can stand in for some.
inline bool pooling_needs_every_token(const Config& config) {
  return pooled_tokens(config) != Pooling::Last || config.architecture.is_encoder;
}

// Adds the hidden state of token `index`, of a text of `count` tokens, to `pooled`, which starts empty.
inline void pool_hidden_state(const ModelPlan& model, int index, int count, std::span<const float> hidden,
                              std::vector<float>& pooled) {
  const Pooling pooling = pooled_tokens(model.config);
  assert(pooling != Pooling::None && std::ssize(hidden) == model.config.hidden_size);
  pooled.resize(hidden.size());
  if (pooling == Pooling::First && index != 0) return;
  if (pooling == Pooling::Last && index != count - 1) return;
  const float weight = pooling == Pooling::Mean ? 1 / static_cast<float>(count) : 1;
  model.kernels.add_weighted(hidden.data(), weight, model.config.hidden_size, pooled.data());
}

}  // namespace ix
