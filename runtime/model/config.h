// A model's hyperparameters, read from its GGUF metadata and checked.
#pragma once

#include <algorithm>
#include <functional>
#include <variant>

#include "runtime/model/ffn/moe_params.h"
#include "runtime/model/gguf/known_keys.h"
#include "runtime/model/hyper_connection_params.h"
#include "runtime/model/mixers/compressed_attention_params.h"
#include "runtime/model/mixers/delta_net_params.h"
#include "runtime/model/mixers/mamba2_params.h"
#include "runtime/model/mixers/mla_params.h"
#include "runtime/model/mixers/short_conv_params.h"

namespace ix {

// Of a layer that is only an FFN.
struct NoMixerConfig {
  [[nodiscard]] static int projected_size() { return 0; }
  [[nodiscard]] static int mixer_output_size() { return 0; }
};

// A mixer is the half of a layer that mixes tokens: attention, or whatever takes its place.
using MixerConfig = std::variant<AttentionConfig, MlaConfig, CompressedAttentionConfig, DeltaNetConfig, ShortConvConfig,
                                 Mamba2Config, NoMixerConfig>;

struct LayerConfig {
  MixerConfig mixer;
  bool has_experts = false;
  int ffn_size = 0;              // of the dense FFN, or in an MoE layer of the shared expert, if it has one
  bool routes_by_token = false;  // a table gives each token id its experts (hash routing)

  // What the KV cache sees of the mixer; null if that is recurrent or absent.
  [[nodiscard]] const AttentionConfig* attention() const {
    if (const auto* mla = std::get_if<MlaConfig>(&mixer)) return &mla->attention;
    if (const auto* compressed = std::get_if<CompressedAttentionConfig>(&mixer)) return &compressed->attention;
    return std::get_if<AttentionConfig>(&mixer);
  }
  [[nodiscard]] bool has_mixer() const { return !std::holds_alternative<NoMixerConfig>(mixer); }
  [[nodiscard]] bool has_ffn() const { return has_experts || ffn_size > 0; }
  [[nodiscard]] bool is_recurrent() const { return has_mixer() && attention() == nullptr; }
  [[nodiscard]] RecurrentStateLayout state_layout() const {
    if (const auto* delta_net = std::get_if<DeltaNetConfig>(&mixer)) return delta_net->state_layout();
    if (const auto* mamba = std::get_if<Mamba2Config>(&mixer)) return mamba->state_layout();
    return std::get<ShortConvConfig>(mixer).state_layout();
  }

  // Floats for each token: its queries, all that the mixer's input projections make, and its heads' outputs.
  [[nodiscard]] int query_size() const { return attention() == nullptr ? 0 : attention()->query_size(); }
  [[nodiscard]] int projected_size() const {
    return std::visit([](const auto& kind) { return kind.projected_size(); }, mixer);
  }
  [[nodiscard]] int mixer_output_size() const {
    return std::visit([](const auto& kind) { return kind.mixer_output_size(); }, mixer);
  }

  // Floats for each token: the mixer's part of the rows that all kinds share, and any rows of its own.
  [[nodiscard]] size_t mixer_workspace_size() const {
    size_t size = size_t(projected_size()) + mixer_output_size();
    if (const auto* mla = std::get_if<MlaConfig>(&mixer)) size += mla->own_workspace_size();
    if (const auto* compressed = std::get_if<CompressedAttentionConfig>(&mixer))
      size += compressed->own_workspace_size();
    return size;
  }
};

inline constexpr const char* kHeadOfAnotherModel =
    "the draft head was made for another model; give -md this model's own";

// Of a model, or of its draft head.
struct Config : BaseConfig {
  MoeConfig experts;
  HyperConnectionConfig hyper_connections;
  std::vector<LayerConfig> layers;
  int first_block = 0;  // the file's number for the first layer. An MTP head follows its model's layers.
  // The last layer that stores keys, values or a state. Any after it read an earlier layer's KV cache, or have no
  // mixer.
  int last_storing_layer = 0;
  // Once this layer has stored its keys and values, prefill goes on only with the tokens that want logits. An MTP head
  // needs the hidden state of every token, so with one it is past the last layer.
  int last_prefill_layer = 0;

