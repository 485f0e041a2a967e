// The hyperparameters of a config.json that differ from layer to layer, validated and written as GGUF keys: those of
// hybrid models (Gated DeltaNet, short convolutions, Mamba), of sliding windows and of sparse attention.
#pragma once

#include <vector>

#include "runtime/convert/config/mamba_hparams.h"

namespace ix {

class LayerHparams {
 public:
  struct Heads {
    uint32_t kv_heads = 0, head_dim = 0;
  };

  uint32_t conv_kernel = 0;                                                       // 0 if no layer is recurrent
  uint32_t key_heads = 0, value_heads = 0, key_head_dim = 0, value_head_dim = 0;  // of Gated DeltaNet
  MambaHparams mamba;

  explicit LayerHparams(const HfConfig& config)
      : config_(config), json_(config.json()), layers_(config.bounded_int("num_hidden_layers")) {
    if (!config.family().other_layer_type.empty()) read_layer_types();
    kv_shared_layers_ = config.find_if_used<uint32_t>("num_kv_shared_layers").value_or(0);
    if (kv_shared_layers_ >= layers_) json_.invalid("num_kv_shared_layers", "less than the number of layers");
    if (config.family().is_assistant()) kv_shared_layers_ = layers_;
    if (has(LayerPart::ShortConv)) conv_kernel = config.positive_int("conv_L_cache");
    if (has(LayerPart::DeltaNet)) read_delta_net();
    if (has(LayerPart::Mamba)) {
      mamba = MambaHparams(config);
      conv_kernel = mamba.conv_kernel;
    }
    if (config.uses("layer_rope_theta")) require_rope_only_in_windows();
    if (config.uses("indexer_types")) read_indexer_types();
  }

  // A multi-token prediction block, which follows the layers, has full attention and a KV cache of its own.
  [[nodiscard]] bool has_full_attention(uint32_t layer) const { return layer >= is_full_.size() || is_full_[layer]; }
  [[nodiscard]] bool is_recurrent(uint32_t layer) const {
    return conv_kernel > 0 && !has_full_attention(layer) && !is_only_ffn(layer);
  }
  [[nodiscard]] bool is_only_ffn(uint32_t layer) const { return layer < is_only_ffn_.size() && is_only_ffn_[layer]; }
  [[nodiscard]] bool has_ffn(uint32_t layer) const {
    return config_.family().ffn_layer_type.empty() || is_only_ffn(layer);
  }
  // A sparse layer without an indexer reuses the last selection.
  [[nodiscard]] bool has_indexer(uint32_t layer) const { return layer >= has_indexer_.size() || has_indexer_[layer]; }
  // Such a layer reads an earlier layer's KV cache, or in an assistant the target's.
  [[nodiscard]] bool shares_kv(uint32_t layer) const { return layer >= layers_ - kv_shared_layers_ && layer < layers_; }
  [[nodiscard]] bool uses_keys_as_values(uint32_t layer) const {
    return has_full_attention(layer) && is_on("attention_k_eq_v");
  }

  // Gemma 4's full-attention layers have larger heads than its sliding-window layers, whose heads are `base`.
  [[nodiscard]] Heads full_attention_heads(Heads base) const {
    if (!config_.uses("global_head_dim")) return base;
    // Transformers 5 repeats the same sizes for each such layer.
    if (const JsonFile::Node& per_layer = json_["per_layer_config"]; per_layer.is_object() && !per_layer.empty())
      return {json_.find<uint32_t>(per_layer.front(), "num_key_value_heads").value_or(base.kv_heads),
              json_.find<uint32_t>(per_layer.front(), "head_dim").value_or(base.head_dim)};
    const uint32_t kv_heads = uses_keys_as_values(layers_ - 1)
                                  ? config_.positive_int("num_global_key_value_heads", base.kv_heads)
                                  : base.kv_heads;
    return {kv_heads, config_.positive_int("global_head_dim")};
  }

