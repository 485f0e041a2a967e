// One layer's tensors: its norms, a mixer of some kind, and an FFN of some kind.
#pragma once

#include <optional>
#include <variant>

#include "runtime/model/config.h"

namespace ix {

struct NoMixerWeights {
  Linear out;  // does not exist

  static std::vector<Linear*> linears() { return {}; }
};

using MixerWeights = std::variant<AttentionWeights, MlaWeights, CompressedAttentionWeights, DeltaNetWeights,
                                  ShortConvWeights, Mamba2Weights, NoMixerWeights>;

// The third sublayer of a model with per-layer embeddings. See Embedding::run_per_layer_input.
struct PerLayerInputWeights {
  Linear gate, out;
  std::vector<float> post_norm;

  PerLayerInputWeights(TensorBinder& tensors, const BaseConfig& model)
      : gate(tensors.linear("inp_gate", model.hidden_size, model.per_layer_input_size)),
        out(tensors.linear("proj", model.per_layer_input_size, model.hidden_size)),
        post_norm(tensors.norm("post_norm", model.hidden_size)) {
    out.scale_by(std::sqrt(0.5f));  // because a per-layer input is the sum of two embeddings
  }
};

// Which norms a layer has depends on its NormPlacement. The others are empty.
class LayerWeights {
 public:
  std::vector<float> mixer_norm, ffn_norm, mixer_post_norm, ffn_post_norm;
  MixerWeights mixer;
  std::variant<FfnWeights, MoeWeights> ffn;
  std::optional<PerLayerInputWeights> per_layer_input;
  HyperConnectionWeights mixer_connection, ffn_connection;  // may not exist
  float output_scale = 1;                                   // of the residual stream, at the end of the layer

  // `tensors` has this layer's prefix.
  LayerWeights(TensorBinder& tensors, const Config& model, const LayerConfig& layer, int vocabulary)
      : mixer_norm(pre_norm(tensors, model, "attn_norm")),
        ffn_norm(pre_norm(tensors, model, model.architecture.ffn_norm)),
        mixer_post_norm(post_norm(tensors, model, "post_attention_norm", "attn_output_norm")),
        ffn_post_norm(post_norm(tensors, model, "post_ffw_norm", "layer_output_norm")),
        mixer(bind_mixer(tensors, model, layer.mixer)) {
    std::visit([&](auto& kind) { kind.out.scale_by(model.residual_scale); }, mixer);
    if (layer.has_experts) {
      ffn.emplace<MoeWeights>(tensors, model, model.experts, layer.ffn_size);
      if (kHasSparseAttention && layer.routes_by_token)
        std::get<MoeWeights>(ffn).bind_routing_table(tensors, model.experts, vocabulary);
    } else if (layer.has_ffn()) {
      ffn.emplace<FfnWeights>(tensors, model, "", layer.ffn_size);
    }
    if (model.has_hyper_connections()) {
      mixer_connection = {tensors, model, model.hyper_connections, "hc_attn"};
      ffn_connection = {tensors, model, model.hyper_connections, "hc_ffn"};
    }
    if (model.per_layer_input_size > 0) per_layer_input.emplace(tensors, model);
    if (model.architecture.norms == NormPlacement::Sandwich && tensors.has_weights("layer_output_scale"))
      output_scale = tensors.floats("layer_output_scale.weight", 1)[0];
    // These only fit keys and values into an FP8 cache, which ours is not.
    tensors.ignore("attn_k.k_scale");
    tensors.ignore("attn_v.v_scale");
  }

  // Null in a dense layer.
  [[nodiscard]] const MoeWeights* moe() const { return std::get_if<MoeWeights>(&ffn); }

  // The FFN that every token goes through. In an MoE layer that is the shared expert, which may not exist.
  [[nodiscard]] const FfnWeights& dense_ffn() const {
    return moe() != nullptr ? moe()->shared : std::get<FfnWeights>(ffn);
  }
  [[nodiscard]] FfnWeights& dense_ffn() { return const_cast<FfnWeights&>(std::as_const(*this).dense_ffn()); }