  Config(const Metadata& metadata, const LoadOptions& options) : Config(metadata) {
    if (is_assistant())
      fail("this file is a draft head, not a model; give it to -md, and a {} model to -m", architecture.assists);
    if (architecture.learned_positions && options.context > trained_context)
      fail("this model has only {0} positions; use -c {0} or less", trained_context);
    const ArchitectureKeys keys(metadata);
    const int layer_count = trunk_blocks(keys);
    last_storing_layer = layer_count - 1 - keys.count("attention.shared_kv_layers", layer_count - 1);
    while (last_storing_layer > 0 && is_only_ffn(keys, last_storing_layer)) --last_storing_layer;
    const bool has_draft_head = options.draft_head_file != nullptr || options.feeds_draft_head;
    last_prefill_layer = has_draft_head && architecture.has_mtp ? layer_count : last_storing_layer;
    for (int layer = 0; layer < layer_count; ++layer)
      layers.push_back(with_ffn(keys, layer, read_mixer(keys, layer, options)));
    if (architecture.norms == NormPlacement::Sandwich)
      per_layer_input_size = keys.count("embedding_length_per_layer_input", kMaxHeadDim);
    read_scales(keys);
    pooling = options.pooling != Pooling::None ? options.pooling : read_pooling(keys);
  }

  // The draft head that `metadata` describes.
  Config(const Metadata& metadata, const LoadOptions& options, const Config& target) : Config(metadata) {
    const ArchitectureKeys keys(metadata);
    const bool is_of_family = is_assistant() ? architecture.assists == target.architecture.name
                                             : architecture.has_mtp && architecture.name == target.architecture.name;
    if (!is_of_family ||
        keys.size(is_assistant() ? "embedding_length_out" : "embedding_length", kMaxSize) != target.hidden_size)
      fail(kHeadOfAnotherModel);
    if (kSpansHosts && is_assistant() && !options.rank_memory.empty())
      fail("an assistant reads the KV cache of layers that other ranks have; use a draft model");
    if (is_assistant()) {
      read_assistant_layers(keys, options, target);
    } else {
      read_mtp_layer(keys, options);
    }
    read_scales(keys);
    logit_softcap = 0;  // an assistant's file may repeat its target's, but the reference applies none
  }

  // The model's own layers, without the blocks of an MTP head.
  static int trunk_blocks(const ArchitectureKeys& keys) {
    const int blocks = keys.size("block_count", kMaxLayers);
    return blocks - keys.count("nextn_predict_layers", blocks - 1);
  }

  [[nodiscard]] bool is_assistant() const { return !architecture.assists.empty(); }
  [[nodiscard]] bool is_hybrid() const { return std::ranges::any_of(layers, &LayerConfig::is_recurrent); }
  [[nodiscard]] bool has_hyper_connections() const { return kHasSparseAttention && hyper_connections.streams > 0; }
  // Floats in a token's row of Step::residual.
  [[nodiscard]] int residual_size() const {
    return (1 + hyper_connections.streams) * hidden_size + hyper_connections.coefficients();
  }
  // Whether a sublayer writes to rows of its own, instead of adding to the residual.
  [[nodiscard]] bool keeps_outputs_apart() const {
    return architecture.normalizes_outputs() || has_hyper_connections();
  }
  // Of a layer with attention.
  [[nodiscard]] const HeadLayout& head_layout(size_t layer) const { return layers[layer].attention()->head; }
  // At least 1.
  [[nodiscard]] int max_kv_heads() const {
    int most = 1;
    for (const LayerConfig& layer : layers)
      if (layer.attention() != nullptr) most = std::max(most, layer.attention()->kv_heads);
    return most;
  }
  // The layer whose KV cache this one reads, which is usually itself.
  [[nodiscard]] int kv_source(int layer) const {
    const AttentionConfig* attention = layers[layer].attention();
    return attention == nullptr || attention->stores_kv() ? layer : attention->kv_source;
  }

