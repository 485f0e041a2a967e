// A model's hyperparameters, from its config.json: the GGUF keys (set_gguf_parameters in convert_hf_to_gguf.py), which
// tensors each layer has, and their shapes. Anything that GGUF cannot express is refused.
#pragma once

#include <string>
#include <vector>

#include "runtime/convert/config/deepseek_v4_hparams.h"
#include "runtime/convert/config/layer_hparams.h"
#include "runtime/convert/config/moe_hparams.h"
#include "runtime/convert/config/rope_hparams.h"
#include "runtime/model/config.h"

namespace ix {

class Hparams {
 public:
  explicit Hparams(JsonFile json) : config_(std::move(json)), per_layer_(config_) {
    check_supported();
    metadata_.set("general.architecture", family().architecture);
    const KeyWriter set{metadata_, family().architecture};
    set("block_count", layers());
    if (size(Dim::MaxPositions) <= first_position()) config_.json().invalid("pad_token_id", "below the positions");
    set("context_length", static_cast<uint32_t>(size(Dim::MaxPositions) - first_position()));
    set("embedding_length", config_.positive_int("hidden_size"));
    if (per_layer_.ffn_size(0) > 0) set("feed_forward_length", per_layer_.ffn_size(0));
    set("vocab_size", config_.positive_int("vocab_size"));
    heads_ = config_.positive_int("num_attention_heads");
    set("attention.head_count", heads_);
    if (uses_layer_norm()) {
      set("attention.layer_norm_epsilon", config_.positive_float("layer_norm_eps"));
    } else {
      set("attention.layer_norm_rms_epsilon", config_.positive_float("rms_norm_eps", 1e-6f));
    }
    if (family().layer.has(LayerPart::Mla)) {
      write_mla(set);
    } else {
      write_attention(set);
    }
    if (family().layer.has(LayerPart::CompressedAttention)) deepseek_v4_ = DeepSeekV4Hparams(config_, set);
    if (config_.uses("index_topk")) {
      set("attention.indexer.head_count", config_.positive_int("index_n_heads"));
      set("attention.indexer.key_length", config_.positive_int("index_head_dim"));
      set("attention.indexer.top_k", config_.positive_int("index_topk"));
    }
    write_sliding_window(set);
    check_layer_pattern("layer_types");
    check_layer_pattern("no_rope_layers");
    write_scales(set);
    per_layer_.write_keys(set, {kv_heads_, head_dim_}, full_heads_);
    if (!family().outside_layers.has(LayerPart::PositionEmbedding))
      rope_factors_ = RopeHparams(config_, full_heads_.head_dim - qk_nope_dim_, set).write_keys();
    if (has_experts()) moe_ = MoeHparams(config_, set);
    if (config_.uses(kPerLayerDimKey))
      set("embedding_length_per_layer_input", static_cast<uint32_t>(size(Dim::PerLayerDim)));
    if (family().is_assistant()) write_assistant(set);
    if (!is_encoder()) return;
    set("attention.causal", false);
    if (config_.uses("type_vocab_size"))
      metadata_.set("tokenizer.ggml.token_type_count", config_.positive_int("type_vocab_size"));
  }
  Hparams(const Hparams&) = delete;

  [[nodiscard]] const JsonFile& json() const { return config_.json(); }
  [[nodiscard]] const Family& family() const { return config_.family(); }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] uint32_t layers() const { return config_.positive_int("num_hidden_layers"); }
  [[nodiscard]] bool ties_embeddings() const { return config_.find<bool>("tie_word_embeddings").value_or(false); }

  [[nodiscard]] bool is_encoder() const { return find_architecture(family().architecture).is_encoder; }
  [[nodiscard]] bool is_reranker() const { return HfConfig::is_reranker(json()); }
  // The row of the position embeddings that a text starts with.
  [[nodiscard]] int64_t first_position() const {
    return family().counts_positions_from_padding ? config_.find<uint16_t>("pad_token_id").value_or(0) + 1 : 0;
  }
  [[nodiscard]] bool uses_layer_norm() const { return config_.uses("layer_norm_eps"); }
  [[nodiscard]] float query_scale() const { return config_.positive_float("qk_scale_factor"); }
  [[nodiscard]] const LayerHparams& per_layer() const { return per_layer_; }

