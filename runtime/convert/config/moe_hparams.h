// The MoE hyperparameters of a config.json, validated and written as GGUF keys.
#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "runtime/convert/config/hf_config.h"
#include "runtime/model/ffn/moe_params.h"

namespace ix {

class MoeHparams {
 public:
  uint32_t expert_count = 0, ffn_size = 0, leading_dense_layers = 0, latent_size = 0;
  int64_t shared_ffn_size = 0;  // of all the shared experts together, which are stored as one FFN

  MoeHparams() = default;  // of a dense model

  MoeHparams(const HfConfig& config, KeyWriter set)
      : expert_count(config.positive_int(expert_count_key(config))),
        ffn_size(config.positive_int(config.uses(kFfnSizeKey) ? kFfnSizeKey : "intermediate_size")) {
    set("expert_count", expert_count);
    set("expert_feed_forward_length", ffn_size);
    if (const auto dense_layers = count_dense_layers(config)) {
      leading_dense_layers = *dense_layers;
      set("leading_dense_block_count", leading_dense_layers);
    }
    latent_size = config.find_if_used<uint32_t>("moe_latent_size").value_or(0);
    if (latent_size > 0) set("moe_latent_size", latent_size);
    write_shared_experts(config, set);
    write_top_k(config, set);
    write_gating(config, set);
  }

 private:
  static constexpr const char* kFfnSizeKey = "moe_intermediate_size";

  static const char* expert_count_key(const HfConfig& config) {
    for (const char* key : {"n_routed_experts", "num_experts"})
      if (!config.json()[key].is_null()) return key;
    return "num_local_experts";
  }

  static std::optional<uint32_t> count_dense_layers(const HfConfig& config) {
    const std::string key = "mlp_layer_types";
    const JsonFile::Node& types = config.json()[key];
    if (!config.uses(key) || !types.is_array()) return config.find_if_used<uint32_t>("first_k_dense_replace");
    const auto first_sparse =
        std::find_if(types.begin(), types.end(), [](const auto& type) { return type != "dense"; });
    if (std::any_of(first_sparse, types.end(), [](const auto& type) { return type != "sparse"; }))
      config.unsupported("dense layers after sparse ones (" + key + ")");
    return static_cast<uint32_t>(first_sparse - types.begin());
  }

  // DeepSeek counts its shared experts. Qwen and Granite give the size of one, each under its own key.
  void write_shared_experts(const HfConfig& config, KeyWriter set) {
    if (config.uses("n_shared_experts")) {
      const uint32_t count = config.find_if_used<uint16_t>("n_shared_experts").value_or(0);
      set("expert_shared_count", count);
      shared_ffn_size = int64_t{count} * ffn_size;
      return;
    }
    const std::string key = "shared_expert_intermediate_size";
    const uint32_t size = config.uses(key) ? config.positive_int(key)
                                           : config.find_if_used<uint32_t>("shared_intermediate_size").value_or(0);
    if (size > 0) set("expert_shared_feed_forward_length", size);
    shared_ffn_size = size;
  }

  void write_top_k(const HfConfig& config, KeyWriter set) const {
    const uint32_t top_k = config.positive_int("num_experts_per_tok");
    if (top_k > expert_count) config.json().invalid("num_experts_per_tok", "at most the number of experts");
    set("expert_used_count", top_k);
    if (!config.uses("n_group")) return;

    const std::string method = config.find_if_used<std::string>("topk_method").value_or("group_limited_greedy");
    if (method != "greedy" && method != "group_limited_greedy") config.unsupported("the topk_method " + method);
    uint32_t groups = config.positive_int("n_group");
    uint32_t groups_used = config.positive_int("topk_group");
    if (method == "greedy" || groups_used >= groups) groups = groups_used = 1;  // GGUF's way to say "no limit"
    if (expert_count % groups != 0 || expert_count / groups * groups_used < top_k)
      config.json().invalid("n_group", "a divisor of the number of experts that leaves enough of them to choose");
    set("expert_group_count", groups);
    set("expert_group_used_count", groups_used);
  }

  static void write_gating(const HfConfig& config, KeyWriter set) {
    if (config.uses("scoring_func")) {
      const std::string function = config.find<std::string>("scoring_func").value_or("");
      constexpr std::pair<std::string_view, RouterScoring> kFunctions[] = {
          {"softmax", RouterScoring::Softmax},
          {"sigmoid", RouterScoring::Sigmoid},
          {"sqrtsoftplus", RouterScoring::SqrtSoftplus}};
      const auto* found = std::ranges::find_if(kFunctions, [&](const auto& each) { return each.first == function; });
      if (found == std::end(kFunctions)) config.unsupported("the scoring_func " + function);
      set("expert_gating_func", static_cast<uint32_t>(found->second));
    }
    if (config.uses("norm_topk_prob"))
      set("expert_weights_norm", config.find_if_used<bool>("norm_topk_prob").value_or(false));
    if (config.uses("routed_scaling_factor"))
      set("expert_weights_scale", config.positive_float("routed_scaling_factor"));
  }
};

}  // namespace ix
