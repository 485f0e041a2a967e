// The families that have recurrent layers. This continues the table in families.h.
#pragma once

#include <string_view>

#include "runtime/convert/config/families.h"

namespace ix {

inline constexpr std::string_view kLfm2Aliases = R"({
    "norm_eps": "rms_norm_eps", "block_ff_dim": "intermediate_size", "tie_embedding": "tie_word_embeddings",
    "num_dense_layers": "first_k_dense_replace"})";

inline constexpr std::string_view kGraniteHybridDefaults = R"({
    "max_position_embeddings": 2048, "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
    "logits_scaling": 1, "shared_intermediate_size": 1024, "mamba_num_heads": 128,
    "n_groups": 1, "ssm_state_size": 256, "conv_kernel": 4, "mamba_expand": 2})";

inline constexpr std::string_view kNemotronDefaults = R"({
    "max_position_embeddings": 4096, "head_dim": 128, "num_key_value_heads": 8, "rms_norm_eps": 1e-5,
    "hidden_act": "relu2", "mamba_hidden_act": "silu", "mamba_num_heads": 128, "mamba_head_dim": 64, "n_groups": 8,
    "ssm_state_size": 128, "conv_kernel": 4, "moe_intermediate_size": 7688, "shared_expert_intermediate_size": 7688,
    "moe_latent_size": null, "scoring_func": "sigmoid", "norm_topk_prob": true, "routed_scaling_factor": 1, "n_group": 1,
    "topk_group": 1})";

inline constexpr std::string_view kNemotronAliases = R"({
    "layer_norm_epsilon": "rms_norm_eps", "mlp_hidden_act": "hidden_act", "attention_head_dim": "head_dim",
    "mamba_n_groups": "n_groups", "mamba_d_conv": "conv_kernel", "mamba_dt_limit": "time_step_limit",
    "moe_shared_expert_intermediate_size": "shared_expert_intermediate_size"})";

inline constexpr Family kHybridFamilies[] = {
    {.model_type = "qwen3_next",
     .architecture = "qwen3next",
     .layer = kQkNormAttention | LayerParts{LayerPart::PostAttentionNorm},
     .experts = {LayerPart::Experts, LayerPart::SharedExpertGate},
     .recurrent = {LayerPart::DeltaNet, LayerPart::DeltaFusedInput, LayerPart::PostAttentionNorm},
     .other_layer_type = "linear_attention",
     .mtp_prefix = "mtp.",
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
         "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512, "norm_topk_prob": true})"},
    {.model_type = "qwen3_5_text",
     .architecture = "qwen35",
     .layer = kQkNormAttention | LayerParts{LayerPart::PostAttentionNorm},
     .recurrent = {LayerPart::DeltaNet, LayerPart::DeltaSplitInput, LayerPart::PostAttentionNorm},
     .other_layer_type = "linear_attention",
     .reorders_v_heads = true,
     .mtp_prefix = "mtp.",
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
         "mrope_section": [11, 11, 10]})"},
    {.model_type = "qwen3_5_moe_text",
     .architecture = "qwen35moe",
     .layer = kQkNormAttention | LayerParts{LayerPart::PostAttentionNorm},
     .experts = {LayerPart::Experts, LayerPart::SharedExpertGate},
     .recurrent = {LayerPart::DeltaNet, LayerPart::DeltaSplitInput, LayerPart::PostAttentionNorm},
     .other_layer_type = "linear_attention",
     .reorders_v_heads = true,
     .mtp_prefix = "mtp.",
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 32768, "head_dim": 256, "partial_rotary_factor": 0.25, "full_attention_interval": 4,
         "mrope_section": [11, 11, 10], "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})"},
    {.model_type = "lfm2",
     .architecture = "lfm2",
     .layer = kQkNormAttention | LayerParts{LayerPart::FfnNorm},
     .recurrent = {LayerPart::ShortConv, LayerPart::FfnNorm},
     .outside_layers = {LayerPart::Lfm2OutputNorm},
     .other_layer_type = "conv",
     .defaults = R"({
         "max_position_embeddings": 128000, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true,
         "conv_L_cache": 3, "conv_bias": false, "full_attention_interval": 1, "block_auto_adjust_ff_dim": true,
         "block_ffn_dim_multiplier": 1, "block_multiple_of": 256})",
     .aliases = kLfm2Aliases},
    {.model_type = "lfm2_moe",
     .architecture = "lfm2moe",
     .layer = kQkNormAttention | LayerParts{LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .recurrent = {LayerPart::ShortConv, LayerPart::FfnNorm},
     .outside_layers = {LayerPart::Lfm2OutputNorm},
     .other_layer_type = "conv",
     .defaults = R"({
         "max_position_embeddings": 128000, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "tie_word_embeddings": true,
         "conv_L_cache": 3, "conv_bias": false, "full_attention_interval": 1, "first_k_dense_replace": 2,
         "moe_intermediate_size": 1792, "scoring_func": "sigmoid", "norm_topk_prob": true, "routed_scaling_factor": 1})",
     .aliases = kLfm2Aliases},
    {.model_type = "granitemoehybrid",
     .architecture = "granitehybrid",
     .only_if = R"({"layer_types": "linear_attention", "num_local_experts": 0})",
     .permutes_qk = true,
     .recurrent = {LayerPart::Mamba, LayerPart::FfnNorm},
     .other_layer_type = "linear_attention",
     .defaults = kGraniteHybridDefaults,
     .aliases = R"({
         "mamba_n_heads": "mamba_num_heads", "mamba_n_groups": "n_groups", "mamba_d_state": "ssm_state_size",
         "mamba_d_conv": "conv_kernel", "shared_intermediate_size": "intermediate_size"})"},
    {.model_type = "granitemoehybrid",
     .architecture = "granitehybrid",
     .only_if = R"({"layer_types": "linear_attention"})",
     .permutes_qk = true,
     .experts = {LayerPart::Experts},
     .recurrent = {LayerPart::Mamba, LayerPart::FfnNorm},
     .other_layer_type = "linear_attention",
     .defaults = kGraniteHybridDefaults,
     .aliases = R"({
         "mamba_n_heads": "mamba_num_heads", "mamba_n_groups": "n_groups", "mamba_d_state": "ssm_state_size",
         "mamba_d_conv": "conv_kernel"})"},
    {.model_type = "nemotron_h",
     .architecture = "nemotron_h_moe",
     .only_if = R"({"layer_types": "moe"})",
     .layer = {LayerPart::Keys, LayerPart::Values},
     .experts = {LayerPart::UngatedExperts, LayerPart::RouterBias},
     .recurrent = {LayerPart::Mamba},
     .other_layer_type = "linear_attention",
     .ffn_layer_type = "moe",
     .ungated_ffn = true,
     .model_prefix = "backbone.",
     .defaults = kNemotronDefaults,
     .aliases = kNemotronAliases},
    {.model_type = "nemotron_h",
     .architecture = "nemotron_h",
     .layer = {LayerPart::Keys, LayerPart::Values},
     .recurrent = {LayerPart::Mamba},
     .other_layer_type = "linear_attention",
     .ffn_layer_type = "mlp",
     .ungated_ffn = true,
     .model_prefix = "backbone.",
     .defaults = kNemotronDefaults,
     .aliases = kNemotronAliases},
};

}  // namespace ix
