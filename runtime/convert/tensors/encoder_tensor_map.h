// An image encoder's tensors, from a checkpoint to the names and the layout of llama.cpp's projector files. Their
// shapes are not checked here: the converter opens the result as the engine does.
#pragma once

#include <charconv>
#include <string>
#include <vector>

#include "core/safetensors.h"
#include "runtime/convert/config/encoder_hparams.h"
#include "runtime/convert/tensors/lazy_tensor.h"

namespace ix {

namespace encoder_tensor_map {

// Releases nest the same modules differently, so only the ends of their names count.
struct Row {
  std::string_view hf_ends;
  std::string_view gguf_name;
};

inline constexpr std::string_view kRoots =
    "connector embed_vision multi_modal_projector vision_embedder vision_model vision_tower visual";

// clang-format off
inline constexpr Row kOutsideLayers[] = {
    {"patch_embedding patch_conv patch_embed.proj input_proj patch_dense",    "v.patch_embd"},
    {"position_embedding pos_embed position_embedding_table pos_embedding",   "v.position_embd"},
    {"patch_ln1",                                                             "v.patch_norm.1"},
    {"patch_ln2",                                                             "v.patch_norm.2"},
    {"pos_norm",                                                              "v.patch_norm.3"},
    {"ln_pre",                                                                "v.pre_ln"},
    {"post_layernorm merger.norm",                                            "v.post_ln"},
    {"modality_projection.proj",                                              "mm.model.fc"},
    {"mm_soft_emb_norm",                                                      "mm.soft_emb_norm"},
    {"mm_input_projection_weight embedding_projection",                       "mm.input_projection"},
    {"multi_modal_projector.layer_norm multi_modal_projector.norm",           "mm.input_norm"},
    {"merging_layer",                                                         "mm.patch_merger"},
    {"merger.linear_fc1",                                                     "mm.0"},
    {"linear_1",                                                              "mm.1"},
    {"linear_2 merger.linear_fc2",                                            "mm.2"},
    {"std_bias",                                                              "v.std_bias"},
    {"std_scale",                                                             "v.std_scale"},
};

inline constexpr Row kLayer[] = {
    {"layer_norm1 norm1 attention_norm input_layernorm",        "ln1"},
    {"layer_norm2 norm2 ffn_norm pre_feedforward_layernorm",    "ln2"},
    {"post_attention_layernorm",                                "attn_post_norm"},
    {"post_feedforward_layernorm",                              "ffn_post_norm"},
    {"qkv",                                                     "attn_qkv"},
    {"q_proj",                                                  "attn_q"},
    {"k_proj",                                                  "attn_k"},
    {"v_proj",                                                  "attn_v"},
    {"q_norm",                                                  "attn_q_norm"},
    {"k_norm",                                                  "attn_k_norm"},
    {"out_proj o_proj attn.proj",                               "attn_out"},
    {"gate_proj",                                               "ffn_gate"},
    {"fc1 linear_fc1 up_proj",                                  "ffn_up"},
    {"fc2 linear_fc2 down_proj",                                "ffn_down"},
    {"layer_scalar",                                            "out_scale"},
};

inline constexpr Row kDeepstack[] = {{"norm", "norm"}, {"linear_fc1", "fc1"}, {"linear_fc2", "fc2"}};
// clang-format on

}  // namespace encoder_tensor_map

class MappedEncoderTensors {
 public:
  MappedEncoderTensors(const ModelFolder& folder, const EncoderHparams& hparams) : hparams_(hparams) {
    for (const std::string& file : folder.weight_files()) {
      const std::filesystem::path path = folder.path() / file;
      for (const StoredTensor& tensor : SafetensorsParser(files_.emplace_back(path).bytes(), path.string()).parse())
        if (is_of_encoder(tensor.name)) map(tensor);
    }
  }

  [[nodiscard]] const std::vector<LazyTensor>& tensors() const { return tensors_; }

 private:
  // SigLIP's pooling head has no part in a language model.
  static bool is_of_encoder(std::string_view name) {
    if (name.starts_with("model.")) name.remove_prefix(name.find('.') + 1);
    return is_among(name.substr(0, name.find('.')), encoder_tensor_map::kRoots) &&
           name.find(".head.") == std::string_view::npos && !name.ends_with(".position_ids");
  }

  // The number that follows `label` in a name.
  static std::optional<size_t> index_after(std::string_view name, std::string_view label) {
    const size_t at = name.find(label);
    size_t index = 0;
    if (at == std::string_view::npos) return std::nullopt;
    std::from_chars(name.data() + at + label.size(), name.data() + name.size(), index);
    return index;
  }

  static std::string_view look_up(std::span<const encoder_tensor_map::Row> rows, const std::string& module) {
    for (const encoder_tensor_map::Row& row : rows)
      for (std::string_view ends = row.hf_ends; !ends.empty();)
        if (('.' + module).ends_with(fmt::format(".{}", take_name(ends)))) return row.gguf_name;
    fail("its tensor {} is of an unknown kind", module);
  }

