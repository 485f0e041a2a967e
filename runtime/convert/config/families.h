// The model families that can be converted, by config.json's model_type. hybrid_families.h and family_aliases.h
// continue the table.
#pragma once

#include <string_view>

#include "runtime/convert/config/family.h"

namespace ix {

inline constexpr std::string_view kDeepSeekV3Defaults = R"({
    "max_position_embeddings": 4096, "q_lora_rank": 1536, "first_k_dense_replace": 3, "n_shared_experts": 1,
    "moe_intermediate_size": 2048, "scoring_func": "sigmoid", "norm_topk_prob": true, "routed_scaling_factor": 2.5,
    "n_group": 8, "topk_group": 4, "num_nextn_predict_layers": 1})";

inline constexpr std::string_view kGraniteDefaults = R"({
    "max_position_embeddings": 2048, "embedding_multiplier": 1, "attention_multiplier": 1, "residual_multiplier": 1,
    "logits_scaling": 1})";

inline constexpr std::string_view kQwen2VlDefaults = R"({
    "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6, "mrope_section": [16, 24, 24]})";

inline constexpr LayerParts kOlmoLayer = {LayerPart::Keys, LayerPart::Values, LayerPart::FullQkNorms,
                                          LayerPart::OutputNorms};

inline constexpr LayerParts kQkNormAttention = {LayerPart::Keys, LayerPart::Values, LayerPart::QueryNorm,
                                                LayerPart::KeyNorm};

inline constexpr std::string_view kGpt2Aliases = R"({
    "n_embd": "hidden_size", "n_head": "num_attention_heads", "n_layer": "num_hidden_layers",
    "n_inner": "intermediate_size", "n_positions": "max_position_embeddings", "layer_norm_epsilon": "layer_norm_eps",
    "activation_function": "hidden_act"})";

