// From a vision model's config.json and its image processor's config to the metadata of a projector file.
#pragma once

#include <cmath>
#include <initializer_list>
#include <string>

#include "runtime/convert/config/encoder_families.h"
#include "runtime/convert/config/hf_config.h"
#include "runtime/model/architecture.h"

namespace ix {

class EncoderHparams {
 public:
  EncoderHparams(const ModelFolder& folder, const EncoderFamily& family, uint32_t text_size)
      : family_(family), settings_(merged_settings(folder, family)), processor_(processor_settings(folder, family)) {
    metadata_.set("general.architecture", "clip");
    metadata_.set("general.type", "mmproj");
    metadata_.set("clip.has_vision_encoder", true);
    metadata_.set("clip.projector_type", family.projector_type);
    set_("projection_dim", text_size);
    write_layers();
    write_merge();
    write_pixel_statistics();
    write_sizes();
  }
  EncoderHparams(const EncoderHparams&) = delete;

  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] std::string_view projector_type() const { return family_.projector_type; }
  [[nodiscard]] int64_t patch_size() const { return number({"patch_size"}); }
  [[nodiscard]] int64_t head_dim() const {
    return number({"hidden_size"}) / std::max(1U, number({"num_attention_heads"}));
  }

  // The layers whose outputs the deepstack mergers take, in the mergers' order.
  [[nodiscard]] std::vector<uint32_t> deepstack_layers() const {
    std::vector<uint32_t> layers;
    for (const Node& layer : settings_["deepstack_visual_indexes"])
      layers.push_back(settings_.as<uint32_t>(layer, "each of deepstack_visual_indexes"));
    return layers;
  }

 private:
  using Node = JsonFile::Node;

  static void overlay(Node& settings, std::string_view defaults, const Node& given) {
    const JsonFile known(defaults, "the family's defaults");
    for (const auto& [key, fallback] : known.root().items())
      settings[key] = JsonFile::member(given, key).is_null() ? fallback : given[key];
  }

  static JsonFile merged_settings(const ModelFolder& folder, const EncoderFamily& family) {
    const JsonFile config = folder.config();
    Node vision = config["vision_config"], settings;
    if (const Node theta = JsonFile::member(JsonFile::member(vision, "rope_parameters"), "rope_theta");
        !theta.is_null())
      vision["rope_theta"] = theta;
    overlay(settings, family.config, config.root());
    overlay(settings, family.vision, vision);
    return {settings.dump(), config.name()};
  }

  // Since Transformers 5, a processor saves its image processor's config within its own.
  static JsonFile processor_settings(const ModelFolder& folder, const EncoderFamily& family) {
    const JsonFile whole = folder.json(ModelFolder::kProcessor), own = folder.json(ModelFolder::kImageProcessor);
    const bool is_nested = whole["image_processor"].is_object();
    if (!is_nested && own.root().empty()) fail("{} has no {}", folder.path().string(), ModelFolder::kImageProcessor);
    const Node& given = is_nested ? whole["image_processor"] : own.root();
    Node settings;
    overlay(settings, R"({"do_normalize": true, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5]})", given);
    overlay(settings, family.processor, given);
    return {settings.dump(), (is_nested ? whole : own).name()};
  }

  // Under the first of these names that the family has, or 0.
  [[nodiscard]] uint32_t number(std::initializer_list<const char*> names) const {
    for (const char* name : names)
      if (const auto found = settings_.find<uint32_t>(name)) return *found;
    return 0;
  }

  void write_layers() {
    const Node& feature_layer = settings_["vision_feature_layer"];
    const bool drops_last = feature_layer == -2 && family_.projector_type == "lfm2";
    if (!feature_layer.is_null() && feature_layer != -1 && !drops_last)
      fail("{} takes its features from another layer than the last", settings_.name());
    const uint32_t layers = number({"num_hidden_layers", "depth"}) - (drops_last ? 1 : 0);
    set_("embedding_length", number({"hidden_size", "mm_embed_dim"}));
    set_("feed_forward_length", number({"intermediate_size"}));
    set_("block_count", layers);
    set_("attention.head_count", number({"num_attention_heads", "num_heads"}));
    if (const uint32_t head_dim = number({"head_dim"})) set_("attention.head_dim", head_dim);
    set_("attention.layer_norm_epsilon",
         settings_.require<float>(settings_.root(),
                                  settings_["rms_norm_eps"].is_null() ? "layer_norm_eps" : "rms_norm_eps"));
    if (const auto base = settings_.find<float>("rope_theta")) set_("rope.freq_base", *base);
    write_activation();
    if (settings_["deepstack_visual_indexes"].is_null()) return;
    std::vector<bool> is_deepstack(std::min<uint32_t>(layers, kMaxLayers));
    for (const uint32_t layer : deepstack_layers())
      if (layer < is_deepstack.size()) is_deepstack[layer] = true;
    set_("is_deepstack_layers", is_deepstack);
  }

