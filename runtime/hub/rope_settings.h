// The RoPE settings of a config.json, checked and turned into GGUF's keys.
#pragma once

#include <cmath>
#include <numbers>
#include <string>
#include <vector>

#include "runtime/hub/model_settings.h"

namespace ix {

class RopeSettings {
 public:
  // `head_width` is what RoPE may turn of a head.
  RopeSettings(const ModelSettings& settings, uint32_t head_width, KeyWriter set)
      : settings_(settings), json_(settings.json()), rope_(section()), width_(turned_width(head_width)), set_(set) {}

  // Returns what each frequency is divided by: nothing, unless the scaling is Llama 3's.
  [[nodiscard]] std::vector<float> describe() const {
    const float base = settings_.positive_real(rope_, "rope_theta", settings_.positive_real("rope_theta", 10000));
    set_("rope.freq_base", base);
    set_("rope.dimension_count", width_);

    const auto old_name = json_.find<std::string>(rope_, "type");
    const std::string type = json_.find<std::string>(rope_, "rope_type").value_or(old_name.value_or("default"));
    if (type == "default" || type == "dynamic") return {};  // dynamic scaling starts only past the model's context
    if (type != "linear" && type != "yarn" && type != "llama3") settings_.unsupported("the RoPE scaling " + type);
    const float factor = settings_.positive_real(rope_, "factor");
    const uint32_t original = json_.find<uint32_t>(rope_, "original_max_position_embeddings")
                                  .value_or(settings_.positive("max_position_embeddings"));
    if (type == "llama3") return llama3_divisors(base, factor, original);
    set_("rope.scaling.type", type);
    set_("rope.scaling.factor", factor);
    if (type == "yarn") describe_yarn(factor, original);
    return {};
  }

 private:
  using Node = JsonFile::Node;

  // Transformers 5 keeps everything in rope_parameters. Before it, rope_theta stood beside rope_scaling.
  [[nodiscard]] const Node& section() const {
    const char* name = json_["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling";
    if (json_[name].is_null()) return settings_.defaults()["rope_parameters"];
    if (!json_[name].is_object()) json_.invalid(name, "an object");
    return json_[name];
  }

  [[nodiscard]] uint32_t turned_width(uint32_t head_width) const {
    const std::string key = "partial_rotary_factor";
    const double share = settings_.positive_real(rope_, key, settings_.positive_real(key, 1));
    if (share != 1 && !settings_.reads(key)) settings_.unsupported("RoPE on a part of each head (" + key + ")");
    // The margin undoes the rounding of the share to a float.
    const double width = std::floor(head_width * share + 1e-3);
    const double turned = share == 1 ? settings_.option<uint32_t>("rotary_dim").value_or(head_width) : width;
    if (turned == 0 || turned > head_width || std::fmod(turned, 2) != 0)
      json_.invalid("the part of a head that RoPE turns", "an even number of its dimensions");
    return static_cast<uint32_t>(turned);
  }

  // Waves that turn often within the original context are kept, slow ones are stretched, and the rest are blended.
  [[nodiscard]] std::vector<float> llama3_divisors(double base, double factor, uint32_t original_context) const {
    const double low = settings_.positive_real(rope_, "low_freq_factor", 1);
    const double high = settings_.positive_real(rope_, "high_freq_factor", 4);
    std::vector<float> divisors;
    for (uint32_t i = 0; i < width_; i += 2) {
      const double turns = original_context * std::pow(base, -double(i) / width_) / (2 * std::numbers::pi);
      const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
      divisors.push_back(static_cast<float>(1 / ((1 - kept) / factor + kept)));
    }
    return divisors;
  }

  void describe_yarn(float factor, uint32_t original_context) const {
    // GGUF has no key for it, so it goes with the architecture.
    const auto truncates = [&](const Node& rope) { return json_.find<bool>(rope, "truncate").value_or(true); };
    if (truncates(rope_) != truncates(settings_.defaults()["rope_parameters"]))
      settings_.unsupported(fmt::format("YaRN with {} bounds (truncate)", truncates(rope_) ? "whole" : "fractional"));
    set_("rope.scaling.original_context_length", original_context);
    for (const std::string key : {"beta_fast", "beta_slow"})
      if (const auto beta = json_.find<float>(rope_, key)) set_("rope.scaling.yarn_" + key, *beta);

    const auto gain = [&](float weight) { return factor > 1 ? 1 + 0.1f * weight * std::log(factor) : 1; };
    const float mscale = json_.find<float>(rope_, "mscale").value_or(0);
    const float all_dim = json_.find<float>(rope_, "mscale_all_dim").value_or(0);
    const float implied = mscale > 0 && all_dim > 0 ? gain(mscale) / gain(all_dim) : gain(1);
    const float wanted = settings_.positive_real(rope_, "attention_factor", implied);
    if (settings_.family().layer.has(LayerPart::Latent)) {
      // There GGUF has one gain for the whole score, and none for the turned part alone.
      if (wanted != 1 || all_dim <= 0)
        settings_.unsupported("YaRN whose mscale and mscale_all_dim differ or are absent");
      set_("rope.scaling.yarn_log_multiplier",
           static_cast<float>(0.1 * json_.require<double>(rope_, "mscale_all_dim")));
    } else if (wanted != gain(1)) {
      // Transformers' attention factor replaces YaRN's own gain, while GGUF's multiplies it.
      set_("rope.scaling.attn_factor", wanted / gain(1));
    }
  }

  const ModelSettings& settings_;
  const JsonFile& json_;
  const Node& rope_;
  uint32_t width_;
  KeyWriter set_;
};

}  // namespace ix
