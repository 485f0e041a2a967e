// What the converter knows of a model family. A Family is the data that convert_hf_to_gguf.py keeps in a subclass.
#pragma once

#include <string_view>

#include "runtime/convert/tensors/tensor_map.h"

namespace ix {

struct Family {
  std::string_view model_type;    // in config.json
  std::string_view architecture;  // in GGUF
  // JSON. Of the rows with one model_type, the first applies whose keys here have these values, or lists with them.
  std::string_view only_if = "{}";
  // Transformers' RoPE pairs dimension i with i + head_dim / 2 (NeoX style). Where the GGUF architecture pairs adjacent
  // dimensions instead, the rows of Q and K are permuted to match.
  bool permutes_qk = false;
  LayerParts layer = {LayerPart::Keys, LayerPart::Values, LayerPart::FfnNorm};  // beyond what Hparams::parts() adds
  LayerParts experts = {};    // with the router, these replace the dense FFN in an MoE layer
  LayerParts recurrent = {};  // these replace attention in a hybrid model's recurrent layers
  LayerParts outside_layers = {LayerPart::OutputNorm};
  std::string_view other_layer_type = {};  // the entry that layer_types may have besides "full_attention"
  std::string_view ffn_layer_type = {};    // if set, the entry for a layer that is only an FFN. No other has one.
  // Transformers orders Gated DeltaNet's value heads as [key head][value head], and GGUF as [value head][key head].
  bool reorders_v_heads = false;
  bool ungated_ffn = false;
  bool counts_positions_from_padding = false;  // as RoBERTa: the first position is pad_token_id + 1. GGUF's is 0
  std::string_view model_prefix = "model.";    // a checkpoint without an LM head may lack it
  std::string_view layer_prefix = "layers.";
  // If set, a multi-token prediction head has this prefix, instead of being the layers past num_hidden_layers.
  std::string_view mtp_prefix = {};
  float norm_offset = 0;  // 1 where RMSNorm multiplies by 1 + weight; GGUF stores the sum
  bool offsets_output_norm = true;
  // JSON: what Transformers assumes where config.json is silent. A key that not every family has is read only if it
  // is listed here.
  std::string_view defaults;
  std::string_view aliases = "{}";   // JSON: from the family's own name for a key to the usual name
  std::string_view required = "{}";  // JSON: with any other value of these keys, it is another architecture

  [[nodiscard]] constexpr bool has_input_norm() const {
    return !layer.has(LayerPart::PostNorms) && (!layer.has(LayerPart::OutputNorms) || layer.has(LayerPart::FfnNorm));
  }

  // An assistant is no whole model, but a draft head that reads its target's hidden state and KV cache.
  [[nodiscard]] constexpr bool is_assistant() const { return outside_layers.has(LayerPart::Assistant); }
};

// GGUF has no key for these settings, so each can be converted with this value only.
inline constexpr std::string_view kFixedSettings = R"({
    "decoder_sparse_step": 1, "mlp_only_layers": [], "moe_layer_freq": 1, "rope_interleave": true,
    "swiglu_alpha": 1.702, "swiglu_limit": 7, "no_rope_layer_interval": 4, "sliding_window_pattern": 6,
    "use_bidirectional_attention": false, "conv_bias": false, "scale_attn_weights": true,
    "scale_attn_by_inverse_layer_idx": false, "is_decoder": false, "post_norm_eps": 1e-8, "mamba_hidden_act": "silu",
    "position_embedding_type": "absolute", "prenorm": false, "rotary_emb_fraction": 1, "rotary_emb_interleaved": false})";

}  // namespace ix