  [[nodiscard]] std::string gguf_name(const std::string& name) const {
    const size_t last_dot = name.rfind('.');
    const bool has_suffix =
        is_among(name.substr(last_dot + 1), "weight bias input_min input_max output_min output_max");
    const std::string module = replaced((has_suffix ? name.substr(0, last_dot) : name) + ' ', ".linear ", " ");
    const auto stem = [&](std::span<const encoder_tensor_map::Row> rows) {
      return look_up(rows, module.substr(0, module.size() - 1));
    };
    const std::string suffix = has_suffix ? name.substr(last_dot) : ".weight";
    if (const auto merger = index_after(name, "deepstack_merger_list.")) {
      const std::vector<uint32_t> layers = hparams_.deepstack_layers();
      if (*merger >= layers.size()) fail("its tensor {} has no layer in deepstack_visual_indexes", name);
      return fmt::format("v.deepstack.{}.{}{}", layers[*merger], stem(encoder_tensor_map::kDeepstack), suffix);
    }
    for (const char* label : {".layers.", ".blocks."})
      if (const auto layer = index_after(name, label))
        return fmt::format("v.blk.{}.{}{}", *layer, stem(encoder_tensor_map::kLayer), suffix);
    const std::string_view outside = stem(encoder_tensor_map::kOutsideLayers);
    return std::string(outside) + (outside.starts_with("v.std_") ? "" : suffix);
  }

  void map(const StoredTensor& stored) {
    if (!stored.is_float() || stored.data.empty()) fail("its tensor {} holds no floats", stored.name);
    Tensor renamed{gguf_name(stored.name), stored.type, stored.shape, stored.data};
    if (renamed.shape.empty()) renamed.shape = {1};
    if (renamed.name == "v.patch_embd.weight" && renamed.shape.size() == 5) return split_frames(renamed);
    LazyTensor tensor = LazyTensor::whole(renamed);
    RowRange& range = tensor.ranges[0];
    const std::string_view type = hparams_.projector_type();
    if (tensor.name == "mm.soft_emb_norm.weight") range.offset = 1;
    if (type == "pixtral" && (tensor.name.ends_with("attn_q.weight") || tensor.name.ends_with("attn_k.weight"))) {
      range.permuted_head_dim = hparams_.head_dim();
      if (range.permuted_head_dim < 2 || range.permuted_head_dim % 2 != 0 || range.rows % range.permuted_head_dim != 0)
        fail("its tensor {} does not fit config.json", stored.name);
    }
    if (tensor.name.starts_with("v.patch_norm.1.") ||
        (tensor.name == "v.patch_embd.weight" && tensor.shape.size() == 2))
      put_channels_first(tensor);
    if (type == "gemma4uv" && tensor.name == "v.position_embd.weight" && tensor.shape.size() == 3)
      put_axes_first(tensor);
    tensors_.push_back(std::move(tensor));
  }

  // A kernel for video is [output][channel][frame][row][column]. GGUF has a tensor for each of its two frames.
  void split_frames(const Tensor& kernel) {
    const std::vector<int64_t>& shape = kernel.shape;
    if (shape[2] != 2) fail("its patches span {} frames instead of 2", shape[2]);
    for (const int64_t frame : {0, 1})
      tensors_.push_back({kernel.name + (frame == 0 ? "" : ".1"),
                          {shape[0], shape[1], shape[3], shape[4]},
                          {{{kernel.type, kernel.data, shape[0] * shape[1]}, shape[3] * shape[4], frame, 2}}});
  }

  // A linear layer reads a patch as [row][column][channel], and GGUF's convolution as [channel][row][column].
  void put_channels_first(LazyTensor& tensor) const {
    const int64_t side = hparams_.patch_size();
    if (tensor.shape[0] % 3 != 0) fail("its patches do not have three channels");
    tensor.ranges[0].column_groups = tensor.shape[0] / 3;
    tensor.ranges[0].column_run = 1;
    if (tensor.shape.size() == 2 && tensor.shape[0] == 3 * side * side) tensor.shape = {side, side, 3, tensor.shape[1]};
  }

  // From [position][axis] to [axis][position].
  static void put_axes_first(LazyTensor& tensor) {
    const RowRange whole = tensor.ranges[0];
    tensor.ranges.clear();
    for (int64_t axis = 0; axis < tensor.shape[1]; ++axis)
      tensor.ranges.push_back({whole.stored, tensor.shape[2], axis, tensor.shape[1]});
    std::swap(tensor.shape[1], tensor.shape[2]);
  }

  const EncoderHparams& hparams_;
  std::vector<MappedFile> files_;
  std::vector<LazyTensor> tensors_;
};

}  // namespace ix
