// Normalizes what llama.cpp's converters, old and new, leave implicit or write in more than one way.
#pragma once

#include <cmath>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/model/architecture.h"
#include "runtime/model/gguf/model_header.h"
#include "runtime/model/load_options.h"

namespace ix::llama_cpp_gguf {

// Per-layer flags become lists of booleans. A sliding-window pattern of N means that every Nth layer has full
// attention.
inline void normalize_layer_flags(ModelHeader& header) {
  constexpr std::string_view kWindowPattern = "attention.sliding_window_pattern";
  for (const std::string_view key :
       {kWindowPattern, {"attention.recurrent_layers"}, {"attention.rope_pattern"}, {"attention.indexer.types"}}) {
    const Value* stored = header.value(key);
    if (stored == nullptr || stored->type == ValueType::Bool) continue;
    const std::vector<int> numbers = header.metadata.list<int>(header.full_key(key));
    std::vector<bool> flags(numbers.begin(), numbers.end());
    if (key == kWindowPattern && !stored->is_array) {
      const int period = numbers[0];
      flags.resize(ArchitectureKeys(header.metadata).size("block_count", kMaxLayers));
      for (int layer = 0; layer < std::ssize(flags); ++layer) flags[layer] = period == 0 || (layer + 1) % period != 0;
    }
    header.set(key, flags);
  }
}

inline void normalize_rope(ModelHeader& header) {
  header.rename("rope.scale_linear", "rope.scaling.factor");
  // LongRoPE is recognized by its tensors of factors, and needs no scaling type.
  if (header.tensor("rope_factors_long.weight") != nullptr &&
      header.find<std::string_view>("rope.scaling.type") == "longrope")
    header.erase("rope.scaling.type");
  // Granite uses this key to turn RoPE off.
  if (is_among(header.architecture(), "granite granitehybrid") && header.find<bool>("rope.scaling.finetuned") == false)
    header.set_if_absent("attention.rope_pattern", std::vector<bool>{false});

  // The converter stores Transformers' attention_factor here, but also vLLM's attn_factor, which Transformers ignores.
  // That one comes with an extrapolation factor, or is chosen to cancel YaRN's own mscale (DeepSeek-R1-0528-Qwen3).
  if (const std::optional<float> factor = header.find<float>("rope.scaling.yarn_attn_factor")) {
    const double mscale = 1 + 0.1 * std::log(header.find<float>("rope.scaling.factor").value_or(1));
    if (header.has("rope.scaling.yarn_ext_factor") || std::abs(*factor * mscale - 1) < 1e-4)
      header.erase("rope.scaling.yarn_attn_factor");
  }
}

// Mixtral, Granite, the oldest Qwen files and some of Ollama's have no keys for their experts' FFN sizes.
inline void infer_expert_sizes(ModelHeader& header) {
  const auto infer = [&](std::string_view key, std::string_view tensor) {
    const Tensor* down = header.layer_tensor(tensor);
    const std::vector<int64_t> stored = header.metadata.list<int64_t>(header.full_key(key));
    if (down != nullptr && (stored.empty() || stored[0] == 0)) header.set(key, down->columns());
  };
  infer("expert_feed_forward_length", "ffn_down_exps.weight");
  if (const Tensor* latent = header.layer_tensor("ffn_latent_up.weight"))
    header.set_if_absent("moe_latent_size", latent->columns());
  infer("expert_shared_feed_forward_length", "ffn_down_shexp.weight");
}

// Gemma 27B scales attention by hidden_size / heads instead of head_dim, and no key says so. As in llama.cpp, the
// model is recognized by its number of layers.
inline void set_gemma_27b_attention_scale(ModelHeader& header, int layers_of_27b) {
  if (header.find<int>("block_count") != layers_of_27b) return;
  const ArchitectureKeys keys(header.metadata);
  const int hidden_size = keys.size("embedding_length", std::numeric_limits<int>::max());
  const int query_pre_attn_scalar = hidden_size / keys.size("attention.head_count", hidden_size);
  header.set_if_absent("attention.scale", 1 / std::sqrt(static_cast<float>(query_pre_attn_scalar)));
}

inline void normalize_gemma2(ModelHeader& header) {
  set_gemma_27b_attention_scale(header, 46);
  // The first Gemma 2 files predate the keys for the sliding window and the softcaps.
  if (header.has("attention.sliding_window")) return;
  header.set("attention.sliding_window", 4096u);
  header.set_if_absent("attn_logit_softcapping", 50.0f);
  header.set_if_absent("final_logit_softcapping", 30.0f);
}

// The first GLM-4.7-Flash files do not say that the router uses a sigmoid. As in llama.cpp, they are recognized by the
// size of their vocabulary.
inline void normalize_deepseek2(ModelHeader& header) {
  constexpr size_t kGlmFlashVocabSize = 154880;
  constexpr uint32_t kSigmoid = 2;
  if (header.token_count() == kGlmFlashVocabSize && header.find<int>("expert_gating_func").value_or(0) == 0)
    header.set("expert_gating_func", kSigmoid);
}

// In Phi-3 and GLM-4, ffn_up holds the gate too.
inline void rename_fused_gate_up(ModelHeader& header) {
  for (const std::string suffix : {".weight", ".bias", ".scale", ".input_scale"})
    if (header.layer_tensor("ffn_gate" + suffix) == nullptr)
      header.rename_layer_tensors("ffn_up" + suffix, "ffn_gate_up" + suffix);
}

// OLMo 3's sliding-window layers have the model's RoPE without its scaling. Ollama and the first converter store
// Transformers' attention_factor, which is YaRN's own mscale, under a key that would multiply that.
inline void normalize_olmo2(ModelHeader& header) {
  if (const auto base = header.find<float>("rope.freq_base")) header.set_if_absent("rope.freq_base_swa", *base);
  const double mscale = 1 + 0.1 * std::log(header.find<float>("rope.scaling.factor").value_or(1));
  if (std::abs(header.find<float>("rope.scaling.attn_factor").value_or(0) - mscale) < 1e-4)
    header.erase("rope.scaling.attn_factor");
}

// Only its sliding-window layers have RoPE. Its logit_scale multiplies, where Granite's divides.
inline void normalize_muse_glimmer(ModelHeader& header) {
  const std::vector<bool> windows = header.metadata.list<bool>(header.full_key("attention.sliding_window_pattern"));
  if (!windows.empty()) header.set("attention.rope_pattern", windows);
  header.set("logit_scale", 1 / ArchitectureKeys(header.metadata).positive("logit_scale", 1));
}

// The first GLM-5.2 files do not say which layers have an indexer. As in llama.cpp, they are recognized by their
// context: the first three layers have one, and then every fourth.
inline void normalize_glm_dsa(ModelHeader& header) {
  constexpr int kContextOfGlm52 = 1 << 20;
  if (header.find<int>("context_length") < kContextOfGlm52) return;
  std::vector<bool> has_indexer(ArchitectureKeys(header.metadata).size("block_count", kMaxLayers));
  for (size_t layer = 0; layer < has_indexer.size(); ++layer) has_indexer[layer] = layer < 2 || layer % 4 == 2;
  header.set_if_absent("attention.indexer.types", has_indexer);
}

// The layers with entries have the scaled RoPE, with a base of their own and without YaRN's mscale. Those with only a
// window have the plain one.
inline void normalize_deepseek4(ModelHeader& header) {
  if (!header.has("attention.compress_ratios"))
    fail("this DeepSeek V4 file is from an early converter, which left out some settings; use a newer file");
  header.erase("rope.freq_base_swa");  // that converter's key for the other base
  header.rename("rope.freq_base", "rope.freq_base_swa");
  header.rename("attention.compress_rope_freq_base", "rope.freq_base");
  header.set("rope.scaling.yarn_attn_factor", 1.0f);
  header.erase("embedding_length_out");  // of all the streams together, which only an MTP head reads
  if (header.layer_tensor("nextn.eh_proj.weight") == nullptr) header.erase("nextn_predict_layers");
}

// Many rerankers name no pooling. Qwen3's is often converted as the chat model that it is shaped like, and then only
// its name tells.
inline void recognize_reranker(ModelHeader& header) {
  const std::string name = uppercase(std::string(header.metadata.get<std::string_view>("general.name", "")));
  const bool is_qwens = header.architecture() == "qwen3" && name.find("RERANKER") != std::string::npos;
  if (header.tensor("cls.output.weight") != nullptr || (is_qwens && !header.has("pooling_type")))
    header.set("pooling_type", static_cast<uint32_t>(Pooling::Rank));
}

inline void normalize(ModelHeader& header) {
  recognize_reranker(header);
  normalize_layer_flags(header);
  normalize_rope(header);
  infer_expert_sizes(header);
  const std::string architecture = header.architecture();
  if (architecture == "gemma2") normalize_gemma2(header);
  if (architecture == "gemma3") set_gemma_27b_attention_scale(header, 62);
  if (architecture == "deepseek2") normalize_deepseek2(header);
  if (architecture == "phi3" || architecture == "glm4") rename_fused_gate_up(header);
  if (architecture == "olmo2") normalize_olmo2(header);
  if (architecture == "muse-glimmer") normalize_muse_glimmer(header);
  if (kHasSparseAttention && architecture == "glm-dsa") normalize_glm_dsa(header);
  if (kHasSparseAttention && architecture == "deepseek4") normalize_deepseek4(header);
  if (kHasMamba && architecture.starts_with("nemotron_h"))
    header.rename("attention.layer_norm_epsilon", "attention.layer_norm_rms_epsilon");
}

}  // namespace ix::llama_cpp_gguf
