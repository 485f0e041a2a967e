// The image encoders that the converter knows, by the model_type of the whole model, and their GGUF metadata.
#pragma once

#include <cmath>
#include <string>

#include "core/metadata.h"
#include "core/strings.h"
#include "runtime/convert/model_folder.h"

namespace ix {

struct EncoderFamily {
  std::string_view model_types;
  std::string_view projector_type;  // in GGUF
  // JSON: what Transformers assumes where config.json, its vision_config and the image processor's config are silent.
  // Only the keys that are listed here are read.
  std::string_view config, vision, processor;
};

inline constexpr std::string_view kSiglipDefaults = R"({
    "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
    "image_size": 224, "patch_size": 16, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"})";
inline constexpr std::string_view kGemma4Processor =
    R"({"resample": 3, "do_normalize": false, "image_mean": [0, 0, 0], "image_std": [1, 1, 1], "max_soft_tokens": 280})";
inline constexpr std::string_view kPixtralDefaults = R"({
    "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
    "image_size": 1024, "patch_size": 16, "hidden_act": "gelu", "rope_theta": 1e4, "layer_norm_eps": 1e-5})";
inline constexpr std::string_view kPixtralProcessor = R"({
    "resample": 3, "size": {"longest_edge": 1024}, "image_mean": [0.48145466, 0.4578275, 0.40821073],
    "image_std": [0.26862954, 0.26130258, 0.27577711]})";

inline constexpr EncoderFamily kEncoderFamilies[] = {
    {"idefics3 smolvlm", "idefics3", R"({"scale_factor": 2})",
     R"({"hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
         "image_size": 224, "patch_size": 32, "layer_norm_eps": 1e-6, "hidden_act": "gelu_pytorch_tanh"})",
     R"({"resample": 1, "size": {"longest_edge": 1456}, "do_image_splitting": true})"},
    {"gemma3", "gemma3", R"({"mm_tokens_per_image": 256})", kSiglipDefaults, R"({"resample": 2})"},
    {"lfm2_vl lfm2-vl", "lfm2", R"({"downsample_factor": 2, "vision_feature_layer": -1})", kSiglipDefaults,
     R"({"resample": 2, "do_image_splitting": true, "min_tiles": 2, "max_tiles": 10, "tile_size": 512,
         "max_pixels_tolerance": 2, "min_image_tokens": 64, "max_image_tokens": 256})"},
    {"qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe", "qwen3vl_merger", "{}",
     R"({"hidden_size": 1152, "intermediate_size": 4304, "depth": 27, "num_heads": 16, "patch_size": 16,
         "spatial_merge_size": 2, "num_position_embeddings": 2304, "hidden_act": "gelu_pytorch_tanh",
         "deepstack_visual_indexes": [8, 16, 24], "layer_norm_eps": 1e-6, "rope_theta": 1e4})",
     R"({"resample": 3, "size": {"shortest_edge": 3136, "longest_edge": 1003520}, "min_pixels": null, "max_pixels": null,
         "image_mean": [0.48145466, 0.4578275, 0.40821073], "image_std": [0.26862954, 0.26130258, 0.27577711]})"},
    {"gemma4", "gemma4v", "{}",
     R"({"hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
         "head_dim": 64, "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6, "rope_theta": 100,
         "hidden_activation": "gelu_pytorch_tanh"})",
     kGemma4Processor},
    {"gemma4_unified", "gemma4uv", "{}",
     R"({"mm_embed_dim": 3840, "patch_size": 16, "pooling_kernel_size": 3, "rms_norm_eps": 1e-6})", kGemma4Processor},
    {"mistral3", "pixtral", R"({"spatial_merge_size": 2, "vision_feature_layer": -1})", kPixtralDefaults,
     kPixtralProcessor},
    {"llava", "pixtral", R"({"vision_feature_layer": -2})", kPixtralDefaults, kPixtralProcessor},
};

// Null if the model has no image encoder that can be converted.
inline const EncoderFamily* find_encoder_family(const JsonFile& config) {
  const auto type = config.require<std::string>(config.root(), "model_type");
  if (!config["vision_config"].is_object()) return nullptr;
  if (type == "llava" && JsonFile::member(config["vision_config"], "model_type") != "pixtral") return nullptr;
  for (const EncoderFamily& family : kEncoderFamilies)
    if (is_among(type, family.model_types)) return &family;
  return nullptr;
}

}  // namespace ix