  // That of the first layer with this kind of mixer, or null.
  template <class Kind>
  [[nodiscard]] const Kind* find_mixer() const {
    for (const LayerConfig& layer : layers)
      if (const auto* found = std::get_if<Kind>(&layer.mixer)) return found;
    return nullptr;
  }

 private:
  explicit Config(const Metadata& metadata) : BaseConfig{find_architecture(metadata)} {
    KeyChecker(metadata).check();
    const ArchitectureKeys keys(metadata);
    hidden_size = keys.size("embedding_length", kMaxSize);
    trained_context = keys.size("context_length", kMaxContext);
    norm_epsilon = keys.positive(
        architecture.uses_layer_norm ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon", 1e-5f);
    if (architecture.mrope_pairs_halves && keys.at_layer<int>("rope.dimension_sections", 1) > 0)
      architecture.rope_pairs = RopePairs::Halves;
    experts = MoeConfig(keys, *this);
    if (kHasSparseAttention && architecture.has_hyper_connections) hyper_connections = HyperConnectionConfig(keys);
  }

  [[nodiscard]] bool is_only_ffn(const ArchitectureKeys& keys, int block) const {
    return architecture.splits_layers && keys.at_layer<int>("feed_forward_length", block) > 0;
  }

  // It has full, dense attention in any model. Where a file has several MTP blocks, the first drafts every token.
  void read_mtp_layer(const ArchitectureKeys& keys, const LoadOptions& options) {
    first_block = trunk_blocks(keys);
    AttentionConfig attention(keys, *this, first_block, options);
    attention.sliding_window = 0;
    attention.masks_first_key = true;  // an entry pairs a token with the hidden state before it
    layers.push_back(with_ffn(keys, first_block, complete_attention(keys, attention, options)));
  }

  void read_assistant_layers(const ArchitectureKeys& keys, const LoadOptions& options, const Config& target) {
    last_storing_layer = -1;
    last_prefill_layer = -1;
    for (int layer = 0; layer < keys.size("block_count", kMaxLayers); ++layer) {
      AttentionConfig attention(keys, *this, layer, options);
      attention.kv_source = target.find_kv_source(attention);
      // With a window of one position, a query that cannot see its own would see nothing.
      if (attention.kv_source < 0 || attention.sliding_window == 1) fail(kHeadOfAnotherModel);
      attention.head = target.head_layout(attention.kv_source);
      attention.masks_own_key = true;
      layers.push_back(with_ffn(keys, layer, complete_attention(keys, attention, options)));
    }
  }

  [[nodiscard]] LayerConfig with_ffn(const ArchitectureKeys& keys, int block, const MixerConfig& mixer) const {
    if (architecture.splits_layers && !is_only_ffn(keys, block)) return {mixer};
    const bool has_experts = experts.count > 0 && block >= keys.count("leading_dense_block_count", kMaxLayers);
    const bool has_dense_ffn = !has_experts || architecture.experts_beside_ffn;
    const int ffn_size =
        has_dense_ffn ? keys.size("feed_forward_length", kMaxSize, {}, block) : experts.shared_ffn_size;
    return {mixer, has_experts, ffn_size, block < keys.count("hash_layer_count", kMaxLayers)};
  }

  MixerConfig read_mixer(const ArchitectureKeys& keys, int layer, const LoadOptions& options) {
    if (is_only_ffn(keys, layer)) return NoMixerConfig{};
    const Recurrence recurrence = architecture.recurrence;
    if ((recurrence != Recurrence::None || architecture.has_indexer) && layer > last_storing_layer)
      keys.out_of_range("attention.shared_kv_layers", layer - last_storing_layer);
    if (recurrence == Recurrence::GatedDeltaNet && DeltaNetConfig::replaces_attention(keys, layer))
      return DeltaNetConfig(keys);
    if (recurrence == Recurrence::ShortConvolution && keys.has_no_kv_heads(layer)) return ShortConvConfig(keys, *this);
    if (kHasMamba && recurrence == Recurrence::Mamba2 && keys.has_no_kv_heads(layer)) return Mamba2Config(keys);

    AttentionConfig attention(keys, *this, layer, options);
    if (layer > last_storing_layer) {
      attention.kv_source = find_kv_source(attention);
      if (attention.kv_source < 0) keys.out_of_range("attention.shared_kv_layers", layer - last_storing_layer);
    }
    if (!options.key_tunings.empty())
      attention.head.key_type = options.key_tunings[attention.stores_kv() ? layer : attention.kv_source].type;
    if (kHasSparseAttention && architecture.compresses_attention) {
      CompressedAttentionConfig compressed(keys, attention, layer);
      read_rotary_dim(keys, compressed.attention, attention.head.key_dim);
      return compressed;
    }
    MixerConfig mixer = complete_attention(keys, attention, options);
    if (kHasSparseAttention && architecture.has_indexer) std::get<MlaConfig>(mixer).make_sparse(keys, layer);
    return mixer;
  }

  MixerConfig complete_attention(const ArchitectureKeys& keys, AttentionConfig attention, const LoadOptions& options) {
    if (!architecture.uses_mla) {
      attention.rotary_dim = read_rotary_dim(keys, attention, attention.head.key_dim);
      return attention;
    }
    MlaConfig mla(keys, attention, options);
    mla.attention.rotary_dim = read_rotary_dim(keys, attention, mla.qk_head_dim);
    return mla;
  }

  // A layer without a KV cache reads that of the last storing layer with the same window; -1 if none fits.
  [[nodiscard]] int find_kv_source(const AttentionConfig& reader) const {
    for (int layer = last_storing_layer; layer >= 0 && !architecture.uses_mla; --layer) {
      const AttentionConfig& source = *layers[layer].attention();
      if (source.sliding_window != reader.sliding_window) continue;
      if (source.kv_heads == reader.kv_heads && source.head.key_dim == reader.head.key_dim &&
          source.head.value_dim == reader.head.value_dim)
        return layer;
      break;
    }
    return -1;
  }

  // Layers with the same RoPE share its angles, so the first of them decides for all.
  int read_rotary_dim(const ArchitectureKeys& keys, const AttentionConfig& attention, int head_dim) {
    if (attention.rope == RopeKind::None) return 0;
    const std::string key = "rope.dimension_count" + attention.key_suffix(architecture);
    int& shared = attention.rope == RopeKind::SlidingWindow ? swa_rotary_dim : rotary_dim;
    if (shared == 0) shared = keys.size(key, kMaxHeadDim, head_dim);
    if (shared % 2 != 0 || shared > head_dim) keys.out_of_range(key, shared);
    return shared;
  }

  void read_scales(const ArchitectureKeys& keys) {
    const auto first = std::ranges::find_if(layers, &LayerConfig::attention);
    if (first == layers.end()) fail("this model has no layer with attention; convert or download it again");
    const auto* mla = find_mixer<MlaConfig>();
    const auto head_dim = static_cast<float>(mla != nullptr ? mla->qk_head_dim : first->attention()->head.key_dim);
    embedding_scale =
        keys.positive("embedding_scale", architecture.scales_embedding ? std::sqrt(float(hidden_size)) : 1);
    residual_scale = keys.positive("residual_scale", 1);
    logit_scale = 1 / keys.positive("logit_scale", 1);
    attention_scale = keys.positive("attention.scale", architecture.unscaled_scores ? 1 : 1 / std::sqrt(head_dim));
    attention_softcap = keys.positive("attn_logit_softcapping", 0);
    logit_softcap = keys.positive("final_logit_softcapping", 0);
    if (mla != nullptr && keys.positive("attention.temperature_scale", 0) > 0)
      fail("this {} model scales its attention by position, which is not supported; use another", architecture.name);
  }

  // An encoder that names no pooling gets the mean, as in sentence-transformers.
  [[nodiscard]] Pooling read_pooling(const ArchitectureKeys& keys) const {
    const int named = keys.find<int>("pooling_type").value_or(0);
    if (named > 0 && named <= static_cast<int>(Pooling::Rank)) return static_cast<Pooling>(named);
    return architecture.is_encoder ? Pooling::Mean : Pooling::None;
  }
};

}  // namespace ix
