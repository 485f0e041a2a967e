// Normalizes the header of an image encoder to the convention of llama.cpp's current projector files. Ollama keeps the
// encoder inside its model's file, under other names.
#pragma once

#include <string>

#include "core/strings.h"
#include "runtime/model/gguf/model_header.h"

namespace ix {

// Not a key of any file. Q and K have Transformers' order of rows, which llama.cpp's converter permutes for RoPE.
inline constexpr const char* kUnpermutedKey = "vision.rope.unpermuted";

namespace ollama_encoder {

struct Family {
  std::string_view architectures, projector_type;
  float epsilon;
  std::array<float, 3> mean = {0.5f, 0.5f, 0.5f}, deviation = {0.5f, 0.5f, 0.5f};
};

inline constexpr Family kFamilies[] = {
    {"gemma3", "gemma3", 1e-6f},
    {"gemma4", "gemma4v", 1e-6f, {0, 0, 0}, {1, 1, 1}},
    {"qwen3vl qwen3vlmoe qwen35 qwen35moe", "qwen3vl_merger", 1e-6f},
    {"mistral3", "pixtral", 1e-5f, {0.48145466f, 0.4578275f, 0.40821073f}, {0.26862954f, 0.26130258f, 0.27577711f}},
};

// Parts of tensors' names, applied in order.
inline constexpr std::pair<std::string_view, std::string_view> kTensorRenames[] = {
    {"v.patch_embedding.", "v.patch_embd."},
    {"v.patch_embed.", "v.patch_embd."},
    {"v.patch_conv.", "v.patch_embd."},
    {"v.position_embedding.", "v.position_embd."},
    {"v.pos_embed.", "v.position_embd."},
    {"v.encoder_norm.", "v.pre_ln."},
    {"v.post_layernorm.", "v.post_ln."},
    {"v.merger.norm.", "v.post_ln."},
    {"v.merger.linear_fc1.", "mm.0."},
    {"v.merger.linear_fc2.", "mm.2."},
    {".layer_norm1.", ".ln1."},
    {".layer_norm2.", ".ln2."},
    {".norm1.", ".ln1."},
    {".norm2.", ".ln2."},
    {".attn_norm.", ".ln1."},
    {".ffn_norm.", ".ln2."},
    {".attn_output.", ".attn_out."},
    {".mlp.fc1.", ".ffn_up."},
    {".mlp.fc2.", ".ffn_down."},
    {".mlp.linear_fc1.", ".ffn_up."},
    {".mlp.linear_fc2.", ".ffn_down."},
    {".linear_fc", ".fc"},
    {"mm.mm_", "mm."},
    {"mm.linear_", "mm."},
    {"mm.patch_merger.merging_layer.", "mm.patch_merger."},
    {"mm.norm.", "mm.input_norm."},
};

// Null if the model has no encoder of a kind that runs here.
inline const Family* family_of(const ModelHeader& model) {
  const auto first = model.tensors.lower_bound("v.blk.");
  if (first == model.tensors.end() || !first->first.starts_with("v.blk.")) return nullptr;
  for (const Family& family : kFamilies)
    if (is_among(model.architecture(), family.architectures)) return &family;
  return nullptr;
}

inline void copy_keys(const ModelHeader& model, const Family& family, ModelHeader& encoder) {
  const std::string prefix = model.full_key("");
  for (const auto& [key, value] : model.metadata.entries())
    if (key.starts_with(prefix + "vision.") && value.count > 0)
      encoder.metadata.put(encoder.full_key(key.substr(prefix.size())), value);
  if (const auto merge = model.find<uint32_t>("spatial_merge_size")) encoder.set("vision.spatial_merge_size", *merge);
  encoder.rename("vision.shortest_edge", "vision.image_min_pixels");
  encoder.rename("vision.longest_edge", "vision.image_max_pixels");
  // A field that config.json lacks is written as zero.
  if (encoder.find<float>("vision.attention.layer_norm_epsilon").value_or(0) == 0)
    encoder.set("vision.attention.layer_norm_epsilon", family.epsilon);
  encoder.set_if_absent("vision.image_mean", std::vector(family.mean.begin(), family.mean.end()));
  encoder.set_if_absent("vision.image_std", std::vector(family.deviation.begin(), family.deviation.end()));
  encoder.set("projector_type", family.projector_type);
  encoder.set("use_silu", family.projector_type == "pixtral");
  encoder.set(kUnpermutedKey, true);
}

inline ModelHeader encoder_in(const ModelHeader& model, const Family& family) {
  ModelHeader encoder;
  encoder.metadata.set("general.architecture", "clip");
  copy_keys(model, family, encoder);
  const std::vector<int> deepstack = encoder.metadata.list<int>("clip.vision.deepstack_visual_indexes");
  for (const auto& [stored, tensor] : model.tensors) {
    if (!stored.starts_with("v.") && !stored.starts_with("mm.")) continue;
    std::string name = stored;
    for (const auto& [from, to] : kTensorRenames) name = replaced(name, from, to);
    for (size_t i = 0; i < deepstack.size(); ++i)
      name = replaced(name, fmt::format("v.deepstack_merger.{}.", i), fmt::format("v.deepstack.{}.", deepstack[i]));
    encoder.tensors[name] = tensor;
  }
  encoder.tensors.erase("v.clamp_data");  // a second copy of the clamps
  return encoder;
}

}  // namespace ollama_encoder

inline bool holds_image_encoder(const ModelHeader& header) {
  return header.architecture() == "clip" || ollama_encoder::family_of(header) != nullptr;
}

// Files from before May 2025 call the FFN's first matrix ffn_down and its second ffn_up.
inline void unswap_ffn(ModelHeader& header) {
  const Tensor* up = header.tensor("v.blk.0.ffn_up.weight");
  if (up == nullptr || up->shape[0] == header.find<int64_t>("vision.embedding_length")) return;
  std::map<std::string, const Tensor*> swapped;
  for (const auto& [name, tensor] : header.tensors) {
    const bool is_up = name.find(".ffn_up.") != std::string::npos;
    swapped[is_up ? replaced(name, ".ffn_up.", ".ffn_down.") : replaced(name, ".ffn_down.", ".ffn_up.")] = tensor;
  }
  header.tensors = std::move(swapped);
}

inline ModelHeader encoder_header(const ModelHeader& stored) {
  const ollama_encoder::Family* family = ollama_encoder::family_of(stored);
  if (family == nullptr && stored.architecture() != "clip")
    fail("the file for --mmproj holds no image encoder; give the model's mmproj file");
  ModelHeader header = family != nullptr ? ollama_encoder::encoder_in(stored, *family) : stored;
  if (header.find<bool>("has_vision_encoder") == false)
    fail("the projector is only for audio; give --mmproj one with an image encoder");
  // A file with an audio encoder too names the two kinds apart.
  header.rename("projector_type", "vision.projector_type");
  header.rename("vision.spatial_merge_size", "vision.projector.scale_factor");
  unswap_ffn(header);
  return header;
}

}  // namespace ix