  // The matrices that read this input, in the order of their projection. A mixer other than attention has none.
  [[nodiscard]] std::vector<Linear*> readers_of(MaskSite site) {
    std::vector<Linear*> readers;
    AttentionWeights* attention = std::get_if<AttentionWeights>(&mixer);
    if (site == MaskSite::Qkv && attention != nullptr)
      readers = {&attention->query, &attention->key, &attention->value, &attention->gate};
    if (site == MaskSite::AttentionOut && attention != nullptr) readers = {&attention->out};
    if (site == MaskSite::GateUp) readers = {&dense_ffn().up, &dense_ffn().gate};
    if (site == MaskSite::Down) readers = {&dense_ffn().down};
    std::erase_if(readers, [](const Linear* linear) { return !linear->exists(); });
    return readers;
  }
  [[nodiscard]] std::vector<const Linear*> readers_of(MaskSite site) const {
    const std::vector<Linear*> readers = const_cast<LayerWeights*>(this)->readers_of(site);
    return {readers.begin(), readers.end()};
  }

  // It must come before the weights are loaded, and the masks must outlive them.
  void use_masks(const LayerMasks& masks) {
    for (const MaskSite site : kMaskSites) {
      if (!masks[site].exists()) continue;
      for (Linear* linear : readers_of(site)) {
        linear->mask = &masks[site];
        linear->is_by_input = true;
      }
    }
  }

  // Appends them in the order of their use, whether they exist or not.
  void list_linears(bool with_routed_experts, std::vector<Linear*>& list) {
    list.push_back(&mixer_connection.logits);
    for (Linear* linear : std::visit([](auto& kind) { return kind.linears(); }, mixer)) list.push_back(linear);
    list.push_back(&ffn_connection.logits);
    MoeWeights* moe = std::get_if<MoeWeights>(&ffn);
    if (moe != nullptr) list.insert(list.end(), {&moe->router, &moe->shared_gate, &moe->latent_down, &moe->latent_up});
    list.insert(list.end(), {&dense_ffn().gate, &dense_ffn().up, &dense_ffn().down});
    if (moe != nullptr && with_routed_experts)
      list.insert(list.end(), {&moe->experts.gate, &moe->experts.up, &moe->experts.down});
    if (per_layer_input) list.insert(list.end(), {&per_layer_input->gate, &per_layer_input->out});
  }

 private:
  static MixerWeights bind_mixer(TensorBinder& tensors, const BaseConfig& model, const MixerConfig& mixer) {
    if (const auto* config = std::get_if<AttentionConfig>(&mixer)) return AttentionWeights(tensors, model, *config);
    if (const auto* config = std::get_if<MlaConfig>(&mixer)) return MlaWeights(tensors, model, *config);
    if (const auto* config = std::get_if<CompressedAttentionConfig>(&mixer); kHasSparseAttention && config != nullptr)
      return CompressedAttentionWeights(tensors, model, *config);
    if (const auto* config = std::get_if<DeltaNetConfig>(&mixer)) return DeltaNetWeights(tensors, model, *config);
    if (const auto* config = std::get_if<ShortConvConfig>(&mixer)) return ShortConvWeights(tensors, *config);
    if (const auto* config = std::get_if<Mamba2Config>(&mixer); kHasMamba && config != nullptr)
      return Mamba2Weights(tensors, model, *config);
    return NoMixerWeights{};
  }

  static std::vector<float> pre_norm(TensorBinder& tensors, const BaseConfig& model, std::string_view name) {
    if (model.architecture.norms == NormPlacement::Post || model.architecture.norms == NormPlacement::Output) return {};
    return tensors.norm(std::string(name), model.hidden_size, model.architecture.uses_layer_norm);
  }

  static std::vector<float> post_norm(TensorBinder& tensors, const BaseConfig& model, const char* output_name,
                                      const char* post_name) {
    if (model.architecture.norms == NormPlacement::Pre) return {};
    return tensors.norm(model.architecture.normalizes_outputs() ? output_name : post_name, model.hidden_size,
                        model.architecture.uses_layer_norm);
  }
};

}  // namespace ix