  // How many multi-token prediction blocks may follow the layers. Most fine-tunes drop them, but keep the config's
  // count.
  [[nodiscard]] uint32_t max_mtp_layers() const {
    if (!family().mtp_prefix.empty()) return 1;  // such a head has one input projection, however many layers it has
    const auto count = config_.find_if_used<uint8_t>("num_nextn_predict_layers");
    return count ? json().find<uint8_t>("num_mtp_layers").value_or(*count) : 0;
  }

  // Adds that many multi-token prediction blocks to a copy of metadata().
  void write_mtp_layers(uint32_t count, Metadata& metadata) const {
    if (count == 0) return;
    const KeyWriter set{metadata, family().architecture};
    set("block_count", layers() + count);
    set("nextn_predict_layers", count);
    if (!family().recurrent.has(LayerPart::DeltaNet)) return;
    // By full_attention_interval alone, the blocks would be recurrent.
    std::vector<bool> recurrent(layers() + count);
    for (uint32_t layer = 0; layer < layers(); ++layer) recurrent[layer] = per_layer_.is_recurrent(layer);
    set("attention.recurrent_layers", recurrent);
  }

  [[nodiscard]] const RopeHparams::FreqFactors& rope_factors() const { return rope_factors_; }

  [[nodiscard]] LayerParts outside_parts() const {
    LayerParts parts = family().outside_layers | LayerParts{LayerPart::Always};
    if (size(Dim::PerLayerDim) > 0) parts.add(LayerPart::PerLayerEmbedding);
    if (has_centroids()) parts.add(LayerPart::Centroids);
    if (is_reranker()) parts.add(LayerPart::Classifier);
    if (is_reranker() && is_encoder()) parts.add(LayerPart::Pooler);
    return parts;
  }

  [[nodiscard]] LayerParts parts(uint32_t layer) const {
    using enum LayerPart;
    LayerParts parts = {};
    if (!per_layer_.is_only_ffn(layer))
      parts = per_layer_.is_recurrent(layer) ? family().recurrent : attention_parts(layer);
    if (family().has_input_norm()) parts.add(InputNorm);
    if (!per_layer_.has_ffn(layer)) return parts;
    if (size(Dim::PerLayerDim) > 0) parts.add(PerLayerInput);
    const bool routed = has_experts() && layer >= moe_.leading_dense_layers;
    if (routed) parts.add(family().experts | LayerParts{Router});
    if (layer < deepseek_v4_.hash_layers) {
      parts.add(RoutingTable);
      parts.remove({RouterBias});
    }
    if (routed && moe_.latent_size > 0) parts.add(LatentExperts);
    if (routed && moe_.shared_ffn_size > 0 && !parts.has(UngatedExperts)) parts.add(SharedExpert);
    if (!parts.has(FusedGateUp) && (!routed || parts.has(ExpertsBesideFfn)))
      parts.add(family().ungated_ffn ? LayerParts{DenseFfn} : LayerParts{DenseFfn, FfnGate});
    return parts;
  }

