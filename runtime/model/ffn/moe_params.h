// The hyperparameters and tensors of a mixture-of-experts (MoE) layer.
#pragma once

#include "runtime/model/ffn/dense_params.h"

namespace ix {

// What makes scores of the router's logits. The values are those of llama.cpp's llama_expert_gating_func_type.
enum class RouterScoring { Softmax = 1, Sigmoid = 2, SqrtSoftplus = 4 };

// The same for all of a model's MoE layers.
struct MoeConfig {
  static constexpr int kMaxExperts = 1024;

  int count = 0;                          // of routed experts; 0: the model is dense
  int top_k = 0;                          // how many of them a token goes to
  int ffn_size = 0, shared_ffn_size = 0;  // of a routed expert, and of the shared experts as one
  int latent_size = 0;                    // if positive, the routed experts read and write a projection of this size
  int groups = 1, top_groups = 1;         // group-limited routing: the top-k come from the best groups only
  RouterScoring scoring = RouterScoring::Softmax;
  bool normalized = false;  // the top-k weights add up to 1, before `scale`
  float scale = 1;

  MoeConfig() = default;
  MoeConfig(const ArchitectureKeys& keys, const BaseConfig& model) {
    const Architecture& architecture = model.architecture;
    count = keys.count("expert_count", kMaxExperts);
    if (count == 0) return;
    if (architecture.norms != NormPlacement::Pre && !architecture.experts_beside_ffn)
      keys.out_of_range("expert_count", count);
    top_k = keys.size("expert_used_count", count);
    ffn_size = keys.size("expert_feed_forward_length", BaseConfig::kMaxSize);
    shared_ffn_size = keys.count("expert_shared_feed_forward_length", BaseConfig::kMaxSize);
    if (shared_ffn_size == 0) shared_ffn_size = ffn_size * keys.count("expert_shared_count", kMaxExperts);
    latent_size = keys.count("moe_latent_size", architecture.experts_beside_ffn ? 0 : model.hidden_size);
    groups = std::max(1, keys.count("expert_group_count", count));
    if (groups > 1) top_groups = keys.size("expert_group_used_count", groups);
    if (count % groups != 0 || count / groups * top_groups < top_k) keys.out_of_range("expert_group_count", groups);
    const int function = keys.count("expert_gating_func", static_cast<int>(RouterScoring::SqrtSoftplus));
    if (function == 3) keys.out_of_range("expert_gating_func", function);
    if (architecture.sigmoid_routing) scoring = RouterScoring::Sigmoid;
    if (function != 0) scoring = static_cast<RouterScoring>(function);
    normalized = keys.find<bool>("expert_weights_norm").value_or(architecture.normalized_routing);
    scale = keys.positive("expert_weights_scale", 1);
  }
};

struct MoeWeights {
  Linear router;
  std::vector<float> selection_bias;  // affects which experts are chosen, but not their weights; may be empty
  std::vector<int> routing_table;     // [token id][top_k]; if it is not empty, the router only weighs these experts
  FfnWeights experts;
  FfnWeights shared;              // the shared expert, or the dense FFN beside the experts; may not exist
  Linear shared_gate;             // one logit, whose sigmoid scales the shared expert; may not exist
  Linear latent_down, latent_up;  // before and after the routed experts; may not exist
  // Only where the experts run beside a dense FFN. Elsewhere, every input has the layer's FFN norm.
  std::vector<float> router_norm, experts_norm, experts_post_norm, shared_post_norm;

  MoeWeights(TensorBinder& tensors, const BaseConfig& model, const MoeConfig& config, int shared_ffn_size) {
    const Architecture& architecture = model.architecture;
    if (shared_ffn_size > 0)
      shared = FfnWeights(tensors, model, architecture.experts_beside_ffn ? "" : "_shexp", shared_ffn_size);
    selection_bias = tensors.optional_floats("exp_probs_b.bias", config.count);
    tensors.ignore("exp_probs_b_vl.");  // for an image's tokens
    experts = FfnWeights(tensors, model, "_exps", config.ffn_size, config.count, config.latent_size);
    if (config.latent_size > 0) {
      latent_down = tensors.linear("ffn_latent_down", model.hidden_size, config.latent_size);
      latent_up = tensors.linear("ffn_latent_up", config.latent_size, model.hidden_size);
    }
    if (architecture.gated_shared_expert) shared_gate = tensors.linear("ffn_gate_inp_shexp", model.hidden_size, 1);
    if (!architecture.experts_beside_ffn) {
      router = tensors.linear("ffn_gate_inp", model.hidden_size, config.count);
      return;
    }
    // Here ffn_gate_inp.scale holds the weights of the router's norm, not the scale of the matrix.
    const Matrix matrix = tensors.matrix("ffn_gate_inp", model.hidden_size, config.count);
    router = {matrix, 1, file_bytes(matrix), {}, {1 / std::sqrt(static_cast<float>(model.hidden_size))}};
    router_norm = tensors.floats("ffn_gate_inp.scale", model.hidden_size);
    experts_norm = tensors.norm("pre_ffw_norm_2", model.hidden_size);
    shared_post_norm = tensors.norm("post_ffw_norm_1", model.hidden_size);
    experts_post_norm = tensors.norm("post_ffw_norm_2", model.hidden_size);
  }

  void bind_routing_table(TensorBinder& tensors, const MoeConfig& config, int vocabulary) {
    routing_table = tensors.indices("ffn_gate_tid2eid.weight", config.top_k, config.count, vocabulary);
  }
};

}  // namespace ix
