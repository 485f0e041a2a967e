// The tensors of a feed-forward network: a layer's dense FFN, a shared expert, or a stack of routed experts.
#pragma once

#include <array>

#include "runtime/model/base_config.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct FfnWeights {
  Linear gate, up, down;  // an ungated FFN has no gate

  FfnWeights() = default;
  // `suffix` ends the tensors' names, and `count` is the number of experts.
  FfnWeights(TensorBinder& tensors, const BaseConfig& model, const std::string& suffix, int ffn_size, int count = 1) {
    tensors.allow_fused("ffn_gate_up" + suffix, {{"ffn_gate" + suffix, ffn_size}, {"ffn_up" + suffix, ffn_size}});
    if (!model.architecture.ungated_ffn || count > 1)
      gate = tensors.linear("ffn_gate" + suffix, model.hidden_size, ffn_size, count);
    up = tensors.linear("ffn_up" + suffix, model.hidden_size, ffn_size, count);
    down = tensors.linear("ffn_down" + suffix, ffn_size, model.hidden_size, count);
    down.scale_by(model.residual_scale);
  }

  [[nodiscard]] std::array<const Linear*, 3> parts() const { return {&gate, &up, &down}; }
};

}  // namespace ix