  [[nodiscard]] int64_t size(Dim dim, uint32_t layer = 0) const {
    const auto [kv_heads, head_dim] =
        per_layer_.has_full_attention(layer) ? full_heads_ : LayerHparams::Heads{kv_heads_, head_dim_};
    // Beside Gated DeltaNet, attention is gated too, and q_proj has a gate for each query head.
    const int64_t query_heads = heads_ * int64_t{family().recurrent.has(LayerPart::DeltaNet) ? 2 : 1};
    // clang-format off
    switch (dim) {
      case Dim::Hidden:          return config_.positive_int("hidden_size");
      case Dim::TwoHidden:       return 2 * size(Dim::Hidden);
      case Dim::ThreeHidden:     return 3 * size(Dim::Hidden);
      case Dim::Vocab:           return config_.positive_int("vocab_size");
      case Dim::MaxPositions:    return config_.positive_int("max_position_embeddings");
      case Dim::TokenTypes:      return config_.positive_int("type_vocab_size");
      case Dim::PerLayerDim:     return config_.find_if_used<uint16_t>(kPerLayerDimKey).value_or(0);
      case Dim::PerLayerTotal:   return layers() * size(Dim::PerLayerDim);
      case Dim::Heads:           return heads_;
      case Dim::HeadDim:         return head_dim;
      case Dim::Queries:         return query_heads * head_dim;
      case Dim::Keys:            return int64_t{kv_heads} * head_dim;
      case Dim::Qkv:             return size(Dim::Queries) + 2 * size(Dim::Keys);
      case Dim::AttnOut:         return int64_t{heads_} * (kv_lora_rank_ > 0 ? v_head_dim_ : head_dim);
      case Dim::QLoraRank:       return config_.find_if_used<uint32_t>("q_lora_rank").value_or(0);
      case Dim::KvLoraRank:      return kv_lora_rank_;
      case Dim::KvLoraAndRope:   return kv_lora_rank_ + head_dim_ - qk_nope_dim_;
      case Dim::QkNopeDim:       return qk_nope_dim_;
      case Dim::VHeadDim:        return v_head_dim_;
      case Dim::ConvKernel:      return per_layer_.conv_kernel;
      case Dim::DeltaHeads:      return per_layer_.value_heads;
      case Dim::DeltaBetaAlpha:  return 2 * size(Dim::DeltaHeads);
      case Dim::DeltaHeadDim:    return per_layer_.value_head_dim;
      case Dim::DeltaValues:     return size(Dim::DeltaHeads) * per_layer_.value_head_dim;
      case Dim::DeltaQkv:        return int64_t{2} * per_layer_.key_heads * per_layer_.key_head_dim + size(Dim::DeltaValues);
      case Dim::MambaHeads:      return per_layer_.mamba.heads;
      case Dim::MambaGroups:     return per_layer_.mamba.groups;
      case Dim::MambaInner:      return per_layer_.mamba.inner_size();
      case Dim::MambaGroupSize:  return size(Dim::MambaInner) / size(Dim::MambaGroups);
      case Dim::MambaConv:       return per_layer_.mamba.conv_size();
      case Dim::MambaProjected:  return size(Dim::MambaInner) + size(Dim::MambaConv) + size(Dim::MambaHeads);
      case Dim::IndexerHeads:    return config_.bounded_int("index_n_heads");
      case Dim::IndexerHeadDim:  return config_.bounded_int("index_head_dim");
      case Dim::IndexerQueries:  return size(Dim::IndexerHeads) * size(Dim::IndexerHeadDim);
      case Dim::CompressRatio:   return deepseek_v4_.compress_ratios[layer];
      case Dim::EntryGroups:     return size(Dim::CompressRatio, layer) == CompressedAttentionConfig::kSparseRatio ? 2 : 1;
      case Dim::CompressorWidth: return size(Dim::EntryGroups, layer) * head_dim;
      case Dim::IndexerWidth:    return size(Dim::EntryGroups, layer) * size(Dim::IndexerHeadDim);
      case Dim::OutputGroupIn:   return size(Dim::AttnOut) / config_.positive_int("o_groups");
      case Dim::OutputRanks:     return int64_t{config_.bounded_int("o_groups")} * config_.positive_int("o_lora_rank");
      case Dim::Three:           return 3;
      case Dim::Streams:         return config_.bounded_int("hc_mult");
      case Dim::AllStreams:      return size(Dim::Streams) * size(Dim::Hidden);
      case Dim::StreamMixes:     return size(Dim::Streams) * (2 + size(Dim::Streams));
      case Dim::TopK:            return config_.positive_int("num_experts_per_tok");
      case Dim::ExpertWidth:     return moe_.latent_size > 0 ? moe_.latent_size : size(Dim::Hidden);
      case Dim::Ffn:             return per_layer_.ffn_size(layer);
      case Dim::GateAndUp:       return 2 * size(Dim::Ffn);
      case Dim::Experts:         return moe_.expert_count;
      case Dim::ExpertFfn:       return moe_.ffn_size;
      case Dim::SharedFfn:       return moe_.shared_ffn_size;
      case Dim::TargetHidden:    return config_.positive_int("backbone_hidden_size");
      case Dim::TwoTargetHidden: return 2 * size(Dim::TargetHidden);
      case Dim::Centroids:       return config_.positive_int("num_centroids");
      default:                   return 1;
    }
    // clang-format on
  }

 private:
  static constexpr const char* kPerLayerDimKey = "hidden_size_per_layer_input";

  [[nodiscard]] LayerParts attention_parts(uint32_t layer) const {
    using enum LayerPart;
    if (family().layer.has(CompressedAttention)) return compressed_attention_parts(layer);
    LayerParts parts = family().layer | LayerParts{AttentionOut};
    if (!parts.has(FusedQkv)) parts.add(q_lora_rank_ > 0 ? LowRankQueries : Queries);
    if (config_.find_if_used<bool>("use_qk_norm").value_or(false)) parts.add({QueryNorm, KeyNorm});
    if (per_layer_.uses_keys_as_values(layer)) parts.remove({Values});
    if (!per_layer_.has_indexer(layer)) parts.remove({Indexer});
    if (per_layer_.shares_kv(layer)) parts.remove({Keys, Values, KeyNorm});
    return parts;
  }

