// A Transformers config.json, checked and turned into GGUF's keys, each layer's parts and their sizes.
#pragma once

#include <string>
#include <vector>

#include "runtime/hub/expert_settings.h"
#include "runtime/hub/model_settings.h"
#include "runtime/hub/rope_settings.h"

namespace ix {

class ModelConfig {
 public:
  explicit ModelConfig(JsonFile json) : settings_(std::move(json)) {
    check_supported();
    metadata_.set("general.architecture", family().architecture);
    const KeyWriter set{metadata_, family().architecture};
    set("block_count", layers());
    set("context_length", settings_.positive("max_position_embeddings"));
    set("embedding_length", settings_.positive("hidden_size"));
    set("feed_forward_length", settings_.positive("intermediate_size"));
    set("vocab_size", settings_.positive("vocab_size"));
    set("attention.head_count", heads_ = settings_.positive("num_attention_heads"));
    set("attention.layer_norm_rms_epsilon", settings_.positive_real("rms_norm_eps", 1e-6f));
    family().layer.has(LayerPart::Latent) ? describe_latent_heads(set) : describe_heads(set);
    describe_window(set);
    check_cycle("layer_types"), check_cycle("no_rope_layers");
    describe_multipliers(set);
    rope_divisors_ = RopeSettings(settings_, key_width_ - unrotated_width_, set).describe();
    if (has_experts()) experts_ = ExpertSettings(settings_, set);
  }

