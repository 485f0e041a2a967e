// The quantization mixes that `convert` writes (llama.cpp's ftypes), and the type that each gives to each tensor.
// The rules follow llama-quantize's, so that a name such as Q4_K_M means the same size and quality everywhere.
#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "core/gguf.h"
#include "core/strings.h"
#include "runtime/convert/config/family_aliases.h"

namespace ix {

struct QuantMix {
  std::string_view name;
  uint32_t file_type;  // general.file_type
  TensorType base;
  TensorType more_bits;  // for attn_v and ffn_down in about half of the layers
  TensorType output;     // for the LM head
};

// clang-format off
inline constexpr QuantMix kQuantMixes[] = {
    {"F32",     0, TensorType::F32,  TensorType::F32,  TensorType::F32},
    {"F16",     1, TensorType::F16,  TensorType::F16,  TensorType::F16},
    {"BF16",   32, TensorType::BF16, TensorType::BF16, TensorType::BF16},
    {"Q8_0",    7, TensorType::Q8_0, TensorType::Q8_0, TensorType::Q8_0},
    {"Q4_0",    2, TensorType::Q4_0, TensorType::Q4_0, TensorType::Q6_K},
    {"Q4_K_M", 15, TensorType::Q4_K, TensorType::Q6_K, TensorType::Q6_K},
    {"Q5_K_M", 17, TensorType::Q5_K, TensorType::Q6_K, TensorType::Q6_K},
    {"Q6_K",   18, TensorType::Q6_K, TensorType::Q6_K, TensorType::Q6_K},
    {"Q3_K_S", 11, TensorType::Q3_K, TensorType::Q3_K, TensorType::Q6_K},
};
// clang-format on

inline constexpr std::string_view kDefaultQuantMix = "Q8_0";

// In any letter case.
inline const QuantMix& quant_mix(const std::string& name) {
  std::vector<std::string_view> known;
  for (const QuantMix& mix : kQuantMixes) {
    if (mix.name == uppercase(name)) return mix;
    known.push_back(mix.name);
  }
  fail<UsageError>("cannot convert to {}; choose one of {}", name, fmt::join(known, ", "));
}

inline bool holds_indices(TensorType type) { return type == TensorType::I32 || type == TensorType::I64; }

class TypeChooser {
 public:
  TypeChooser(const QuantMix& mix, const Metadata& metadata, bool has_output) : mix_(mix), has_output_(has_output) {
    const std::string architecture(metadata.require<std::string_view>("general.architecture"));
    if (find_family(&Family::architecture, architecture) == nullptr)
      fail("a model of the architecture {} cannot be converted; use a file that has the type you want", architecture);
    is_encoder_ = !metadata.get<bool>(architecture + ".attention.causal", true);
    layers_ = metadata.require<uint16_t>(architecture + ".block_count");
    const auto kv_heads = metadata.list<uint32_t>(architecture + ".attention.head_count_kv");
    is_70b_ = layers_ == 80 && !kv_heads.empty() &&
              kv_heads < metadata.list<uint32_t>(architecture + ".attention.head_count");
    has_8_experts_ = metadata.get<uint32_t>(architecture + ".expert_count", 0) == 8;
  }

  [[nodiscard]] TensorType choose(const Tensor& tensor) const {
    using enum TensorType;
    if (holds_indices(tensor.type) &&
        (tensor.name == "masked_embd_ordering" || tensor.name.ends_with("tid2eid.weight")))
      return tensor.type;
    if (tensor.shape.size() == 1 || tensor.name.ends_with(".bias")) return F32;
    // Mamba's vectors, which GGUF stores as matrices, and DeepSeek V4's biases and small matrices for its streams.
    for (const char* end : {".ssm_a", ".ssm_d", ".ssm_norm.weight", "_ape.weight", "_fn.weight"})
      if (tensor.name.ends_with(end)) return F32;
    // These experts were trained in MXFP4, so more bits would add nothing.
    if (tensor.type == MXFP4 && tensor.name.ends_with("_exps.weight") && mix_.base != F32) return MXFP4;
    const auto fits = [&](TensorType type) { return tensor.shape[0] % type_info(type).block_values == 0; };
    const TensorType ideal = ideal_type(tensor.name);
    if (fits(ideal)) return ideal;
    return fits(fallback_type(ideal)) ? fallback_type(ideal) : F16;
  }

