// The hyperparameters and tensors of a Gated DeltaNet layer, as in Qwen3-Next and Qwen3.5.
#pragma once

#include "runtime/model/base_config.h"
#include "runtime/model/mixers/recurrent_state.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct DeltaNetConfig {
  int value_heads = 0, key_heads = 0;  // several value heads share a head of keys and queries
  int head_k_dim = 0, head_v_dim = 0, conv_kernel = 0;

  // GGUF borrows Mamba's keys for these.
  explicit DeltaNetConfig(const ArchitectureKeys& keys) {
    value_heads = keys.size("ssm.time_step_rank", BaseConfig::kMaxHeads);
    key_heads = keys.size("ssm.group_count", value_heads);
    const int values = keys.size("ssm.inner_size", value_heads * BaseConfig::kMaxHeadDim);
    if (value_heads % key_heads != 0 || values % value_heads != 0) keys.out_of_range("ssm.time_step_rank", value_heads);
    head_v_dim = values / value_heads;
    head_k_dim = keys.size("ssm.state_size", BaseConfig::kMaxHeadDim);
    conv_kernel = keys.size("ssm.conv_kernel", BaseConfig::kMaxConvKernel);
  }

  static bool replaces_attention(const ArchitectureKeys& keys, int layer) {
    if (const std::optional<bool> listed = keys.at_layer<bool>("attention.recurrent_layers", layer)) return *listed;
    return (layer + 1) % keys.size("full_attention_interval", kMaxLayers, 4) != 0;
  }

  // Floats for each token. It is projected to queries, keys and values, output gates, and two numbers for each head.
  [[nodiscard]] int mixer_output_size() const { return value_heads * head_v_dim; }
  [[nodiscard]] int qkv_size() const { return 2 * key_heads * head_k_dim + mixer_output_size(); }
  [[nodiscard]] int projected_size() const { return qkv_size() + mixer_output_size() + 2 * value_heads; }

  [[nodiscard]] int padded_value_dim() const { return round_up(head_v_dim, DeltaTask::kColumnUnit); }
  // A record is the head's query, key and value, then beta and the decay.
  [[nodiscard]] RecurrentStateLayout state_layout() const {
    const int channels = 2 * head_k_dim + head_v_dim;
    return {value_heads, conv_kernel, channels, head_k_dim * padded_value_dim(), channels + 2};
  }
};

struct DeltaNetWeights {
  // Where a head's inputs lie in a token's projected row, which has the outputs of the four projections side by side.
  struct HeadColumns {
    int query = 0, key = 0, value = 0, gate = 0, beta = 0, alpha = 0;
  };

  Linear qkv, gate, beta, alpha;  // Qwen3-Next's files have gate within qkv, and alpha within beta
  Linear out;
  std::vector<HeadColumns> columns;           // [value head]
  std::vector<float> conv;                    // [value head][tap][query, key, value]
  std::vector<float> decay_rates, dt_biases;  // [value head]: the decay is exp(rate * softplus(alpha + dt_bias))
  std::vector<float> norm;

  DeltaNetWeights(TensorBinder& tensors, const BaseConfig& model, const DeltaNetConfig& config) {
    const auto [heads, key_heads, head_k_dim, head_v_dim, conv_kernel] = config;
    const int qkv_size = config.qkv_size(), gates = config.mixer_output_size();
    tensors.allow_fused("attn_qkv_gate", {{"attn_qkv", qkv_size}, {"attn_gate", gates}});
    tensors.allow_fused("ssm_beta_alpha", {{"ssm_beta", heads}, {"ssm_alpha", heads}});
    // These two are interleaved, not just fused: all the rows that belong to a key head lie together.
    const bool interleaves_gate = tensors.has_weights("ssm_in"), interleaves_alpha = tensors.has_weights("ssm_ba");
    const auto projection = [&](const char* name, int rows) { return tensors.linear(name, model.hidden_size, rows); };
    qkv = interleaves_gate ? projection("ssm_in", qkv_size + gates) : projection("attn_qkv", qkv_size);
    if (!interleaves_gate) gate = projection("attn_gate", gates);
    beta = interleaves_alpha ? projection("ssm_ba", 2 * heads) : projection("ssm_beta", heads);
    if (!interleaves_alpha) alpha = projection("ssm_alpha", heads);

    const std::vector<float> stored_conv = tensors.floats("ssm_conv1d.weight", conv_kernel, qkv_size);
    const int group = heads / key_heads;
    const bool is_tiled = model.architecture.tiled_value_heads;
    for (int head = 0; head < heads; ++head) {
      const int key_head = is_tiled ? head % key_heads : head / group;
      const int in_group = is_tiled ? head / key_heads : head % group;
      HeadColumns at = {.query = key_head * head_k_dim,
                        .key = (key_heads + key_head) * head_k_dim,
                        .value = 2 * key_heads * head_k_dim + head * head_v_dim,
                        .gate = qkv_size + head * head_v_dim};
      // The convolution's channels are never interleaved.
      append_conv_weights(stored_conv, conv_kernel,
                          {{at.query, head_k_dim}, {at.key, head_k_dim}, {at.value, head_v_dim}}, conv);
      if (interleaves_gate) {
        at.query = key_head * (qkv_size + gates) / key_heads;
        at.key = at.query + head_k_dim;
        at.value = at.key + head_k_dim + in_group * head_v_dim;
        at.gate = at.value + group * head_v_dim;
      }
      at.beta = qkv_size + gates + (interleaves_alpha ? 2 * group * key_head + in_group : head);
      at.alpha = at.beta + (interleaves_alpha ? group : heads);
      columns.push_back(at);
    }
    decay_rates = tensors.floats("ssm_a", heads);
    dt_biases = tensors.floats("ssm_dt.bias", heads);
    norm = tensors.norm("ssm_norm", head_v_dim);
    out = tensors.linear("ssm_out", config.mixer_output_size(), model.hidden_size);
  }

  std::vector<Linear*> linears() { return {&qkv, &gate, &beta, &alpha, &out}; }
};

}  // namespace ix
