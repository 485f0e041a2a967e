// The matrices around latent attention. It is always absorbed: queries are carried into the latent's space and results
// out of it, so that the heads' own keys and values never exist.
#pragma once

#include <cstring>

#include "runtime/model/projector.h"
#include "runtime/model/stack_projector.h"

namespace ix {

class LatentHeads {
 public:
  LatentHeads(const Model& model, Projector& projector, StackProjector& stacks)
      : model_(model), projector_(projector), stacks_(stacks) {}

  void reserve(int tokens) {
    if (!model_.config.architecture.latent_attention) return;
    narrow_.reserve(tokens,
                    sizeof(float) * model_.config.largest([](const LayerConfig& l) { return l.latent.query_rank; }));
    outer_.reserve(tokens, sizeof(float) * model_.config.largest(&LayerConfig::outer_width));
  }

  // Each query and the key end with the part that RoPE is to turn.
  void project(Worker& worker, int layer, Rows residual, int tokens, Rows queries, Rows keys) {
    const LayerConfig& sizes = model_.config.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const Rows outer = outer_.rows(), narrow = narrow_.rows();
    if (w.narrow_query.count == 0) {
      projector_.run(worker, residual, tokens, w.attention_norm.data(), {{&w.query, outer}, {&w.key, keys}});
    } else {
      projector_.run(worker, residual, tokens, w.attention_norm.data(), {{&w.narrow_query, narrow}, {&w.key, keys}});
      projector_.run(worker, narrow, tokens, w.narrow_query_norm.data(), {{&w.query, outer}});
    }
    const size_t outer_width = sizes.latent.key_width, width = sizes.head.key_width, turning = sizes.rope_width;
    worker.share(tokens, [&](int t) {
      for (int head = 1; head <= sizes.heads; ++head)
        std::memcpy(queries[t] + head * width - turning, outer[t] + head * outer_width - turning,
                    turning * sizeof(float));
    });
    by_head(worker, w.into_latent, tokens, outer, outer_width, queries, width);
  }

  // Returns the heads' values.
  Rows expand(Worker& worker, int layer, Rows mixed, int tokens) {
    const LayerConfig& sizes = model_.config.layers[layer];
    const size_t width = sizes.head.value_width;
    if (is_turbo(model_.options.key_type))
      worker.share(tokens * sizes.heads,
                   [&](int i) { restore(layer, mixed[i / sizes.heads] + i % sizes.heads * width); });
    by_head(worker, model_.weights().layers[layer].out_of_latent, tokens, mixed, width, outer_.rows(),
            sizes.latent.value_width);
    return outer_.rows();
  }

 private:
  void by_head(Worker& worker, const Linear& stack, int tokens, Rows in, size_t in_width, Rows out, size_t out_width) {
    stacks_.run(worker, stack.count, [&](int head) {
      return MemberProduct{stack[head],  {}, in.from_column(head * in_width), out.from_column(head * out_width), tokens,
                           head * tokens};
    });
  }

  // A mixture of keys has had all done to it that they have.
  void restore(int layer, float* mixed) const {
    const LayerConfig& sizes = model_.config.layers[layer];
    model_.kernels.rotate_back(mixed, sizes.head.key_width);
    if (model_.options.key_tunings.empty()) return;
    const KeyTuning& tuning = model_.options.key_tunings[layer];
    for (int i = 0; i < sizes.latent.rank; ++i) mixed[i] = mixed[i] * tuning.query_scales[i] + tuning.centre[i];
  }

  const Model& model_;
  Projector& projector_;
  StackProjector& stacks_;
  Slots narrow_, outer_;
};

}  // namespace ix