 private:
  // For rows that are no multiple of a K-quant's 256 values: a type with blocks of 32, and with no fewer bits.
  static TensorType fallback_type(TensorType type) {
    if (type == TensorType::Q3_K) return TensorType::Q4_0;
    return type == TensorType::Q4_K ? TensorType::Q5_0 : TensorType::Q8_0;
  }

  // GGUF files from elsewhere may have these, which the tensor map never produces.
  static constexpr std::string_view kTensorsOfOtherConverters[] = {"attn_kv_b", "ffn_gate_up_exps"};

  [[nodiscard]] TensorType ideal_type(const std::string& name) const {
    if (name == "output.weight") return mix_.output;
    if (name == "token_embd.weight" || name == "per_layer_token_embd.weight")
      return has_output_ ? mix_.base : mix_.output;
    if (name == "position_embd.weight" || name == "token_types.weight" || name.starts_with("cls."))
      return TensorType::F32;
    if (name == "per_layer_model_proj.weight" || name == "dense_2.weight" || name == "dense_3.weight")
      return type_info(mix_.base).block_values > 1 ? TensorType::F16 : mix_.base;
    for (const TensorMapping& entry : tensor_map::kAssistant)
      if (name == fmt::format("{}.weight", entry.gguf_name)) return mix_.base;
    int layer = 0;
    if (name.starts_with("blk.")) std::from_chars(name.data() + 4, name.data() + name.size(), layer);
    const auto is = [&](std::string_view stem) { return name == fmt::format("blk.{}.{}.weight", layer, stem); };
    const bool is_known = std::ranges::any_of(tensor_map::kLayer, is, &TensorMapping::gguf_name) ||
                          std::ranges::any_of(tensor_map::kMtp, is, &TensorMapping::gguf_name) ||
                          std::ranges::any_of(tensor_map::kOptionalMtp, is, &TensorMapping::gguf_name) ||
                          std::ranges::any_of(kTensorsOfOtherConverters, is);
    if (layer < 0 || !is_known)
      fail("tensor {} is of a kind that cannot be converted; use a file that has the type you want", name);
    // A small error in a router picks another expert, and one in an indexer other positions.
    if (is("ffn_gate_inp") || is("ffn_gate_inp_shexp") || is("indexer.proj")) return TensorType::F32;
    if (is("ssm_conv1d") || is("shortconv.conv")) return TensorType::F32;

    // In MiniLM, half of Q8_0's error comes from here.
    if (is_encoder_ && is("attn_v") && mix_.base == TensorType::Q8_0) return TensorType::F16;

    // Mixtral's experts are so large that more bits for attention cost little.
    const bool is_values = is("attn_v") || is("attn_kv_b") || is("attn_qkv");
    const bool is_quantized = type_info(mix_.base).block_values > 1;
    if (has_8_experts_ && is_quantized && (is_values || is("attn_k"))) return TensorType::Q8_0;
    if (has_8_experts_ && is("attn_output") && mix_.base == TensorType::Q4_K) return TensorType::Q5_K;

    // More bits go to the first and last eighth of the layers, and to every third one between.
    const bool use_more_bits = layer < layers_ / 8 || layer >= 7 * layers_ / 8 || (layer - layers_ / 8) % 3 == 2;
    const bool is_down = is("ffn_down") || is("ffn_down_exps") || is("ffn_down_shexp");
    const TensorType type = use_more_bits && (is_values || is_down) ? mix_.more_bits : mix_.base;
    // With GQA, a 70B model's attn_v is an eighth of its attn_q, so more bits cost little there too.
    const bool is_coarse = type == TensorType::Q4_K || type == TensorType::Q3_K;
    return is_70b_ && is("attn_v") && is_coarse ? TensorType::Q5_K : type;
  }

  const QuantMix& mix_;
  bool has_output_, is_70b_ = false, has_8_experts_ = false, is_encoder_ = false;
  int layers_ = 0;
};

}  // namespace ix
