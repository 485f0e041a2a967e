// The GGUF keys that this version knows. An unknown key under the architecture's prefix may change what the model
// computes, so a file with one is refused.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/model/architecture.h"

namespace ix {

// These are normalized names, without the architecture's prefix. One that ends in a dot matches as a prefix.
// clang-format off
inline constexpr std::string_view kUsedKeys[] = {
    "block_count", "context_length", "embedding_length", "embedding_length_per_layer_input", "feed_forward_length",
    "nextn_predict_layers", "centroid_top_k", "pooling_type",
    "embedding_scale", "residual_scale", "logit_scale", "attn_logit_softcapping", "final_logit_softcapping",

    "attention.head_count", "attention.head_count_kv", "attention.key_length", "attention.value_length",
    "attention.key_length_swa", "attention.value_length_swa", "attention.key_length_mla", "attention.value_length_mla",
    "attention.kv_lora_rank", "attention.q_lora_rank", "attention.shared_kv_layers",
    "attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon", "attention.scale",
    "attention.temperature_scale", "attention.sliding_window", "attention.sliding_window_pattern",
    "attention.recurrent_layers", "attention.rope_pattern",
    "attention.indexer.head_count", "attention.indexer.key_length", "attention.indexer.top_k", "attention.indexer.types",
    "attention.compress_ratios", "attention.output_group_count", "attention.output_lora_rank",
    "hyper_connection.count", "hyper_connection.epsilon", "hyper_connection.sinkhorn_iterations",

    "rope.dimension_count", "rope.dimension_count_swa", "rope.freq_base", "rope.freq_base_swa",
    "rope.dimension_sections",
    "rope.scaling.type", "rope.scaling.factor", "rope.scaling.original_context_length", "rope.scaling.attn_factor",
    "rope.scaling.yarn_attn_factor", "rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow",
    "rope.scaling.yarn_log_multiplier", "rope.scaling.yarn_truncate",

    "expert_count", "expert_used_count", "expert_shared_count", "expert_feed_forward_length",
    "expert_shared_feed_forward_length", "expert_group_count", "expert_group_used_count", "expert_gating_func",
    "expert_weights_norm", "expert_weights_scale", "leading_dense_block_count", "moe_latent_size", "hash_layer_count",

    "full_attention_interval", "shortconv.l_cache",
    "ssm.conv_kernel", "ssm.group_count", "ssm.inner_size", "ssm.state_size", "ssm.time_step_rank",
};

inline constexpr std::string_view kIgnoredKeys[] = {
    // They describe the model, or repeat what its tensors say.
    "vocab_size", "vocab_size_unpadded", "tensor_data_layout", "rope.scaling.finetuned", "classifier.output_labels",
    "dense_2_feat_in", "dense_2_feat_out", "dense_3_feat_in", "dense_3_feat_out",
    // The first Qwen2 files set it to true, though Qwen2 has no parallel residual.
    "use_parallel_residual",
    // It does nothing without attention.temperature_scale.
    "attention.temperature_length",
    // The direction of an embedding is the same either way.
    "normalize_embeddings",
    // Every M-RoPE that sees images here is interleaved, and for text any equals plain RoPE.
    "rope.section_order", "rope.mrope_interleaved", "mrope_interleaved",
    // Vision and audio.
    "vision.", "audio.", "mm.", "image_token_id", "image_token_index", "vision_start_token_id", "vision_end_token_id",
    "spatial_merge_size", "deepstack_mapping", "n_deepstack_layers",
};
// clang-format on

class KeyChecker {
 public:
  explicit KeyChecker(const Metadata& metadata)
      : metadata_(metadata), architecture_(find_architecture(metadata)), keys_(metadata) {}

  void check() const {
    const std::string prefix = std::string(architecture_.name) + ".";
    for (const auto& [key, value] : metadata_.entries()) {
      if (key.starts_with("prism.hadamard."))
        fail("this model's weights are rotated ({}), which is not supported; use another file of the model", key);
      if (key.starts_with(prefix)) check(key.substr(prefix.size()));
    }
  }

 private:
  void check(const std::string& key) const {
    const std::optional<bool> is_supported = has_supported_value(key);
    if (is_supported == false)
      fail("the value of the model's {}.{} is not supported with this architecture; use another model",
           architecture_.name, key);
    if (!is_supported.has_value() && !is_listed(key, kUsedKeys) && !is_listed(key, kIgnoredKeys))
      fail(
          "the model has a key {}.{} that this version does not know, and ignoring it might give wrong answers; use "
          "another file of the model, or a newer inference-x",
          architecture_.name, key);
  }

  static bool is_listed(std::string_view key, std::span<const std::string_view> names) {
    const auto matches = [&](std::string_view name) {
      return name.ends_with('.') ? key.starts_with(name) : key == name;
    };
    return std::ranges::any_of(names, matches);
  }

  // Some keys are supported with only one value. Empty for any other key.
  [[nodiscard]] std::optional<bool> has_supported_value(const std::string& key) const {
    if (key == "attention.causal") return keys_.find<bool>(key) == !architecture_.is_encoder;
    if (key == "ssm.v_head_reordered") return keys_.find<bool>(key) == architecture_.tiled_value_heads;
    // An assistant's is its target's hidden size.
    if (key == "embedding_length_out")
      return !architecture_.assists.empty() || keys_.find<int>(key) == 0 || are_equal(key, "embedding_length");
    if (key == "rope.scaling.yarn_ext_factor" || key == "rope.scaling.mscale") return keys_.find<float>(key) == 1;
    if (key == "swiglu_clamp_exp" || key == "swiglu_clamp_shexp") {
      const std::vector<float> limits = metadata_.list<float>(fmt::format("{}.{}", architecture_.name, key));
      return architecture_.gating == Gating::LimitedSilu &&
             std::ranges::count(limits, kSwigluLimit) == std::ssize(limits);
    }
    if (key == "attention.max_alibi_bias" || key == "attention.clamp_kqv") return keys_.find<float>(key) == 0;

    // Only some architectures give their sliding-window layers their own RoPE base or head_dim.
    constexpr std::string_view kSwaSuffix = "_swa";
    const bool may_differ =
        key == "rope.freq_base_swa" ? architecture_.swa_rope_base > 0 : architecture_.has_swa_head_dims;
    if (key.ends_with(kSwaSuffix) && !may_differ) return are_equal(key, key.substr(0, key.size() - kSwaSuffix.size()));
    return std::nullopt;
  }

  [[nodiscard]] bool are_equal(const std::string& key, const std::string& other) const {
    return keys_.find<double>(key) == keys_.find<double>(other);
  }

  const Metadata& metadata_;
  const Architecture& architecture_;
  ArchitectureKeys keys_;
};

}  // namespace ix