inline constexpr Family kFamilies[] = {
    {.model_type = "llama", .architecture = "llama", .permutes_qk = true, .defaults = R"({
         "max_position_embeddings": 2048, "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008,
         "num_hidden_layers": 32, "num_attention_heads": 32})"},
    {.model_type = "mistral", .architecture = "llama", .permutes_qk = true, .defaults = R"({
         "max_position_embeddings": 131072, "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336,
         "num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "sliding_window": 4096})"},
    {.model_type = "qwen2", .architecture = "qwen2", .defaults = R"({
         "max_position_embeddings": 32768, "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016,
         "num_hidden_layers": 32, "num_attention_heads": 32})"},
    {.model_type = "qwen2_vl_text", .architecture = "qwen2vl", .defaults = kQwen2VlDefaults},
    {.model_type = "qwen2_5_vl_text", .architecture = "qwen2vl", .defaults = kQwen2VlDefaults},
    {.model_type = "qwen3",
     .architecture = "qwen3",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::QueryNorm, LayerPart::KeyNorm, LayerPart::FfnNorm},
     .defaults = R"({"max_position_embeddings": 32768, "head_dim": 128})"},
    {.model_type = "qwen3_vl_text",
     .architecture = "qwen3vl",
     .layer = kQkNormAttention | LayerParts{LayerPart::FfnNorm},
     .defaults = R"({
         "max_position_embeddings": 128000, "head_dim": 128, "rope_theta": 5e5, "mrope_section": [24, 20, 20]})"},
    {.model_type = "ministral3",
     .architecture = "mistral3",
     .permutes_qk = true,
     .defaults =
         R"({"max_position_embeddings": 262144, "head_dim": 128, "rms_norm_eps": 1e-5, "sliding_window": null})"},
    {.model_type = "granite", .architecture = "granite", .permutes_qk = true, .defaults = kGraniteDefaults},
    {.model_type = "smollm3", .architecture = "smollm3", .permutes_qk = true, .defaults = R"({
         "max_position_embeddings": 32768, "rope_theta": 2e6, "tie_word_embeddings": true,
         "no_rope_layer_interval": 4, "no_rope_layers": [1, 1, 1, 0]})"},
    {.model_type = "phi3",
     .architecture = "phi3",
     .layer = {LayerPart::FusedQkv, LayerPart::FusedGateUp, LayerPart::FfnNorm},
     .defaults = R"({
         "max_position_embeddings": 4096, "original_max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
         "partial_rotary_factor": 1, "sliding_window": null})"},
    {.model_type = "glm4",
     .architecture = "glm4",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::FusedGateUp, LayerPart::FfnNorm, LayerPart::OutputNorms},
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 128, "rms_norm_eps": 1.5625e-7, "partial_rotary_factor": 0.5})"},
    {.model_type = "olmo2",
     .architecture = "olmo2",
     .layer = kOlmoLayer,
     .defaults = R"({"max_position_embeddings": 2048, "rms_norm_eps": 1e-5})"},
    {.model_type = "olmo3",
     .architecture = "olmo2",
     .layer = kOlmoLayer,
     .other_layer_type = "sliding_attention",
     .defaults = R"({
         "max_position_embeddings": 2048, "rms_norm_eps": 1e-5, "sliding_window": 4096, "full_attention_interval": 4,
         "rope_theta": 5e5, "rope_local_base_freq": 5e5})"},
    {.model_type = "muse_glimmer_text",
     .architecture = "muse-glimmer",
     .permutes_qk = true,
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::ConstantQkNorms, LayerPart::AttentionGate,
               LayerPart::SandwichNorms},
     .other_layer_type = "sliding_attention",
     .norm_offset = 1,
     .offsets_output_norm = false,
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 128, "rms_norm_eps": 1e-5, "hidden_activation": "silu",
         "sliding_window": 2048, "full_attention_interval": 4, "layer_rope_theta": null, "final_logit_softcapping": 20,
         "qk_scale_factor": 3.87, "output_multiplier": 0.19611613513818404, "post_norm_eps": 1e-8})"},
    {.model_type = "gemma2",
     .architecture = "gemma2",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::SandwichNorms},
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 8192, "head_dim": 256, "query_pre_attn_scalar": 256, "tie_word_embeddings": true,
         "hidden_activation": "gelu_pytorch_tanh", "attn_logit_softcapping": 50, "final_logit_softcapping": 30,
         "sliding_window": 4096, "layer_types": ["sliding_attention", "full_attention"]})"},
    {.model_type = "gemma3_text",
     .architecture = "gemma-embedding",
     .only_if = R"({"use_bidirectional_attention": true})",
     .layer = kQkNormAttention | LayerParts{LayerPart::SandwichNorms},
     .other_layer_type = "sliding_attention",
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 256, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
         "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 4096,
         "full_attention_interval": 6})",
     .aliases = R"({"sliding_window_pattern": "full_attention_interval"})"},
    {.model_type = "gemma3_text",
     .architecture = "gemma3",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::QueryNorm, LayerPart::KeyNorm, LayerPart::SandwichNorms},
     .norm_offset = 1,
     .defaults = R"({
         "max_position_embeddings": 131072, "vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4,
         "head_dim": 256, "query_pre_attn_scalar": 256, "tie_word_embeddings": true, "rope_theta": 1e6,
         "rope_local_base_freq": 1e4, "hidden_activation": "gelu_pytorch_tanh", "final_logit_softcapping": null,
         "use_bidirectional_attention": false, "sliding_window": 4096, "sliding_window_pattern": 6, "layer_types": [
         "sliding_attention", "sliding_attention", "sliding_attention", "sliding_attention", "sliding_attention",
         "full_attention"]})"},
    {.model_type = "gemma4_text",
     .architecture = "gemma4",
     .layer = kQkNormAttention | LayerParts{LayerPart::SandwichNorms, LayerPart::LayerScale},
     .experts = {LayerPart::Experts, LayerPart::ExpertsBesideFfn},
     .other_layer_type = "sliding_attention",
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 256, "global_head_dim": 512, "tie_word_embeddings": true,
         "hidden_activation": "gelu_pytorch_tanh", "final_logit_softcapping": null, "sliding_window": 512,
         "full_attention_interval": 6, "hidden_size_per_layer_input": 256, "num_kv_shared_layers": 0,
         "use_double_wide_mlp": false, "attention_k_eq_v": false, "enable_moe_block": false, "moe_intermediate_size": null,
         "use_bidirectional_attention": false, "rope_local_base_freq": 1e4,
         "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})",
     .aliases = R"({"top_k_experts": "num_experts_per_tok", "expert_intermediate_size": "moe_intermediate_size"})"},
    {.model_type = "gemma4_assistant",
     .architecture = "gemma4-assistant",
     .layer = {LayerPart::QueryNorm, LayerPart::SandwichNorms, LayerPart::LayerScale},
     .outside_layers = {LayerPart::OutputNorm, LayerPart::Assistant},
     .other_layer_type = "sliding_attention",
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 256, "global_head_dim": 512,
         "hidden_activation": "gelu_pytorch_tanh", "sliding_window": 512, "full_attention_interval": 6,
         "hidden_size_per_layer_input": 0, "attention_k_eq_v": false, "rope_local_base_freq": 1e4,
         "rope_parameters": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
         "backbone_hidden_size": 1536, "use_ordered_embeddings": false, "num_centroids": 2048,
         "centroid_intermediate_top_k": 32})"},
    {.model_type = "gpt2",
     .architecture = "gpt2",
     .layer = {LayerPart::FusedQkv, LayerPart::FfnNorm},
     .outside_layers = {LayerPart::PositionEmbedding, LayerPart::OutputNorm},
     .ungated_ffn = true,
     .model_prefix = "transformer.",
     .layer_prefix = "h.",
     .defaults = R"({
         "max_position_embeddings": 1024, "layer_norm_eps": 1e-5, "hidden_act": "gelu_new", "tie_word_embeddings": true,
         "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false})",
     .aliases = kGpt2Aliases},
    {.model_type = "mixtral",
     .architecture = "llama",
     .permutes_qk = true,
     .experts = {LayerPart::Experts},
     .defaults = R"({
         "max_position_embeddings": 131072, "rope_theta": 1e6, "rms_norm_eps": 1e-5, "sliding_window": null})"},
    {.model_type = "qwen2_moe",
     .architecture = "qwen2moe",
     .experts = {LayerPart::Experts, LayerPart::SharedExpertGate},
     .defaults = R"({
         "max_position_embeddings": 32768, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
         "norm_topk_prob": false})"},
    {.model_type = "qwen3_moe",
     .architecture = "qwen3moe",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::QueryNorm, LayerPart::KeyNorm, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts},
     .defaults = R"({"max_position_embeddings": 32768, "moe_intermediate_size": 768, "norm_topk_prob": false})"},
    {.model_type = "qwen3_vl_moe_text",
     .architecture = "qwen3vlmoe",
     .layer = kQkNormAttention | LayerParts{LayerPart::FfnNorm},
     .experts = {LayerPart::Experts},
     .defaults = R"({
         "max_position_embeddings": 128000, "rope_theta": 5e5, "mrope_section": [24, 20, 20],
         "moe_intermediate_size": 1408})"},
    {.model_type = "granitemoe",
     .architecture = "granitemoe",
     .permutes_qk = true,
     .experts = {LayerPart::Experts},
     .defaults = kGraniteDefaults},
    {.model_type = "glm4_moe",
     .architecture = "glm4moe",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::PostAttentionNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "use_qk_norm": false,
         "first_k_dense_replace": 1, "n_shared_experts": 1, "moe_intermediate_size": 1408, "scoring_func": "sigmoid",
         "norm_topk_prob": true, "routed_scaling_factor": 1, "n_group": 1, "topk_group": 1,
         "num_nextn_predict_layers": 1})"},
    {.model_type = "minimax_m2",
     .architecture = "minimax-m2",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::FullQkNorms, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 196608, "head_dim": 128, "rope_theta": 5e6, "partial_rotary_factor": 1,
         "rotary_dim": null, "scoring_func": "sigmoid"})"},
    {.model_type = "gpt_oss",
     .architecture = "gpt-oss",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::AttentionSinks, LayerPart::PostAttentionNorm},
     .experts = {LayerPart::InterleavedExperts},
     .defaults = R"({
         "max_position_embeddings": 131072, "head_dim": 64, "rms_norm_eps": 1e-5, "sliding_window": 128,
         "layer_types": ["sliding_attention", "full_attention"], "rope_theta": 150000, "rope_parameters": {
         "rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 4096, "truncate": false}})"},
    {.model_type = "deepseek_v2",
     .architecture = "deepseek2",
     .layer = {LayerPart::Mla, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts},
     .defaults = R"({
         "max_position_embeddings": 2048, "q_lora_rank": 1536, "first_k_dense_replace": 0, "n_shared_experts": 2,
         "moe_intermediate_size": 1407, "scoring_func": "softmax", "norm_topk_prob": false, "routed_scaling_factor": 1,
         "topk_method": "greedy", "n_group": 1, "topk_group": 1})"},
    {.model_type = "deepseek_v3",
     .architecture = "deepseek2",
     .layer = {LayerPart::Mla, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = kDeepSeekV3Defaults},
    {.model_type = "deepseek_v32",
     .architecture = "deepseek32",
     .layer = {LayerPart::Mla, LayerPart::Indexer, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 163840, "q_lora_rank": 1536, "first_k_dense_replace": 3, "mlp_layer_types": null,
         "n_shared_experts": 1, "moe_intermediate_size": 2048, "scoring_func": "sigmoid", "norm_topk_prob": true,
         "routed_scaling_factor": 2.5, "n_group": 8, "topk_group": 4, "num_nextn_predict_layers": 1,
         "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64})"},
    {.model_type = "glm_moe_dsa",
     .architecture = "glm-dsa",
     .layer = {LayerPart::Mla, LayerPart::Indexer, LayerPart::FfnNorm},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .defaults = R"({
         "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "q_lora_rank": 2048, "first_k_dense_replace": 3,
         "mlp_layer_types": null, "n_shared_experts": 1, "moe_intermediate_size": 2048, "scoring_func": "sigmoid",
         "norm_topk_prob": true, "routed_scaling_factor": 2.5, "n_group": 1, "topk_group": 1,
         "num_nextn_predict_layers": 1, "index_topk": 2048, "index_head_dim": 128, "index_n_heads": 32,
         "indexer_types": null, "index_topk_freq": 1, "index_skip_topk_offset": 2})",
     .aliases = R"({"index_topk_pattern": "indexer_types"})"},
    {.model_type = "deepseek_v4",
     .architecture = "deepseek4",
     .layer = {LayerPart::CompressedAttention, LayerPart::AttentionSinks, LayerPart::FfnNorm,
               LayerPart::HyperConnections},
     .experts = {LayerPart::Experts, LayerPart::RouterBias},
     .outside_layers = {LayerPart::OutputNorm, LayerPart::HyperConnections},
     .defaults = R"({
         "max_position_embeddings": 1048576, "head_dim": 512, "num_key_value_heads": 1, "qk_rope_head_dim": 64,
         "partial_rotary_factor": 1, "q_lora_rank": 1024, "o_groups": 8, "o_lora_rank": 1024, "sliding_window": 128,
         "compress_rope_theta": 160000, "index_topk": 512, "index_head_dim": 128, "index_n_heads": 64, "hc_mult": 4,
         "hc_sinkhorn_iters": 20, "hc_eps": 1e-6, "n_shared_experts": 1, "moe_intermediate_size": 2048,
         "scoring_func": "sqrtsoftplus", "norm_topk_prob": true, "routed_scaling_factor": 1.5, "num_hash_layers": 3,
         "swiglu_limit": 10})",
     .required = R"({"norm_topk_prob": true})"},
    {.model_type = "bert",
     .architecture = "bert",
     .layer = {LayerPart::Keys, LayerPart::Values, LayerPart::PostNorms},
     .outside_layers = {LayerPart::PositionEmbedding, LayerPart::TokenTypes},
     .ungated_ffn = true,
     .model_prefix = "bert.",
     .layer_prefix = "encoder.layer.",
     .defaults = R"({
         "max_position_embeddings": 512, "layer_norm_eps": 1e-12, "hidden_act": "gelu", "type_vocab_size": 2,
         "position_embedding_type": "absolute", "is_decoder": false})"},
    {.model_type = "nomic_bert",
     .architecture = "nomic-bert",
     .layer = {LayerPart::FusedQkv, LayerPart::PostNorms},
     .outside_layers = {LayerPart::TokenTypes},
     .model_prefix = "nomic_bert.",
     .layer_prefix = "encoder.layers.",
     .defaults = R"({
         "max_position_embeddings": 2048, "layer_norm_eps": 1e-12, "type_vocab_size": 2, "rope_theta": 1000,
         "prenorm": false, "rotary_emb_fraction": 1, "rotary_emb_interleaved": false})",
     .aliases = R"({
         "n_embd": "hidden_size", "n_head": "num_attention_heads", "n_layer": "num_hidden_layers",
         "n_inner": "intermediate_size", "max_trained_positions": "max_position_embeddings",
         "layer_norm_epsilon": "layer_norm_eps", "rotary_emb_base": "rope_theta"})"},
};

}  // namespace ix