  [[nodiscard]] LayerParts compressed_attention_parts(uint32_t layer) const {
    LayerParts parts = family().layer;
    if (size(Dim::CompressRatio, layer) > 0) parts.add(LayerPart::Compressor);
    if (size(Dim::EntryGroups, layer) > 1) parts.add(LayerPart::CompressedIndexer);
    return parts;
  }

  [[nodiscard]] bool has_experts() const {
    if (config_.uses("enable_moe_block")) return config_.find_if_used<bool>("enable_moe_block").value_or(false);
    return !family().experts.is_empty();
  }

  [[nodiscard]] bool has_centroids() const {
    return config_.find_if_used<bool>("use_ordered_embeddings").value_or(false);
  }

  void check_quantization() const {
    if (!json()["quantization"].is_null()) config_.unsupported("weights quantized by MLX (quantization)");
    const JsonFile::Node& quantization = json()["quantization_config"];
    if (quantization.is_null()) return;
    const auto method = json().find<std::string>(quantization, "quant_method").value_or("an unnamed method");
    if (method == "mxfp4" && family().experts.has(LayerPart::InterleavedExperts)) return;
    if (method != "fp8") config_.unsupported(fmt::format("weights quantized by {} (quantization_config)", method));
  }

  // Of the keys in kFixedSettings. With Mamba layers, position_embedding_type turns RoPE on or off. DeepSeek V4's files
  // state their swiglu_limit.
  [[nodiscard]] bool is_fixed(const std::string& key) const {
    if (key == "position_embedding_type" && family().recurrent.has(LayerPart::Mamba)) return false;
    if (key == "swiglu_limit" && config_.uses(key)) return false;
    return has_experts() || config_.uses(key);
  }

  void check_supported() const {
    check_quantization();
    const std::string name = config_.uses("hidden_activation") ? "hidden_activation" : "hidden_act";
    const std::string usual = config_.defaults().find<std::string>(name).value_or("silu");
    if (const std::string activation = json().find<std::string>(name).value_or(usual); activation != usual)
      config_.unsupported("the activation " + activation);
    const JsonFile fixed(kFixedSettings, "the fixed settings");
    for (const auto& [key, value] : fixed.root().items())
      if (is_fixed(key) && !json()[key].is_null() && json()[key] != value)
        config_.unsupported(fmt::format("a {} other than {}", key, value.dump()));
    const JsonFile required(family().required, "the family's required settings");
    for (const auto& [key, value] : required.root().items())
      if (json()[key] != value) config_.unsupported(fmt::format("a {} other than {}", key, value.dump()));
    if (!is_encoder() && !json().find<bool>("is_causal").value_or(true))
      config_.unsupported("attention that sees later tokens (is_causal)");
  }

  [[nodiscard]] uint32_t read_head_dim(const std::string& key, uint32_t fallback = 0) const {
    const uint32_t head_dim = config_.positive_int(key, fallback);
    if (head_dim % 2 != 0 || head_dim > Config::kMaxHeadDim)
      json().invalid(key, fmt::format("even and at most {}", Config::kMaxHeadDim));
    return head_dim;
  }

  void write_attention(KeyWriter set) {
    kv_heads_ = config_.positive_int("num_key_value_heads", heads_);
    if (heads_ % kv_heads_ != 0) json().invalid("num_attention_heads", "a multiple of num_key_value_heads");
    head_dim_ = v_head_dim_ = read_head_dim("head_dim", config_.positive_int("hidden_size") / heads_);
    full_heads_ = per_layer_.full_attention_heads({kv_heads_, head_dim_});
    if (full_heads_.kv_heads == 0 || heads_ % full_heads_.kv_heads != 0 || full_heads_.head_dim == 0 ||
        full_heads_.head_dim % 2 != 0 || full_heads_.head_dim > Config::kMaxHeadDim)
      json().invalid("the heads of full attention", "of an even width, and a divisor of num_attention_heads in number");
    set("attention.head_count_kv", kv_heads_);
    set("attention.key_length", head_dim_);
    set("attention.value_length", v_head_dim_);
  }

