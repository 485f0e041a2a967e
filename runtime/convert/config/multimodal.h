// Vision and audio models that wrap a text model. encoder_families.h has those whose image encoder is converted too.
#pragma once

#include <string>
#include <string_view>

namespace ix {

// clang-format off
// Given only text, each of these computes what the model of its text_config does. PaliGemma, for one, does not: its
// attention over the prompt is bidirectional.
inline constexpr std::string_view kMultimodalTypes[] = {
    "audioflamingo3", "gemma3", "gemma4", "gemma4_unified", "glm4v_moe", "glmasr", "idefics3", "internvl", "janus",
    "kimi_k25", "lfm2_vl", "lfm2-vl", "lighton_ocr", "llava", "llava_next", "llava_onevision", "minicpm_ocr", "minicpmv4_6",
    "minicpmv4_7", "mistral3", "muse_glimmer", "qwen2_5_vl", "qwen2_audio", "qwen2_vl", "qwen3_5", "qwen3_5_moe",
    "qwen3_vl", "qwen3_vl_moe", "smolvlm", "vibevoice_asr", "voxtral"};

// The encoders' and projectors' tensors have these prefixes, after any "model.".
inline constexpr std::string_view kOtherModalityPrefixes[] = {
    "acoustic_tokenizer_encoder.", "aligner.", "audio_tower.", "connector.", "embed_audio.", "embed_vision.",
    "generation_aligner.", "generation_embeddings.", "generation_head.", "image_newline", "merger.", "mm_projector.",
    "multi_modal_projector.", "semantic_tokenizer_encoder.", "vision_embedder.", "vision_adapter.", "vision_encoder.",
    "vision_model.", "vision_projection.", "vision_tower.", "visual.", "vqmodel."};
// clang-format on

// The name that the tensor would have if the text model were saved alone. Empty for another modality's tensor.
inline std::string name_without_wrapper(const std::string& name) {
  constexpr std::string_view kRoot = "model.";
  const std::string root(name.starts_with(kRoot) ? kRoot : "");
  const std::string inner = name.substr(root.size());
  for (const std::string_view start : kOtherModalityPrefixes)
    if (inner.starts_with(start)) return "";
  for (const std::string_view text : {"language_model.", "text_model."})
    if (inner.starts_with(text)) return root + inner.substr(text.size());
  return name;
}

}  // namespace ix
