// A Transformers config.json, checked and turned into GGUF's keys.
#pragma once

#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "core/json_file.h"
#include "core/metadata.h"
#include "runtime/hub/families.h"

namespace ix {

class ModelConfig {
 public:
  explicit ModelConfig(JsonFile json) : json_(std::move(json)), family_(identify()) {
    if (!json_["quantization_config"].is_null()) unsupported("quantized weights (quantization_config)");
    if (const std::string activation = json_.find<std::string>("hidden_act").value_or("silu"); activation != "silu")
      unsupported("the activation " + activation);
    heads_ = positive("num_attention_heads");
    kv_heads_ = positive("num_key_value_heads", heads_);
    if (heads_ % kv_heads_ != 0) json_.invalid("num_attention_heads", "a multiple of num_key_value_heads");
    head_width_ = positive("head_dim", family_.head_width != 0 ? family_.head_width : positive("hidden_size") / heads_);
    if (head_width_ % 2 != 0 || head_width_ > kMaxHeadWidth)
      json_.invalid("head_dim", fmt::format("even and at most {}", kMaxHeadWidth));

    metadata_.set("general.architecture", family_.architecture);
    set("block_count", layers());
    set("context_length", context());
    set("embedding_length", positive("hidden_size"));
    set("feed_forward_length", positive("intermediate_size"));
    set("vocab_size", positive("vocab_size"));
    set("attention.head_count", heads_);
    set("attention.head_count_kv", kv_heads_);
    set("attention.key_length", head_width_);
    set("attention.value_length", head_width_);
    set("attention.layer_norm_rms_epsilon", positive_real(json_.root(), "rms_norm_eps", 1e-6f));
    describe_window();
    describe_rope();
  }

  [[nodiscard]] const JsonFile& json() const { return json_; }
  [[nodiscard]] const Family& family() const { return family_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] uint32_t layers() const { return positive("num_hidden_layers"); }
  [[nodiscard]] bool ties_embeddings() const { return json_.find<bool>("tie_word_embeddings").value_or(false); }

  // What each RoPE frequency is divided by; empty unless the scaling is Llama 3's.
  [[nodiscard]] const std::vector<float>& rope_divisors() const { return rope_divisors_; }

  [[nodiscard]] int64_t size(Extent extent) const {
    // clang-format off
    switch (extent) {
      case Extent::Width:      return positive("hidden_size");
      case Extent::Ffn:        return positive("intermediate_size");
      case Extent::Queries:    return int64_t{heads_} * head_width_;
      case Extent::Keys:       return int64_t{kv_heads_} * head_width_;
      case Extent::Head:       return head_width_;
      case Extent::Vocabulary: return positive("vocab_size");
      default:                 return 1;
    }
    // clang-format on
  }

 private:
  using Node = JsonFile::Node;
  static constexpr uint32_t kMaxHeadWidth = 1024;

  [[nodiscard]] const Family& identify() const {
    const auto type = json_.require<std::string>(json_.root(), "model_type");
    if (const Family* family = find_family(&Family::model_type, type)) return *family;
    std::vector<std::string_view> known;
    for (const Family& family : kFamilies) known.push_back(family.model_type);
    fail("{} describes a {} model, which cannot be converted; use a model of one of these types: {}", json_.name(),
         type, fmt::join(known, ", "));
  }

  void describe_window() {
    const std::string key = "sliding_window";
    if (family_.window != 0 && !(json_.root().contains(key) && json_[key].is_null()))
      set("attention.sliding_window", positive(key, family_.window));
    if (json_.find<bool>("use_sliding_window").value_or(false) && !json_[key].is_null() &&
        json_.find<uint32_t>("max_window_layers").value_or(0) < layers())
      unsupported("a sliding window on some layers (use_sliding_window)");
  }