  // 0 if there is no dense FFN.
  [[nodiscard]] uint32_t ffn_size(uint32_t layer) const {
    const Family& family = config_.family();
    const bool is_all_moe = config_.uses("moe_intermediate_size") && !config_.uses("first_k_dense_replace") &&
                            !family.experts.has(LayerPart::ExpertsBesideFfn);
    if (is_all_moe && json_["intermediate_size"].is_null()) return 0;
    const uint32_t fallback = family.ungated_ffn ? 4 * config_.positive_int("hidden_size") : 0;
    double size = config_.positive_int("intermediate_size", fallback);
    if (shares_kv(layer) && is_on("use_double_wide_mlp")) size *= 2;
    if (is_on("block_auto_adjust_ff_dim")) {  // LFM2 derives the size as Meta's Llama code does
      size = std::floor(2 * size / 3);
      const double multiple = config_.positive_int("block_multiple_of");
      if (const auto factor = config_.find_if_used<double>("block_ffn_dim_multiplier"))
        size = multiple * std::ceil(std::floor(*factor * size) / multiple);
    }
    if (std::isnan(size) || size < 1 || size > UINT32_MAX)
      json_.invalid("intermediate_size", "a positive whole number");
    return static_cast<uint32_t>(size);
  }

  // Call it after the model-wide keys are written, because it replaces some of them with per-layer lists.
  void write_keys(KeyWriter set, Heads base, Heads full) const {
    if (has(LayerPart::DeltaNet)) return write_delta_net(set);
    if (has(LayerPart::ShortConv)) set("shortconv.l_cache", conv_kernel);
    if (has(LayerPart::Mamba)) write_mamba(set);
    if (conv_kernel > 0)
      set("attention.head_count_kv", per_layer([&](uint32_t i) { return has_full_attention(i) ? base.kv_heads : 0; }));
    if (!has_indexer_.empty()) set("attention.indexer.types", has_indexer_);
    if (config_.family().other_layer_type == "sliding_attention")
      set("attention.sliding_window_pattern", per_layer([&](uint32_t i) { return !has_full_attention(i); }));
    if (!config_.uses("global_head_dim")) return;
    set("attention.shared_kv_layers", kv_shared_layers_);
    set("attention.key_length_swa", base.head_dim);
    set("attention.value_length_swa", base.head_dim);
    set("rope.dimension_count_swa", base.head_dim);
    set("attention.key_length", full.head_dim);
    set("attention.value_length", full.head_dim);
    set("attention.head_count_kv",
        per_layer([&](uint32_t i) { return (has_full_attention(i) ? full : base).kv_heads; }));
    set("feed_forward_length", per_layer([&](uint32_t i) { return ffn_size(i); }));
  }

 private:
  [[nodiscard]] bool has(LayerPart part) const { return config_.family().recurrent.has(part); }
  [[nodiscard]] bool is_on(const char* key) const { return config_.find_if_used<bool>(key).value_or(false); }

  template <class ValueOf>
  [[nodiscard]] std::vector<std::invoke_result_t<ValueOf, uint32_t>> per_layer(const ValueOf& value_of) const {
    std::vector<std::invoke_result_t<ValueOf, uint32_t>> values(layers_);
    for (uint32_t layer = 0; layer < layers_; ++layer) values[layer] = value_of(layer);
    return values;
  }

  // From layer_types, or else LFM2's full_attn_idxs, or else full_attention_interval.
  void read_layer_types() {
    const JsonFile::Node& types = json_["layer_types"];
    const JsonFile::Node& indices = json_["full_attn_idxs"];
    const std::string_view ffn_type = config_.family().ffn_layer_type;
    if ((!types.is_null() || !ffn_type.empty()) && (!types.is_array() || types.size() != layers_))
      json_.invalid("layer_types", "one for each layer");
    is_only_ffn_ = per_layer([&](uint32_t layer) { return !ffn_type.empty() && types[layer] == ffn_type; });
    is_full_ = per_layer([&](uint32_t layer) {
      if (types.is_null() && indices.is_array())
        return std::find(indices.begin(), indices.end(), layer) != indices.end();
      if (types.is_null()) return (layer + 1) % config_.positive_int("full_attention_interval", 1) == 0;
      if (types[layer] != "full_attention" && types[layer] != config_.family().other_layer_type && !is_only_ffn(layer))
        config_.unsupported("layers of the kind " + types[layer].dump());
      return types[layer] == "full_attention";
    });
    if (config_.uses("global_head_dim")) is_full_.back() = true;  // Gemma 4's config class forces this
  }

