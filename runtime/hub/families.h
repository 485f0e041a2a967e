// The model families that the converter knows, and what Transformers and GGUF call their tensors.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>

namespace ix {

struct Family {
  std::string_view model_type;    // in config.json
  std::string_view architecture;  // in GGUF
  bool interleaves_rope = false;  // GGUF's RoPE turns neighbouring rows of Q and K; Transformers' turns a head's halves
  bool has_head_norms = false;
  // What Transformers assumes where config.json is silent. A head width of 0 is the model's width over its heads.
  uint32_t context = 0, head_width = 0;
  uint32_t window = 0;  // 0: the family has no window that covers every layer
};

inline constexpr Family kFamilies[] = {
    {.model_type = "llama", .architecture = "llama", .interleaves_rope = true, .context = 2048},
    {.model_type = "mistral", .architecture = "llama", .interleaves_rope = true, .context = 131072, .window = 4096},
    {.model_type = "qwen2", .architecture = "qwen2", .context = 32768},
    {.model_type = "qwen3", .architecture = "qwen3", .has_head_norms = true, .context = 32768, .head_width = 128},
};

// Null if no family has that value in that field.
inline const Family* find_family(std::string_view Family::* field, std::string_view value) {
  const Family* found = std::ranges::find(kFamilies, value, field);
  return found == std::end(kFamilies) ? nullptr : found;
}

enum class Extent { None, Width, Ffn, Queries, Keys, Head, Vocabulary };

struct TensorRole {
  std::string_view source, gguf;  // without the layer's prefix, and without .weight or .bias
  Extent columns, rows = Extent::None;
  bool rotated = false;
};

inline constexpr TensorRole kEmbedding = {"model.embed_tokens", "token_embd", Extent::Width, Extent::Vocabulary};
inline constexpr TensorRole kOutputNorm = {"model.norm", "output_norm", Extent::Width};
inline constexpr TensorRole kOutput = {"lm_head", "output", Extent::Width, Extent::Vocabulary};

// clang-format off
inline constexpr TensorRole kLayerRoles[] = {
    {"input_layernorm",          "attn_norm",   Extent::Width},
    {"self_attn.q_proj",         "attn_q",      Extent::Width,   Extent::Queries, true},
    {"self_attn.k_proj",         "attn_k",      Extent::Width,   Extent::Keys,    true},
    {"self_attn.v_proj",         "attn_v",      Extent::Width,   Extent::Keys},
    {"self_attn.q_norm",         "attn_q_norm", Extent::Head},
    {"self_attn.k_norm",         "attn_k_norm", Extent::Head},
    {"self_attn.o_proj",         "attn_output", Extent::Queries, Extent::Width},
    {"post_attention_layernorm", "ffn_norm",    Extent::Width},
    {"mlp.gate_proj",            "ffn_gate",    Extent::Width,   Extent::Ffn},
    {"mlp.up_proj",              "ffn_up",      Extent::Width,   Extent::Ffn},
    {"mlp.down_proj",            "ffn_down",    Extent::Ffn,     Extent::Width},
};
// clang-format on

}  // namespace ix