  [[nodiscard]] const JsonFile& json() const { return settings_.json(); }
  [[nodiscard]] const Family& family() const { return settings_.family(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] uint32_t layers() const { return settings_.positive("num_hidden_layers"); }
  [[nodiscard]] bool ties_embeddings() const { return settings_.find<bool>("tie_word_embeddings").value_or(false); }

  // The layers after those, which predict further tokens.
  [[nodiscard]] uint32_t prediction_layers() const {
    const auto count = settings_.option<uint8_t>("num_nextn_predict_layers");
    return count ? json().find<uint8_t>("num_mtp_layers").value_or(*count) : 0;
  }

  [[nodiscard]] const RopeSettings::Tensors& rope_divisors() const { return rope_divisors_; }

  [[nodiscard]] LayerParts parts(uint32_t layer) const {
    LayerParts parts = family().layer;
    parts.add(LayerPart::Always);
    if (!parts.has(LayerPart::FusedHeads)) parts.add(query_rank_ > 0 ? LayerPart::LowRankQueries : LayerPart::Queries);
    if (settings_.option<bool>("use_qk_norm").value_or(false)) parts.add(LayerPart::HeadNorms);
    const bool routed = has_experts() && layer >= experts_.leading_dense_layers;
    if (!parts.has(LayerPart::FusedDense)) parts.add(routed ? LayerPart::Router : LayerPart::Dense);
    if (routed) parts.add(family().experts);
    if (routed && experts_.shared_width > 0) parts.add(LayerPart::SharedExpert);
    return parts;
  }

  [[nodiscard]] int64_t size(Extent extent) const {
    // clang-format off
    switch (extent) {
      case Extent::Width:         return settings_.positive("hidden_size");
      case Extent::Vocabulary:    return settings_.positive("vocab_size");
      case Extent::Heads:         return heads_;
      case Extent::Head:          return key_width_;
      case Extent::Queries:       return int64_t{heads_} * key_width_;
      case Extent::Keys:          return int64_t{kv_heads_} * key_width_;
      case Extent::AllHeads:      return size(Extent::Queries) + 2 * size(Extent::Keys);
      case Extent::Mixed:         return int64_t{heads_} * value_width_;
      case Extent::QueryRank:     return query_rank_;
      case Extent::Latent:        return latent_width_;
      case Extent::LatentAndRope: return latent_width_ + key_width_ - unrotated_width_;
      case Extent::UnrotatedKey:  return unrotated_width_;
      case Extent::HeadValue:     return value_width_;
      case Extent::Ffn:           return settings_.positive("intermediate_size");
      case Extent::GateAndUp:     return 2 * size(Extent::Ffn);
      case Extent::Experts:       return experts_.count;
      case Extent::ExpertFfn:     return experts_.width;
      case Extent::SharedFfn:     return experts_.shared_width;
      default:                    return 1;
    }
    // clang-format on
  }

 private:
  static constexpr uint32_t kMaxHeadWidth = 1024;

  [[nodiscard]] bool has_experts() const {
    return family().experts.has(LayerPart::Experts) || family().experts.has(LayerPart::InterleavedExperts);
  }

  void check_supported() const {
    const JsonFile::Node& quantization = json()["quantization_config"];
    const JsonFile::Node& method = JsonFile::member(quantization, "quant_method");
    const bool is_readable = (method == "fp8" && !JsonFile::member(quantization, "weight_block_size").is_null()) ||
                             (method == "mxfp4" && family().experts.has(LayerPart::InterleavedExperts));
    if (!quantization.is_null() && !is_readable)
      settings_.unsupported("quantized weights (quantization_config) other than FP8 in blocks or gpt-oss's MXFP4");
    const std::string name = settings_.reads("hidden_activation") ? "hidden_activation" : "hidden_act";
    const std::string usual = settings_.defaults().find<std::string>(name).value_or("silu");
    if (const std::string activation = json().find<std::string>(name).value_or(usual); activation != usual)
      settings_.unsupported("the activation " + activation);
    const JsonFile fixed(kFixedSettings, "the fixed settings");
    for (const auto& [key, value] : fixed.root().items())
      if ((has_experts() || settings_.reads(key)) && !json()[key].is_null() && json()[key] != value)
        settings_.unsupported(fmt::format("a {} other than {}", key, value.dump()));
  }

  [[nodiscard]] uint32_t head_width(const std::string& key, uint32_t fallback = 0) const {
    const uint32_t width = settings_.positive(key, fallback);
    if (width % 2 != 0 || width > kMaxHeadWidth) json().invalid(key, fmt::format("even and at most {}", kMaxHeadWidth));
    return width;
  }

  void describe_heads(KeyWriter set) {
    kv_heads_ = settings_.positive("num_key_value_heads", heads_);
    if (heads_ % kv_heads_ != 0) json().invalid("num_attention_heads", "a multiple of num_key_value_heads");
    key_width_ = value_width_ = head_width("head_dim", settings_.positive("hidden_size") / heads_);
    set("attention.head_count_kv", kv_heads_);
    set("attention.key_length", key_width_);
    set("attention.value_length", value_width_);
  }

  // GGUF describes the cache, which is one wide head, and gives the model's own heads under *_mla.
  void describe_latent_heads(KeyWriter set) {
    if (settings_.find<bool>("attention_bias").value_or(false))
      settings_.unsupported("biases in latent attention (attention_bias)");
    query_rank_ = settings_.option<uint32_t>("q_lora_rank").value_or(0);
    latent_width_ = head_width("kv_lora_rank");
    unrotated_width_ = head_width("qk_nope_head_dim");
    key_width_ = unrotated_width_ + head_width("qk_rope_head_dim");
    value_width_ = head_width("v_head_dim");
    set("attention.head_count_kv", kv_heads_);
    set("attention.q_lora_rank", query_rank_);  // even if 0: llama.cpp excuses only the models that it knows
    set("attention.kv_lora_rank", latent_width_);
    set("attention.key_length", static_cast<uint32_t>(size(Extent::LatentAndRope)));
    set("attention.value_length", latent_width_);
    set("attention.key_length_mla", key_width_);
    set("attention.value_length_mla", value_width_);
  }

  void describe_window(KeyWriter set) const {
    const std::string key = "sliding_window";
    if (settings_.option<uint32_t>(key)) set("attention.sliding_window", settings_.positive(key));
    if (json().find<bool>("use_sliding_window").value_or(false) && !json()[key].is_null() &&
        (has_experts() || json().find<uint32_t>("max_window_layers").value_or(0) < layers()))
      settings_.unsupported("a sliding window on some layers (use_sliding_window)");
  }

  // In GGUF, the architecture decides which layers differ.
  void check_cycle(const std::string& key) const {
    const JsonFile::Node& cycle = settings_.defaults()[key];
    if (cycle.is_null()) return;
    for (size_t layer = 0; const JsonFile::Node& kind : json()[key])
      if (kind != cycle[layer++ % cycle.size()]) settings_.unsupported(key + " that do not repeat " + cycle.dump());
  }

  void describe_multipliers(KeyWriter set) const {
    constexpr std::pair<const char*, const char*> kKeys[] = {{"embedding_multiplier", "embedding_scale"},
                                                             {"attention_multiplier", "attention.scale"},
                                                             {"residual_multiplier", "residual_scale"},
                                                             {"logits_scaling", "logit_scale"}};
    for (const auto& [key, gguf_key] : kKeys)
      if (settings_.reads(key)) set(gguf_key, settings_.positive_real(key));
    if (const char* key = "query_pre_attn_scalar"; settings_.reads(key))
      set("attention.scale", 1 / std::sqrt(settings_.positive_real(key)));
    for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"})
      if (settings_.option<float>(key)) set(key, settings_.positive_real(key));
  }

  ModelSettings settings_;
  uint32_t heads_ = 0, kv_heads_ = 1, key_width_ = 0, value_width_ = 0;
  uint32_t query_rank_ = 0, latent_width_ = 0, unrotated_width_ = 0;  // of latent attention
  ExpertSettings experts_;
  Metadata metadata_;
  RopeSettings::Tensors rope_divisors_;
};

}  // namespace ix