  // GGUF implies it. Without the list, Transformers leaves out RoPE in every fourth layer from the last.
  void require_rope_only_in_windows() const {
    const JsonFile::Node& bases = json_["layer_rope_theta"];
    for (uint32_t layer = 0; layer < layers_; ++layer) {
      const bool lacks_rope =
          bases.is_array() && layer < bases.size() ? bases[layer] == 0 : (layers_ - 1 - layer) % 4 == 0;
      if (lacks_rope != has_full_attention(layer))
        config_.unsupported("RoPE in other layers than those with a window (layer_rope_theta)");
    }
  }

  // From a list, or a letter for each layer, or else a period.
  void read_indexer_types() {
    const JsonFile::Node& types = json_["indexer_types"];
    const std::string letters = types.is_string() ? types.get<std::string>() : "";
    if (!types.is_null() && (types.is_array() ? types.size() : letters.size()) < layers_)
      json_.invalid("indexer_types", "one for each layer");
    const uint32_t offset = config_.find<uint16_t>("index_skip_topk_offset").value_or(0);
    has_indexer_ = per_layer([&](uint32_t layer) {
      if (types.is_null()) return layer < offset || (layer + 1 - offset) % config_.positive_int("index_topk_freq") == 0;
      return types.is_array() ? types[layer] == "full" : letters[layer] == 'F';
    });
    if (!has_indexer_[0]) json_.invalid("indexer_types", "full in the first layer");
  }

  void write_mamba(KeyWriter set) const {
    mamba.write_keys(set);
    set("rope.scaling.finetuned", json_["position_embedding_type"] == "rope");  // llama.cpp's switch for RoPE
    if (config_.family().ffn_layer_type.empty()) return;
    const uint32_t size =
        config_.positive_int(config_.family().ffn_layer_type == "moe" ? "moe_intermediate_size" : "intermediate_size");
    set("feed_forward_length", per_layer([&](uint32_t i) { return is_only_ffn(i) ? size : 0; }));
    set("attention.layer_norm_epsilon", config_.positive_float("rms_norm_eps"));  // llama.cpp requires both
  }

  void read_delta_net() {
    conv_kernel = config_.bounded_int("linear_conv_kernel_dim", 4);
    key_heads = config_.bounded_int("linear_num_key_heads", 16);
    value_heads = config_.bounded_int("linear_num_value_heads", 32);
    key_head_dim = config_.bounded_int("linear_key_head_dim", 128);
    value_head_dim = config_.bounded_int("linear_value_head_dim", 128);
    if (value_heads % key_heads != 0) json_.invalid("linear_num_value_heads", "a multiple of linear_num_key_heads");
  }

  // GGUF keeps Gated DeltaNet's sizes under the keys that were made for Mamba.
  void write_delta_net(KeyWriter set) const {
    const auto period = static_cast<uint32_t>(std::find(is_full_.begin(), is_full_.end(), true) - is_full_.begin() + 1);
    if (is_full_ != per_layer([&](uint32_t layer) { return (layer + 1) % period == 0; }))
      config_.unsupported("layer_types that do not repeat");
    set("full_attention_interval", period);
    set("ssm.conv_kernel", conv_kernel);
    set("ssm.state_size", key_head_dim);
    set("ssm.group_count", key_heads);
    set("ssm.time_step_rank", value_heads);
    set("ssm.inner_size", value_heads * value_head_dim);
  }

  const HfConfig& config_;
  const JsonFile& json_;
  uint32_t layers_, kv_shared_layers_ = 0;
  std::vector<bool> is_full_;  // whether each layer has full attention; empty if all have
  std::vector<bool> is_only_ffn_, has_indexer_;
};

}  // namespace ix
