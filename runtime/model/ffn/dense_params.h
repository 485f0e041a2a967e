// The tensors of a feed-forward network: a layer's dense FFN, a shared expert, or a stack of routed experts.
#pragma once

#include <array>

#include "runtime/model/base_config.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct FfnWeights {
  Linear gate, up, down;  // an ungated FFN has no gate

  FfnWeights() = default;
  // `suffix` ends the tensors' names, and `count` is the number of experts. Those may work on a latent of the input.
  FfnWeights(TensorBinder& tensors, const BaseConfig& model, const std::string& suffix, int ffn_size, int count = 1,
             int latent_size = 0) {
    const int width = latent_size > 0 ? latent_size : model.hidden_size;
    tensors.allow_fused("ffn_gate_up" + suffix, {{"ffn_gate" + suffix, ffn_size}, {"ffn_up" + suffix, ffn_size}});
    if (!model.architecture.ungated_ffn) gate = tensors.linear("ffn_gate" + suffix, width, ffn_size, count);
    up = tensors.linear("ffn_up" + suffix, width, ffn_size, count);
    down = tensors.linear("ffn_down" + suffix, ffn_size, width, count);
    down.scale_by(model.residual_scale);
  }

  [[nodiscard]] std::array<const Linear*, 3> parts() const { return {&gate, &up, &down}; }
};

}  // namespace ix
