// The hyperparameters and tensors of a Mamba-2 layer, as in Granite 4 H and Nemotron-H.
#pragma once

#include <numeric>

#include "runtime/model/base_config.h"
#include "runtime/model/mixers/recurrent_state.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct Mamba2Config {
  int heads = 0, groups = 0;  // the heads of a group share B and C
  int head_dim = 0, state_size = 0, conv_kernel = 0;
  // RecurrentScan treats this many heads of a group as one, since each of its heads convolves B and C for itself.
  int heads_per_task = 0;

  explicit Mamba2Config(const ArchitectureKeys& keys) {
    heads = keys.size("ssm.time_step_rank", BaseConfig::kMaxHeads);
    groups = keys.size("ssm.group_count", heads);
    if (heads % groups != 0) keys.out_of_range("ssm.group_count", groups);
    const int inner_size = keys.size("ssm.inner_size", heads * BaseConfig::kMaxHeadDim);
    if (inner_size % (heads * SelectiveScanTask::kColumnUnit) != 0)
      fail("the size of this model's Mamba heads is no multiple of {}, which is not supported; use another model",
           SelectiveScanTask::kColumnUnit);
    head_dim = inner_size / heads;
    state_size = keys.size("ssm.state_size", BaseConfig::kMaxHeadDim);
    conv_kernel = keys.size("ssm.conv_kernel", BaseConfig::kMaxConvKernel);
    heads_per_task = std::gcd(heads / groups, 4);
  }

  // Floats for each token. It is projected to the gate z, then x, B and C, which are convolved, and then dt.
  [[nodiscard]] int mixer_output_size() const { return heads * head_dim; }
  [[nodiscard]] int conv_size() const { return mixer_output_size() + 2 * groups * state_size; }
  [[nodiscard]] int projected_size() const { return mixer_output_size() + conv_size() + heads; }

  // Where a task's inputs lie among the convolution's channels.
  struct Channels {
    int x, b, c;
  };
  [[nodiscard]] Channels channels_of(int task) const {
    const int b = mixer_output_size() + task * heads_per_task / (heads / groups) * state_size;
    return {task * task_dim(), b, b + groups * state_size};
  }

  [[nodiscard]] int task_dim() const { return heads_per_task * head_dim; }
  [[nodiscard]] int task_channels() const { return task_dim() + 2 * state_size; }
  [[nodiscard]] int head_state_floats() const { return SelectiveScanTask::state_floats(state_size, head_dim); }
  // A record is the task's x, B and C, then each head's dt and decay.
  [[nodiscard]] RecurrentStateLayout state_layout() const {
    return {heads / heads_per_task, conv_kernel, task_channels(), heads_per_task * head_state_floats(),
            task_channels() + 2 * heads_per_task};
  }
};

struct Mamba2Weights {
  Linear in, out;
  std::vector<float> conv;                    // [task][tap][x, B, C]
  std::vector<float> conv_bias;               // [task][x, B, C]; may be empty
  std::vector<float> decay_rates, dt_biases;  // [head]: the paper's A, and what is added to dt before its softplus
  std::vector<float> skip_weights;            // [head]: the paper's D
  std::vector<float> norm;

  Mamba2Weights(TensorBinder& tensors, const BaseConfig& model, const Mamba2Config& config) {
    in = tensors.linear("ssm_in", model.hidden_size, config.projected_size());
    const std::vector<float> stored = tensors.floats("ssm_conv1d.weight", config.conv_kernel, config.conv_size());
    const std::vector<float> stored_bias = tensors.optional_floats("ssm_conv1d.bias", config.conv_size());
    for (int task = 0; task < config.heads / config.heads_per_task; ++task) {
      const auto [x, b, c] = config.channels_of(task);
      const auto ranges = {std::pair{x, config.task_dim()}, {b, config.state_size}, {c, config.state_size}};
      append_conv_weights(stored, config.conv_kernel, ranges, conv);
      if (!stored_bias.empty()) append_conv_weights(stored_bias, 1, ranges, conv_bias);
    }
    decay_rates = tensors.floats("ssm_a", 1, config.heads);
    dt_biases = tensors.floats("ssm_dt.bias", config.heads);
    skip_weights = tensors.floats("ssm_d", 1, config.heads);
    norm = tensors.floats("ssm_norm.weight", config.mixer_output_size() / config.groups, config.groups);
    out = tensors.linear("ssm_out", config.mixer_output_size(), model.hidden_size);
  }

  std::vector<Linear*> linears() { return {&in, &out}; }
};

}  // namespace ix