  // The usual GGUF keys describe MLA's cache, which is one KV head. The model's own head sizes go under *_mla.
  void write_mla(KeyWriter set) {
    if (config_.find<bool>("attention_bias").value_or(false))
      config_.unsupported("biases in latent attention (attention_bias)");
    q_lora_rank_ = config_.find_if_used<uint32_t>("q_lora_rank").value_or(0);
    kv_lora_rank_ = read_head_dim("kv_lora_rank");
    qk_nope_dim_ = read_head_dim("qk_nope_head_dim");
    head_dim_ = qk_nope_dim_ + read_head_dim("qk_rope_head_dim");
    v_head_dim_ = read_head_dim("v_head_dim");
    full_heads_ = {kv_heads_, head_dim_};
    set("attention.head_count_kv", kv_heads_);
    set("attention.q_lora_rank", q_lora_rank_);  // even if 0: llama.cpp requires it of unknown models
    set("attention.kv_lora_rank", kv_lora_rank_);
    set("attention.key_length", static_cast<uint32_t>(size(Dim::KvLoraAndRope)));
    set("attention.value_length", kv_lora_rank_);
    set("attention.key_length_mla", head_dim_);
    set("attention.value_length_mla", v_head_dim_);
    if (has_experts()) return;
    // llama.cpp requires these keys of deepseek2, even in a dense model.
    set("leading_dense_block_count", layers());
    set("expert_feed_forward_length", per_layer_.ffn_size(0));
    set("expert_shared_count", uint32_t{0});
  }

  void write_assistant(KeyWriter set) const {
    if (size(Dim::PerLayerDim) > 0) json().invalid(kPerLayerDimKey, "0 in an assistant");
    set("embedding_length_out", static_cast<uint32_t>(size(Dim::TargetHidden)));
    set("nextn_predict_layers", layers());
    if (!has_centroids()) return;
    if (size(Dim::Vocab) % size(Dim::Centroids) != 0) json().invalid("num_centroids", "a divisor of vocab_size");
    const std::string key = "centroid_intermediate_top_k";
    if (config_.positive_int(key) > size(Dim::Centroids)) json().invalid(key, "at most num_centroids");
    set("centroid_top_k", config_.positive_int(key));
  }

  void write_sliding_window(KeyWriter set) const {
    const std::string key = "sliding_window";
    if (config_.find_if_used<uint32_t>(key)) set("attention.sliding_window", config_.positive_int(key));
    if (json().find<bool>("use_sliding_window").value_or(false) && !json()[key].is_null() &&
        (has_experts() || json().find<uint32_t>("max_window_layers").value_or(0) < layers()))
      config_.unsupported("a sliding window on some layers (use_sliding_window)");
  }

  // For these families the GGUF architecture implies the pattern of layers, so the config must have the default one.
  void check_layer_pattern(const std::string& key) const {
    const JsonFile::Node& pattern = config_.defaults()[key];
    if (pattern.is_null()) return;
    size_t layer = 0;
    for (const JsonFile::Node& type : json()[key]) {
      if (type != pattern[layer % pattern.size()]) config_.unsupported(key + " that do not repeat " + pattern.dump());
      ++layer;
    }
  }

  void write_scales(KeyWriter set) const {
    constexpr std::pair<const char*, const char*> kKeys[] = {{"embedding_multiplier", "embedding_scale"},
                                                             {"attention_multiplier", "attention.scale"},
                                                             {"residual_multiplier", "residual_scale"},
                                                             {"logits_scaling", "logit_scale"},
                                                             {"output_multiplier", "logit_scale"}};
    for (const auto& [key, gguf_key] : kKeys)
      if (config_.uses(key)) set(gguf_key, config_.positive_float(key));
    if (const char* key = "query_pre_attn_scalar"; config_.uses(key))
      set("attention.scale", 1 / std::sqrt(config_.positive_float(key)));
    for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"})
      if (config_.find_if_used<float>(key)) set(key, config_.positive_float(key));
  }

  HfConfig config_;
  LayerHparams per_layer_;
  LayerHparams::Heads full_heads_;
  uint32_t heads_ = 0, kv_heads_ = 1, head_dim_ = 0, v_head_dim_ = 0;
  uint32_t q_lora_rank_ = 0, kv_lora_rank_ = 0, qk_nope_dim_ = 0;  // of MLA
  MoeHparams moe_;
  DeepSeekV4Hparams deepseek_v4_;
  Metadata metadata_;
  RopeHparams::FreqFactors rope_factors_;
};

}  // namespace ix