  // Transformers 5 keeps everything in rope_parameters. Before it, rope_theta stood beside rope_scaling.
  void describe_rope() {
    const char* section = json_["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling";
    const Node& rope = json_[section];
    if (!rope.is_null() && !rope.is_object()) json_.invalid(section, "an object");
    const float base = positive_real(rope, "rope_theta", positive_real(json_.root(), "rope_theta", 10000));
    set("rope.freq_base", base);
    set("rope.dimension_count", head_width_);
    if (positive_real(rope, "partial_rotary_factor", positive_real(json_.root(), "partial_rotary_factor", 1)) != 1)
      unsupported("RoPE on a part of each head (partial_rotary_factor)");

    const auto old_name = json_.find<std::string>(rope, "type");
    const std::string type = json_.find<std::string>(rope, "rope_type").value_or(old_name.value_or("default"));
    if (type == "default" || type == "dynamic") return;  // dynamic scaling starts only past the model's context
    if (type != "linear" && type != "yarn" && type != "llama3") unsupported("the RoPE scaling " + type);
    const float factor = positive_real(rope, "factor");
    const uint32_t original = json_.find<uint32_t>(rope, "original_max_position_embeddings").value_or(context());
    if (type == "llama3") return describe_llama3(rope, base, factor, original);
    set("rope.scaling.type", type);
    set("rope.scaling.factor", factor);
    if (type == "yarn") describe_yarn(rope, factor, original);
  }

  // Waves that turn often within the original context are kept, slow ones are stretched, and the rest are blended.
  void describe_llama3(const Node& rope, double base, double factor, uint32_t original_context) {
    const double low = positive_real(rope, "low_freq_factor", 1), high = positive_real(rope, "high_freq_factor", 4);
    for (uint32_t i = 0; i < head_width_; i += 2) {
      const double turns = original_context * std::pow(base, -double(i) / head_width_) / (2 * std::numbers::pi);
      const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
      rope_divisors_.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
  }

  void describe_yarn(const Node& rope, float factor, uint32_t original_context) {
    if (!json_.find<bool>(rope, "truncate").value_or(true)) unsupported("YaRN with fractional bounds (truncate)");
    set("rope.scaling.original_context_length", original_context);
    for (const std::string key : {"beta_fast", "beta_slow"})
      if (const auto beta = json_.find<float>(rope, key)) set("rope.scaling.yarn_" + key, *beta);

    // Transformers' attention factor replaces YaRN's own gain, while GGUF's multiplies it.
    const auto gain = [&](float weight) { return factor > 1 ? 1 + 0.1f * weight * std::log(factor) : 1; };
    const float mscale = json_.find<float>(rope, "mscale").value_or(0);
    const float all_dim = json_.find<float>(rope, "mscale_all_dim").value_or(0);
    const float implied = mscale > 0 && all_dim > 0 ? gain(mscale) / gain(all_dim) : gain(1);
    const float wanted = positive_real(rope, "attention_factor", implied);
    if (wanted != gain(1)) set("rope.scaling.attn_factor", wanted / gain(1));
  }

  [[nodiscard]] uint32_t context() const { return positive("max_position_embeddings", family_.context); }

  [[nodiscard]] uint32_t positive(const std::string& key, uint32_t fallback = 0) const {
    const uint32_t value = json_.find<uint32_t>(key).value_or(fallback);
    if (value == 0) json_.invalid(key, "a positive whole number");
    return value;
  }

  [[nodiscard]] float positive_real(const Node& parent, const std::string& key, float fallback = 0) const {
    const float value = json_.find<float>(parent, key).value_or(fallback);
    if (value <= 0) json_.invalid(key, "a positive number");
    return value;
  }

  template <class T>
  void set(std::string_view key, const T& value) {
    metadata_.set(fmt::format("{}.{}", family_.architecture, key), value);
  }

  [[noreturn]] void unsupported(const std::string& what) const {
    fail("{} asks for {}, which cannot be converted; use another release of this model", json_.name(), what);
  }

  JsonFile json_;
  const Family& family_;
  uint32_t heads_ = 0, kv_heads_ = 0, head_width_ = 0;
  Metadata metadata_;
  std::vector<float> rope_divisors_;
};

}  // namespace ix