  // GGUF has one key for both forms of GELU, and the kind of encoder decides between them.
  void write_activation() {
    const std::string gelu = family_.projector_type == "pixtral" ? "gelu" : "gelu_pytorch_tanh";
    const std::string name = settings_.find<std::string>("hidden_act")
                                 .value_or(settings_.find<std::string>("hidden_activation").value_or(gelu));
    if (name != gelu && name != "silu") fail("{} gives its image encoder the activation {}", settings_.name(), name);
    metadata_.set(name == "silu" ? "clip.use_silu" : "clip.use_gelu", true);
  }

  void write_merge() {
    const uint32_t patch_size = std::max(1U, number({"patch_size"}));
    uint32_t image_size = number({"image_size"});
    if (const uint32_t positions = number({"num_position_embeddings"})) image_size = root_of(positions) * patch_size;
    set_("patch_size", patch_size);
    set_("image_size", image_size > 0 ? image_size : kNominalImageSize);
    merge_ = std::max(1U, number({"scale_factor", "downsample_factor", "pooling_kernel_size", "spatial_merge_size"}));
    if (const uint32_t tokens = number({"mm_tokens_per_image"})) merge_ = image_size / patch_size / root_of(tokens);
    set_(settings_["spatial_merge_size"].is_null() ? "projector.scale_factor" : "spatial_merge_size", merge_);
  }

  void write_pixel_statistics() {
    const bool normalizes = processor_.require<bool>(processor_.root(), "do_normalize");
    for (const auto& [key, neutral] : {std::pair("image_mean", 0.0f), std::pair("image_std", 1.0f)}) {
      std::vector<float> values;
      for (const Node& value : processor_[key]) values.push_back(processor_.as<float>(value, key));
      set_(key, normalizes ? values : std::vector(3, neutral));
    }
    constexpr std::string_view kFilters[] = {"", "lanczos", "bilinear", "bicubic"};  // by Pillow's numbers
    const auto filter = processor_.require<uint32_t>(processor_.root(), "resample");
    if (filter == 0 || filter >= std::size(kFilters)) processor_.invalid("resample", "1, 2 or 3");
    set_("image_resize_algo", kFilters[filter]);
  }

  void write_sizes() {
    const auto copy = [&](const char* key, std::optional<uint32_t> value, uint32_t unit = 1) {
      if (value) set_(key, static_cast<uint32_t>(std::min<uint64_t>(uint64_t{*value} * unit, INT32_MAX)));
    };
    const auto own = [&](const char* key) { return processor_.find<uint32_t>(key); };
    const auto shortest = processor_.find<uint32_t>(processor_["size"], "shortest_edge");
    const auto longest = processor_.find<uint32_t>(processor_["size"], "longest_edge");
    // Qwen's "edges" are areas.
    if (processor_.root().contains("max_pixels")) {
      copy("image_min_pixels", own("min_pixels") ? own("min_pixels") : shortest);
      copy("image_max_pixels", own("max_pixels") ? own("max_pixels") : longest);
    } else {
      copy("preproc_image_size", longest);
    }
    const uint32_t token_side = number({"patch_size"}) * merge_;
    copy("image_min_pixels", own("min_image_tokens"), token_side * token_side);
    copy("image_max_pixels", own("max_image_tokens"), token_side * token_side);
    copy("image_max_pixels", own("max_soft_tokens"), token_side * token_side);
    const bool splits = processor_.find<bool>("do_image_splitting") != false;
    copy("preproc_min_tiles", splits ? own("min_tiles") : 1);
    copy("preproc_max_tiles", splits ? own("max_tiles") : 1);
    copy("preproc_tile_size", own("tile_size"));
    if (const auto tolerance = processor_.find<float>("max_pixels_tolerance"))
      set_("preproc_max_pixels_tolerance", *tolerance);
  }

  static uint32_t root_of(uint32_t square) { return static_cast<uint32_t>(std::sqrt(square)); }

  static constexpr uint32_t kNominalImageSize = 224;  // llama.cpp requires the key even where no size is fixed

  const EncoderFamily& family_;
  const JsonFile settings_, processor_;
  Metadata metadata_;
  const KeyWriter set_{metadata_, "clip.vision"};
  uint32_t merge_ = 1;
};

}  // namespace ix
