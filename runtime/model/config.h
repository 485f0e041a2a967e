// A model's sizes and options, read from its metadata and checked.
#pragma once

#include "runtime/model/architecture.h"
#include "runtime/model/load_options.h"

namespace ix {

// Latent attention caches one head: the latent, then the part of the key that turns. Each query head is carried into
// that space, and its result out of it.
struct LatentConfig {
  int rank = 0, query_rank = 0;        // no rank: ordinary attention
  int key_width = 0, value_width = 0;  // of a head outside that space

  bool operator==(const LatentConfig&) const = default;
};

// Which RoPE a layer has.
enum class Turning { Usual, Windowed, None };

struct LayerConfig {
  int heads = 0, kv_heads = 0;
  int ffn_width = 0;  // beside experts, that of the shared one, or 0
  int window = 0;     // 0: the whole sequence
  Turning turning = Turning::Usual;
  HeadLayout head;
  LatentConfig latent;
  bool has_experts = false;

  bool operator==(const LayerConfig&) const = default;
  [[nodiscard]] int query_width() const { return heads * head.key_width; }
  [[nodiscard]] int key_width() const { return kv_heads * head.key_width; }
  [[nodiscard]] int value_width() const { return head.values_in_keys ? 0 : kv_heads * head.value_width; }
  [[nodiscard]] int mixed_width() const { return heads * head.value_width; }
  [[nodiscard]] int outer_width() const { return heads * std::max(latent.key_width, latent.value_width); }
};

struct ExpertConfig {
  int count = 0, used = 0, width = 0, shared_width = 0;
  int groups = 1, groups_used = 1;
  bool sigmoid = false, normalized = false;
  float scale = 1;
};

struct Config {
  static constexpr int kMostHeads = 1024, kWidestHead = 1024, kWidest = 1 << 20, kMostExperts = 1024;
  static constexpr int kLongestContext = 1 << 30;

  Architecture architecture;
  int width = 0, trained_context = 0, rope_width = 0;
  float norm_epsilon = 0;
  float embedding_scale = 1, residual_scale = 1, logit_scale = 1, attention_scale = 0;
  float score_cap = 0, logit_cap = 0;  // 0: none
  ExpertConfig experts;
  std::vector<LayerConfig> layers;  // without the trailing multi-token-prediction blocks

  Config(const Metadata& metadata, const LoadOptions& options)
      : architecture(find_architecture(metadata.require<std::string_view>("general.architecture"))) {
    const ArchitectureKeys keys(metadata);
    width = keys.size("embedding_length", kWidest);
    trained_context = keys.size("context_length", kLongestContext);
    norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon", 1e-5f);
    experts.count = keys.count("expert_count", kMostExperts);
    if (experts.count > 0 && architecture.branch_norms) keys.out_of_range("expert_count", experts.count);
    if (experts.count > 0) read_experts(keys, metadata);
    const int blocks = keys.size("block_count", kMostLayers), extra = keys.count("nextn_predict_layers", blocks - 1);
    for (int i = 0; i < blocks - extra; ++i) layers.push_back(read_layer(keys, i, options));
    const auto outer_key_width = [](const LayerConfig& l) {
      return l.latent.rank > 0 ? l.latent.key_width : l.head.key_width;
    };
    const int key_width = outer_key_width(layers[0]);
    rope_width = keys.size("rope.dimension_count", key_width, key_width);
    for (const LayerConfig& layer : layers)
      if (rope_width % 2 != 0 || rope_width > outer_key_width(layer))
        keys.out_of_range("rope.dimension_count", rope_width);
    embedding_scale = keys.positive("embedding_scale", architecture.wide_embedding ? std::sqrt(float(width)) : 1);
    residual_scale = keys.positive("residual_scale", 1);
    logit_scale = 1 / keys.positive("logit_scale", 1);
    const int scaled_width = blocks == architecture.oddly_scaled_layers ? width / layers[0].heads : key_width;
    attention_scale = keys.positive("attention.scale", 1 / std::sqrt(static_cast<float>(scaled_width)));
    score_cap = keys.positive("attn_logit_softcapping", 0), logit_cap = keys.positive("final_logit_softcapping", 0);
    if (architecture.latent_attention && keys.positive("attention.temperature_scale", 0) > 0)
      fail("this {} model scales its attention by position, which is not supported; use another", architecture.name);
  }

