// Normalizes what Ollama's converter and its published models write differently from llama.cpp.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/model/gguf/model_header.h"

namespace ix::ollama_gguf {

struct Rename {
  std::string_view architecture;  // empty: all
  std::string_view from;
  std::string_view to;

  [[nodiscard]] bool applies_to(const ModelHeader& header) const {
    return architecture.empty() || architecture == header.architecture();
  }
};

inline constexpr Rename kKeyRenames[] = {
    {"", "rope.global.freq_base", "rope.freq_base"},
    {"", "rope.local.freq_base", "rope.freq_base_swa"},
    {"", "rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
    {"", "rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
    {"", "rope.scaling.extrapolation_factor", "rope.scaling.yarn_ext_factor"},
    {"", "rope.mrope_section", "rope.dimension_sections"},
    {"", "mrope_sections", "rope.dimension_sections"},
    {"", "norm_top_k_prob", "expert_weights_norm"},
    {"mistral3", "rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
    {"mistral3", "rope.scaling_beta", "attention.temperature_scale"},
};

inline constexpr Rename kLayerTensorRenames[] = {
    {"", "attn_out.weight", "attn_output.weight"},
    {"", "attn_out.bias", "attn_output.bias"},
    {"", "ssm_dt", "ssm_dt.bias"},
    {"", "exp_probs_b", "exp_probs_b.bias"},
    {"", "ffn_latent_in.weight", "ffn_latent_down.weight"},
    {"", "ffn_latent_out.weight", "ffn_latent_up.weight"},
    {"gpt-oss", "attn_sinks", "attn_sinks.weight"},
    {"gpt-oss", "ffn_norm.weight", "post_attention_norm.weight"},
    {"gemma4", "ffn_gate_inp.per_expert_scale", "ffn_down_exps.scale"},
    {"gemma4", "layer_scalar", "layer_output_scale.weight"},
};

// Ollama writes "default" for every pre-tokenizer that it does not know by its hash.
inline void set_default_pre_tokenizer(ModelHeader& header, std::string_view name) {
  const auto stored = header.metadata.get<std::string_view>("tokenizer.ggml.pre", "");
  if (stored.empty() || stored == "default") header.metadata.set("tokenizer.ggml.pre", name);
}

// No other converter writes these.
inline bool has_ollama_token_flags(const ModelHeader& header) {
  return header.metadata.has("tokenizer.ggml.add_padding_token") ||
         header.metadata.has("tokenizer.ggml.add_unknown_token");
}

// Ollama never writes this key, and its absence means true.
inline void disable_space_prefix(ModelHeader& header) {
  const std::string key = "tokenizer.ggml.add_space_prefix";
  if (!header.metadata.has(key)) header.metadata.set(key, false);
}

// llama.cpp keeps the image encoder in a file of its own.
inline bool has_image_encoder(const ModelHeader& header) {
  const auto is_vision = [](const auto& tensor) { return tensor.first.starts_with("v."); };
  return header.has("vision.block_count") || header.has("mm.tokens_per_image") ||
         std::ranges::any_of(header.tensors, is_vision);
}

// Tokens past the embedding's last row are image placeholders.
inline void drop_tokens_without_embedding(ModelHeader& header) {
  const Tensor* embedding = header.tensor("token_embd.weight");
  if (embedding == nullptr || header.token_count() <= size_t(embedding->rows())) return;
  const auto shorten = [&]<class T>(const char* key) {
    std::vector<T> values = header.metadata.list<T>(key);
    if (std::ssize(values) <= embedding->rows()) return;
    values.resize(embedding->rows());
    header.metadata.set(key, values);
  };
  shorten.operator()<std::string_view>("tokenizer.ggml.tokens");
  shorten.operator()<float>("tokenizer.ggml.scores");
  shorten.operator()<int32_t>("tokenizer.ggml.token_type");
}

// Ollama's library has it as a Gemma 3, which normalize_gemma3 has renamed by now.
inline void normalize_gemma_embedding(ModelHeader& header) {
  if (header.tensor("dense.0.weight") != nullptr) header.erase("attention.causal");
  header.rename_tensor("dense.0.weight", "dense_2.weight");
  header.rename_tensor("dense.1.weight", "dense_3.weight");
  header.rename_tensor("norm.weight", "output_norm.weight");
  if (has_ollama_token_flags(header)) disable_space_prefix(header);
}

// Ollama's engine had these values built in, so its files leave them out or have wrong ones.
inline void normalize_gemma3(ModelHeader& header) {
  if (header.tensor("dense.0.weight") != nullptr) {
    disable_space_prefix(header);
    return header.rename_architecture("gemma-embedding");
  }
  const bool is_from_ollama = has_image_encoder(header) || header.has("rope.global.freq_base") ||
                              header.has("rope.local.freq_base") || !header.has("attention.layer_norm_rms_epsilon") ||
                              has_ollama_token_flags(header);
  if (!is_from_ollama) return;
  header.set_if_absent("attention.layer_norm_rms_epsilon", 1e-6f);
  if (!header.has("rope.global.freq_base")) header.set_if_absent("rope.freq_base", 1e6f);
  // The sizes that have vision, 4B to 27B, are the ones with linear RoPE scaling.
  constexpr int kScaledContext = 131072;
  if (has_image_encoder(header) || header.find<int>("context_length") >= kScaledContext)
    header.set_if_absent("rope.scaling.factor", 8.0f);
  // Ollama wrote Gemma 2's softcap by mistake, until the release that began to write the sliding-window pattern.
  if (header.find<float>("final_logit_softcapping") == 30 && !header.has("attention.sliding_window_pattern"))
    header.erase("final_logit_softcapping");
  disable_space_prefix(header);
  drop_tokens_without_embedding(header);
}

inline void normalize_gemma2(ModelHeader& header) {
  if (has_ollama_token_flags(header)) disable_space_prefix(header);
}

// Ollama labels Gemma 4's BPE tokenizer as SentencePiece.
inline void normalize_gemma4(ModelHeader& header) {
  if (header.metadata.get<std::string_view>("tokenizer.ggml.model", "") == "llama" &&
      header.metadata.has("tokenizer.ggml.merges"))
    header.metadata.set("tokenizer.ggml.model", "gemma4");
}

inline void normalize_mistral3(ModelHeader& header) {
  if (header.metadata.get<std::string_view>("tokenizer.ggml.model", "") == "gpt2")
    set_default_pre_tokenizer(header, "tekken");
}

// Early Llama 3 files name no pre-tokenizer. Their EOS is <|end_of_text|>, so <|eot_id|> would not end a turn.
inline void normalize_llama3(ModelHeader& header) {
  constexpr uint32_t kEndOfText = 128001;
  constexpr uint32_t kEndOfTurn = 128009;
  constexpr size_t kVocabSize = 128256;
  if (header.token_count() < kVocabSize) return;
  if (header.metadata.list<std::string_view>("tokenizer.ggml.tokens")[kEndOfTurn] != "<|eot_id|>") return;
  set_default_pre_tokenizer(header, "llama-bpe");
  if (header.metadata.get<uint32_t>("tokenizer.ggml.eot_token_id", kEndOfText) == kEndOfText)
    header.metadata.set("tokenizer.ggml.eot_token_id", kEndOfTurn);
}

inline void normalize_llama(ModelHeader& header) {
  normalize_llama3(header);
  // Files with this key give hidden_size / heads as the rotary dims, which is wrong for Mistral Nemo.
  const std::optional<uint32_t> head_dim = header.find<uint32_t>("attention.head_dim");
  if (!head_dim) return;
  header.set("rope.dimension_count", *head_dim);
  header.set_if_absent("attention.key_length", *head_dim);
  header.set_if_absent("attention.value_length", *head_dim);
  header.erase("attention.head_dim");
}

inline void normalize_phi3(ModelHeader& header) {
  const Tensor* factors = header.tensor("rope_factors_long.weight");
  if (factors == nullptr) return;
  if (factors->values() > 0) {
    // Ollama writes head_dim as the rotary dims, even where RoPE is partial (Phi-4 mini).
    header.set("rope.dimension_count", 2 * factors->values());
  } else {
    header.tensors.erase("rope_factors_long.weight");
    header.tensors.erase("rope_factors_short.weight");
  }
}

inline void normalize_gptoss(ModelHeader& header) {
  header.rename_architecture("gpt-oss");
  header.set_if_absent("rope.scaling.type", "yarn");
  set_default_pre_tokenizer(header, "gpt-4o");
  // Ollama's converter read the original context from a key that Transformers does not write.
  const float factor = header.find<float>("rope.scaling.factor").value_or(0);
  if (header.find<int>("rope.scaling.original_context_length") == 0 && factor >= 1)
    header.set("rope.scaling.original_context_length",
               static_cast<uint32_t>(header.find<uint32_t>("context_length").value_or(0) / double{factor}));
  // This tensor's rows alternate between gate and up. Renaming it gets it refused, instead of split into wrong halves.
  header.rename_layer_tensors("ffn_gate_up_exps.weight", "ffn_gate_up_interleaved_exps.weight");
}

// Ollama swaps the keys for MLA's head sizes with those for its latent sizes.
inline void normalize_glm4moelite(ModelHeader& header) {
  header.rename_architecture("deepseek2");
  header.erase("attention.key_length_mla");
  header.erase("attention.value_length_mla");
  header.rename("attention.key_length", "attention.key_length_mla");
  header.rename("attention.value_length", "attention.value_length_mla");
  constexpr uint32_t kSigmoid = 2;
  header.set_if_absent("expert_gating_func", kSigmoid);
  set_default_pre_tokenizer(header, "glm4");
}

inline void normalize_lfm2(ModelHeader& header) {
  if (header.tensor("output_norm.weight") == nullptr) return;
  header.rename_tensor("output_norm.weight", "token_embd_norm.weight");
  set_default_pre_tokenizer(header, "lfm2");
  // Ollama writes the config's FFN size, from before LFM2 scales and rounds it.
  if (const Tensor* gate = header.layer_tensor("ffn_gate.weight")) header.set("feed_forward_length", gate->rows());
}

// The layers without attention are those with no KV heads.
inline void normalize_qwen_hybrid(ModelHeader& header) {
  const std::vector<int> kv_heads = header.metadata.list<int>(header.full_key("attention.head_count_kv"));
  if (std::ranges::count(kv_heads, 0) == 0) return;
  std::vector<bool> recurrent;
  recurrent.reserve(kv_heads.size());
  for (const int heads : kv_heads) recurrent.push_back(heads == 0);
  header.set_if_absent("attention.recurrent_layers", recurrent);
}

// Ollama labels Qwen3-Next as Qwen3.5, whose value heads are in another order. Only Qwen3-Next has ssm_ba.
inline void normalize_qwen35moe(ModelHeader& header) {
  normalize_qwen_hybrid(header);
  const bool is_from_ollama = header.metadata.list<int>(header.full_key("attention.head_count_kv")).size() > 1;
  if (!is_from_ollama || header.has("ssm.v_head_reordered") || header.layer_tensor("ssm_ba.weight") == nullptr) return;
  header.rename_architecture("qwen3next");
  header.metadata.set("tokenizer.ggml.pre", "qwen2");
}

// Ollama takes OLMo's pre-tokenizer for Llama 3's, which has the same pattern but adds a BOS and skips some merges.
inline void normalize_olmo(ModelHeader& header) {
  if (header.architecture() != "olmo2") header.rename_architecture("olmo2");
  if (header.metadata.get<std::string_view>("tokenizer.ggml.pre", "") == "llama-bpe")
    header.metadata.set("tokenizer.ggml.pre", "dbrx");
}

// Ollama does not know its pre-tokenizer, which is Mistral's without the BOS.
inline void normalize_nemotron(ModelHeader& header) {
  if (header.architecture() == "nemotron_h_omni")
    header.rename_architecture(header.has("expert_count") ? "nemotron_h_moe" : "nemotron_h");
  if (header.metadata.get<std::string_view>("tokenizer.ggml.pre", "") != "default") return;
  set_default_pre_tokenizer(header, "tekken");
  if (const char* key = "tokenizer.ggml.add_bos_token"; !header.metadata.has(key)) header.metadata.set(key, false);
}

inline void normalize_qwen25vl(ModelHeader& header) {
  header.rename_architecture("qwen2vl");
  if (header.find<std::string_view>("rope.scaling.type") == "mrope") header.erase("rope.scaling.type");
}

// Ollama writes the fields that a config.json lacks as zero or empty.
inline void drop_unset_rope_scaling(ModelHeader& header) {
  const std::optional<std::string_view> type = header.find<std::string_view>("rope.scaling.type");
  if (type == "" || type == "default") {
    header.erase("rope.scaling.type");
    header.erase("rope.scaling.factor");
  }
  if (header.find<int64_t>("rope.scaling.original_context_length") == 0)
    header.erase("rope.scaling.original_context_length");
}

struct Normalizer {
  std::string_view architecture;  // as stored
  void (*normalize)(ModelHeader&);
};

inline constexpr Normalizer kNormalizers[] = {
    {"llama", normalize_llama},
    {"mistral3", normalize_mistral3},
    {"phi3", normalize_phi3},
    {"gemma2", normalize_gemma2},
    {"gemma3", normalize_gemma3},
    {"gemma4", normalize_gemma4},
    {"gptoss", normalize_gptoss},
    {"glm4moelite", normalize_glm4moelite},
    {"lfm2", normalize_lfm2},
    {"lfm2moe", normalize_lfm2},
    {"qwen3next", normalize_qwen_hybrid},
    {"qwen35", normalize_qwen_hybrid},
    {"qwen35moe", normalize_qwen35moe},
    {"qwen25vl", normalize_qwen25vl},
    {"olmo2", normalize_olmo},
    {"olmo3", normalize_olmo},
    {"nemotron_h", normalize_nemotron},
    {"nemotron_h_moe", normalize_nemotron},
    {"nemotron_h_omni", normalize_nemotron},
    {"gemma-embedding", normalize_gemma_embedding},
};

inline void normalize(ModelHeader& header) {
  for (const Normalizer& entry : kNormalizers)
    if (entry.architecture == header.architecture()) entry.normalize(header);
  for (const Rename& key : kKeyRenames)
    if (key.applies_to(header)) header.rename(key.from, key.to);
  for (const Rename& tensor : kLayerTensorRenames)
    if (tensor.applies_to(header)) header.rename_layer_tensors(tensor.from, tensor.to);
  drop_unset_rope_scaling(header);
}

}  // namespace ix::ollama_gguf
