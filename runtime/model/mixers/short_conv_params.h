// The hyperparameters and tensors of a gated short convolution layer, as in LFM2.
#pragma once

#include <numeric>

#include "runtime/model/base_config.h"
#include "runtime/model/mixers/recurrent_state.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct ShortConvConfig {
  int channels = 0, conv_kernel = 0;
  int channels_per_task = 0;  // it has no heads, so RecurrentScan treats this many channels as one

  ShortConvConfig(const ArchitectureKeys& keys, const BaseConfig& model)
      : channels(model.hidden_size),
        conv_kernel(keys.size("shortconv.l_cache", BaseConfig::kMaxConvKernel)),
        channels_per_task(std::gcd(channels, 128)) {}

  // Floats for each token. It is projected to an input gate, an output gate and a value.
  [[nodiscard]] int projected_size() const { return 3 * channels; }
  [[nodiscard]] int mixer_output_size() const { return channels; }

  [[nodiscard]] RecurrentStateLayout state_layout() const {
    return {channels / channels_per_task, conv_kernel, channels_per_task, /*matrix_floats=*/0, channels_per_task};
  }
};

struct ShortConvWeights {
  Linear in, out;
  std::vector<float> conv;  // [head][tap][channel]

  ShortConvWeights(TensorBinder& tensors, const ShortConvConfig& config) {
    in = tensors.linear("shortconv.in_proj", config.channels, config.projected_size());
    const std::vector<float> stored = tensors.floats("shortconv.conv.weight", config.conv_kernel, config.channels);
    for (int first = 0; first < config.channels; first += config.channels_per_task)
      append_conv_weights(stored, config.conv_kernel, {{first, config.channels_per_task}}, conv);
    out = tensors.linear("shortconv.out_proj", config.channels, config.channels);
  }

  std::vector<Linear*> linears() { return {&in, &out}; }
};

}  // namespace ix