 private:
  void read_experts(const ArchitectureKeys& keys, const Metadata& metadata) {
    experts.used = keys.size("expert_used_count", experts.count);
    // The oldest Qwen files give only the width of the shared expert.
    const int dense = keys.size("feed_forward_length", kWidest);
    const bool qwen = architecture.weighted_shared_expert;
    experts.width = keys.size("expert_feed_forward_length", kWidest, qwen ? dense / experts.used : dense);
    experts.shared_width = keys.count("expert_shared_feed_forward_length", kWidest);
    if (experts.shared_width == 0)
      experts.shared_width = qwen ? dense : experts.width * keys.count("expert_shared_count", kMostExperts);
    experts.groups = std::max(1, keys.count("expert_group_count", experts.count));
    if (experts.groups > 1) experts.groups_used = keys.size("expert_group_used_count", experts.groups);
    if (experts.count % experts.groups != 0 || experts.count / experts.groups * experts.groups_used < experts.used)
      keys.out_of_range("expert_group_count", experts.groups);
    // The first files of GLM-4.7-Flash do not say that it takes the sigmoid; llama.cpp too knows them by this size.
    constexpr size_t kGlmFlashTokens = 154880;
    constexpr int kSigmoid = 2;
    const auto tokens = metadata.entries().find("tokenizer.ggml.tokens");
    const bool glm = tokens != metadata.entries().end() && tokens->second.count == kGlmFlashTokens;
    const int function = keys.count("expert_gating_func", kSigmoid);
    experts.sigmoid = function == 0 ? architecture.sigmoid_routing || glm : function == kSigmoid;
    experts.normalized = keys.find<bool>("expert_weights_norm").value_or(architecture.normalized_routing);
    experts.scale = keys.positive("expert_weights_scale", 1);
  }

  [[nodiscard]] LayerConfig read_layer(const ArchitectureKeys& keys, int index, const LoadOptions& options) const {
    LayerConfig layer;
    layer.has_experts = experts.count > 0 && index >= keys.count("leading_dense_block_count", kMostLayers);
    layer.ffn_width = layer.has_experts ? experts.shared_width : keys.size("feed_forward_length", kWidest, {}, index);
    layer.heads = keys.size("attention.head_count", std::min(width, kMostHeads), {}, index);
    layer.kv_heads = keys.size("attention.head_count_kv", layer.heads, layer.heads, index);
    if (layer.heads % layer.kv_heads != 0) keys.out_of_range("attention.head_count_kv", layer.kv_heads);
    if (architecture.window_period == 0 || (index + 1) % architecture.window_period != 0)
      layer.window = std::max(0, keys.find<int>("attention.sliding_window").value_or(0));
    if (layer.window > 0 && architecture.window_base > 0) layer.turning = Turning::Windowed;
    if (architecture.unturned_period > 0 && (index + 1) % architecture.unturned_period == 0)
      layer.turning = Turning::None;
    layer.head = {options.key_tunings.empty() ? options.key_type : options.key_tunings[index].type, options.value_type,
                  keys.size("attention.key_length", kWidestHead, width / layer.heads),
                  keys.size("attention.value_length", kWidestHead, width / layer.heads)};
    if (architecture.latent_attention) make_latent(keys, layer, is_turbo(options.key_type));
    return layer;
  }

  static void make_latent(const ArchitectureKeys& keys, LayerConfig& layer, bool rotated) {
    // Files with one attn_kv_b tensor have the heads' outer widths under the ordinary keys.
    const int key_width = keys.size("attention.key_length_mla", kWidestHead, layer.head.key_width);
    const int turning = keys.size("rope.dimension_count", key_width - 1);
    layer.latent = {keys.size("attention.kv_lora_rank", kWidestHead - turning),
                    keys.count("attention.q_lora_rank", kWidest), key_width,
                    keys.size("attention.value_length_mla", kWidestHead, layer.head.value_width)};
    // Rotation spreads the latent over the whole key.
    const int cached = layer.latent.rank + turning;
    layer.head = {layer.head.key_type, CacheType::F16, cached, rotated ? cached : layer.latent.rank, true};
    layer.kv_heads = 1;
  }
};

}  // namespace ix
