// Model types that reuse the GGUF architecture of a family in families.h, with another name and other defaults.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/convert/config/hybrid_families.h"

namespace ix {

inline constexpr Family kFamilyAliases[] = {
    {.model_type = "internlm3", .architecture = "llama", .permutes_qk = true, .defaults = R"({
         "max_position_embeddings": 32768, "head_dim": 128, "rms_norm_eps": 1e-5})"},
    {.model_type = "iquestcoder",
     .architecture = "llama",
     .permutes_qk = true,
     .defaults = R"({"max_position_embeddings": 131072, "head_dim": 128, "rms_norm_eps": 1e-5})",
     .required = R"({"clip_qkv": null})"},
    {.model_type = "gemma4_unified_text",
     .architecture = "gemma4",
     .layer = kQkNormAttention | LayerParts{LayerPart::SandwichNorms, LayerPart::LayerScale},
     .other_layer_type = "sliding_attention",
     .defaults = R"({
         "max_position_embeddings": 262144, "head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true,
         "hidden_activation": "gelu_pytorch_tanh", "final_logit_softcapping": null, "sliding_window": 1024,
         "full_attention_interval": 6, "hidden_size_per_layer_input": 0, "num_kv_shared_layers": 0,
         "use_double_wide_mlp": false, "attention_k_eq_v": false, "use_bidirectional_attention": false,
         "rope_local_base_freq": 1e4,
         "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})"},
    {.model_type = "gemma4_unified_assistant",
     .architecture = "gemma4-assistant",
     .layer = {LayerPart::QueryNorm, LayerPart::SandwichNorms, LayerPart::LayerScale},
     .outside_layers = {LayerPart::OutputNorm, LayerPart::Assistant},
     .other_layer_type = "sliding_attention",
     .defaults = R"({
         "max_position_embeddings": 262144, "head_dim": 256, "global_head_dim": 512,
         "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 1024, "full_attention_interval": 6,
         "hidden_size_per_layer_input": 0, "attention_k_eq_v": false, "rope_local_base_freq": 1e4,
         "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
         "backbone_hidden_size": 3840, "use_ordered_embeddings": false, "num_centroids": 2048,
         "centroid_intermediate_top_k": 32})"},
    // Granite 4's dense models with no Mamba layers.
    {.model_type = "granitemoehybrid",
     .architecture = "granite",
     .permutes_qk = true,
     .other_layer_type = "full_attention",
     .defaults = kGraniteDefaults,
     .aliases = R"({"shared_intermediate_size": "intermediate_size"})",
     .required = R"({"position_embedding_type": "rope", "num_local_experts": 0})"},
    {.model_type = "granitemoeshared",
     .architecture = "granitemoe",
     .permutes_qk = true,
     .experts = {LayerPart::Experts},
     .defaults = R"({
         "max_position_embeddings": 2048, "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
         "logits_scaling": 1, "shared_intermediate_size": 0})"},
    {.model_type = "glm4v_moe_text",
     .architecture = "glm4moe",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::PostAttentionNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 65536, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "first_k_dense_replace": 1,
         "n_shared_experts": 1, "moe_intermediate_size": 1408, "scoring_func": "sigmoid", "norm_topk_prob": true,
         "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 1})"},
    {.model_type = "solar_open",
     .architecture = "glm4moe",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::PostAttentionNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 128, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
         "n_shared_experts": 1, "moe_intermediate_size": 1280, "scoring_func": "sigmoid", "norm_topk_prob": true,
         "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1})"},
    {.model_type = "kimi_k2",
     .architecture = "deepseek2",
     .layer = {LayerPart::Mla, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = kDeepSeekV3Defaults},
    {.model_type = "glm4_moe_lite",
     .architecture = "deepseek2",
     .layer = {LayerPart::Mla, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 768, "first_k_dense_replace": 1,
         "mlp_layer_types": null, "n_shared_experts": 1, "moe_intermediate_size": 1536, "scoring_func": "sigmoid",
         "norm_topk_prob": true, "routed_scaling_factor": 1.8, "n_group": 1, "topk_group": 1,
         "num_nextn_predict_layers": 1})"},
    {.model_type = "xlm-roberta",
     .architecture = "bert",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::PostNorms},
     .outside_layers = {LayerPart::PositionEmbedding, LayerPart::TokenTypes},
     .ungated_ffn = true,
     .counts_positions_from_padding = true,
     .model_prefix = "roberta.",
     .layer_prefix = "encoder.layer.",
     .defaults = R"({
         "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "hidden_act": "gelu", "type_vocab_size": 2,
         "position_embedding_type": "absolute", "is_decoder": false, "pad_token_id": 1})"},
    {.model_type = "youtu", .architecture = "deepseek2", .layer = {LayerPart::Mla, LayerPart::FfnNorm}, .defaults = R"({
         "max_position_embeddings": 131072, "q_lora_rank": 1536, "tie_word_embeddings": true, "rope_interleave": true})"},
};

inline std::vector<const Family*> all_families() {
  std::vector<const Family*> all;
  for (const std::span<const Family> table : {std::span<const Family>(kFamilies), {kHybridFamilies}, {kFamilyAliases}})
    for (const Family& family : table) all.push_back(&family);
  return all;
}

// The first family with that value in that field, or null.
inline const Family* find_family(std::string_view Family::* field, std::string_view value) {
  const std::vector<const Family*> all = all_families();
  const auto found = std::ranges::find(all, value, field);
  return found == all.end() ? nullptr : *found;
}

}  // namespace ix
