// The RoPE hyperparameters of a config.json, validated and written as GGUF keys and tensors of frequency factors.
#pragma once

#include <cmath>
#include <map>
#include <numbers>
#include <string>
#include <vector>

#include "runtime/convert/config/hf_config.h"

namespace ix {

class RopeHparams {
 public:
  // By GGUF tensor name: what each inv_freq is divided by.
  using FreqFactors = std::map<std::string, std::vector<float>>;

  // `head_dim` leaves out MLA's dimensions without RoPE.
  RopeHparams(const HfConfig& config, uint32_t head_dim, KeyWriter set)
      : config_(config),
        json_(config.json()),
        rope_(rope_parameters()),
        rotary_dims_(read_rotary_dims(head_dim)),
        set_(set) {}

  // GGUF stores Llama 3's scaling, LongRoPE and proportional RoPE as tensors, which this returns.
  [[nodiscard]] FreqFactors write_keys() const {
    const float base = config_.positive_float(rope_, "rope_theta", config_.positive_float("rope_theta", 10000));
    set_("rope.freq_base", base);
    if (has_compressed_layers()) write_compress_base();
    set_("rope.dimension_count", rotary_dims_);
    if (config_.uses("rope_local_base_freq")) write_sliding_window_base();
    if (config_.uses("mrope_section")) write_mrope_sections();
    if (is_proportional()) return {{"rope_freqs.weight", proportional_factors()}};

    const auto old_name = json_.find<std::string>(rope_, "type");
    const std::string type = json_.find<std::string>(rope_, "rope_type").value_or(old_name.value_or("default"));
    // Dynamic scaling starts only past the model's context.
    if (type == "default" || type == "dynamic" || (type == "mrope" && config_.uses("mrope_section"))) return {};
    // Phi-3's configs have had three names for LongRoPE.
    if (config_.uses(kOriginalContext) && (type == "longrope" || type == "su" || type == "yarn"))
      return write_long_rope();
    if (type != "linear" && type != "yarn" && type != "llama3") config_.unsupported("the RoPE scaling " + type);
    const float factor = config_.positive_float(rope_, "factor");
    const uint32_t original =
        json_.find<uint32_t>(rope_, kOriginalContext).value_or(config_.positive_int("max_position_embeddings"));
    if (type == "llama3") return {{"rope_freqs.weight", llama3_factors(base, factor, original)}};
    set_("rope.scaling.type", type);
    set_("rope.scaling.factor", factor);
    if (type == "yarn") write_yarn(factor, original);
    const auto beta = json_.find<float>(rope_, "llama_4_scaling_beta");
    if (beta && config_.family().architecture == "mistral3") set_("attention.temperature_scale", *beta);
    return {};
  }

 private:
  using Node = JsonFile::Node;
  static constexpr const char* kOriginalContext = "original_max_position_embeddings";
  static constexpr double kRoundingMargin = 1e-3;  // a fraction may have been rounded down on its way to a float

  // Transformers 5 keeps everything in rope_parameters. Before it, rope_theta stood beside rope_scaling.
  [[nodiscard]] const Node& rope_parameters() const {
    const char* name = json_["rope_scaling"].is_null() ? "rope_parameters" : "rope_scaling";
    if (json_[name].is_null()) return config_.defaults()["rope_parameters"];
    if (!json_[name].is_object()) json_.invalid(name, "an object");
    for (const char* scaled : {"full_attention", "compress"})
      if (json_[name].contains(scaled)) return json_[name][scaled];
    return json_[name];
  }

  // In DeepSeek V4, the scaling is only for the layers that have compressed entries, and has no attention factor.
  [[nodiscard]] bool has_compressed_layers() const { return config_.uses("compress_rope_theta"); }

  void write_compress_base() const {
    const Node& own = JsonFile::member(json_["rope_parameters"], "compress");
    const Node& plain = JsonFile::member(json_["rope_parameters"], "main");
    if (json_.find<float>(rope_, "attention_factor").value_or(1) != 1)
      config_.unsupported("an attention_factor other than 1");
    set_("rope.freq_base", config_.positive_float(plain, "rope_theta", config_.positive_float("rope_theta", 10000)));
    set_("attention.compress_rope_freq_base",
         config_.positive_float(own, "rope_theta", config_.positive_float("compress_rope_theta")));
  }

  [[nodiscard]] bool is_proportional() const { return JsonFile::member(rope_, "rope_type") == "proportional"; }

  // Gemma 4 computes inv_freq over the whole head, and rotates only the fastest pairs. A huge factor stops the others.
  [[nodiscard]] std::vector<float> proportional_factors() const {
    const float fraction = config_.positive_float(rope_, "partial_rotary_factor", 1);
    const double rotated_pairs = std::floor(fraction * double(rotary_dims_) / 2 + kRoundingMargin);
    std::vector<float> factors(rotary_dims_ / 2, 1e30f);
    std::fill_n(factors.begin(), static_cast<size_t>(std::min<double>(rotated_pairs, double(factors.size()))),
                config_.positive_float(rope_, "factor", 1));
    return factors;
  }

  void write_mrope_sections() const {
    const Node& own = JsonFile::member(rope_, "mrope_section");
    std::vector<int32_t> sections;
    for (const Node& size : own.is_array() ? own : config_.defaults()["mrope_section"])
      sections.push_back(json_.as<int32_t>(size, "each mrope_section"));
    sections.resize(4);
    set_("rope.dimension_sections", sections);
  }

  void write_sliding_window_base() const {
    const Node& own = JsonFile::member(json_["rope_parameters"], "sliding_attention");
    if (json_.find<std::string>(own, "rope_type").value_or("default") != "default")
      config_.unsupported("RoPE scaling in the sliding-window layers");
    set_("rope.freq_base_swa",
         config_.positive_float(own, "rope_theta", config_.positive_float("rope_local_base_freq")));
  }

  [[nodiscard]] FreqFactors write_long_rope() const {
    const uint32_t original = config_.positive_int(kOriginalContext);
    const float context_ratio = float(config_.positive_int("max_position_embeddings")) / float(original);
    const double factor = config_.positive_float(rope_, "factor", context_ratio);
    const double mscale = factor > 1 ? std::sqrt(1 + std::log(factor) / std::log(std::max(2u, original))) : 1;
    set_("rope.scaling.original_context_length", original);
    set_("rope.scaling.attn_factor", config_.positive_float(rope_, "attention_factor", static_cast<float>(mscale)));
    FreqFactors tensors;
    for (const std::string length : {"long", "short"}) {
      const std::string key = length + "_factor";
      std::vector<float>& factors = tensors["rope_factors_" + length + ".weight"];
      for (const Node& value : JsonFile::member(rope_, key)) factors.push_back(json_.as<float>(value, "each " + key));
      if (factors.size() != rotary_dims_ / 2 || std::ranges::min(factors) <= 0)
        json_.invalid(key, fmt::format("{} positive numbers", rotary_dims_ / 2));
    }
    return tensors;
  }

  [[nodiscard]] uint32_t read_rotary_dims(uint32_t head_dim) const {
    if (is_proportional()) return head_dim;
    const std::string key = "partial_rotary_factor";
    const double fraction = config_.positive_float(rope_, key, config_.positive_float(key, 1));
    if (fraction != 1 && !config_.uses(key)) config_.unsupported("RoPE on a part of each head (" + key + ")");
    const char* count_key = has_compressed_layers() ? "qk_rope_head_dim" : "rotary_dim";
    const double dims = fraction == 1 ? config_.find_if_used<uint32_t>(count_key).value_or(head_dim)
                                      : std::floor(head_dim * fraction + kRoundingMargin);
    if (dims == 0 || dims > head_dim || std::fmod(dims, 2) != 0)
      json_.invalid("the number of rotary dimensions", "even, positive and at most head_dim");
    return static_cast<uint32_t>(dims);
  }

  // High frequencies are kept, low ones are divided by `factor`, and those between are interpolated.
  [[nodiscard]] std::vector<float> llama3_factors(double base, double factor, uint32_t original_context) const {
    const double low = config_.positive_float(rope_, "low_freq_factor", 1);
    const double high = config_.positive_float(rope_, "high_freq_factor", 4);
    std::vector<float> factors;
    for (uint32_t i = 0; i < rotary_dims_; i += 2) {
      const double rotations = original_context * std::pow(base, -double(i) / rotary_dims_) / (2 * std::numbers::pi);
      double smooth = 0;
      if (rotations > low) smooth = rotations >= high ? 1 : (rotations - low) / (high - low);
      factors.push_back(static_cast<float>(1 / ((1 - smooth) / factor + smooth)));
    }
    return factors;
  }

  void write_yarn(float factor, uint32_t original_context) const {
    // llama.cpp has no key for `truncate`, so only the architecture's default can be converted.
    const auto truncates = [&](const Node& rope) { return json_.find<bool>(rope, "truncate").value_or(true); };
    if (truncates(rope_) != truncates(config_.defaults()["rope_parameters"]))
      config_.unsupported(fmt::format("YaRN with {} bounds (truncate)", truncates(rope_) ? "whole" : "fractional"));
    set_("rope.scaling.original_context_length", original_context);
    for (const std::string key : {"beta_fast", "beta_slow"})
      if (const auto beta = json_.find<float>(rope_, key)) set_("rope.scaling.yarn_" + key, *beta);

    if (has_compressed_layers()) return;
    const auto get_mscale = [&](float weight) { return factor > 1 ? 1 + 0.1f * weight * std::log(factor) : 1; };
    const float mscale = json_.find<float>(rope_, "mscale").value_or(0);
    const float all_dim = json_.find<float>(rope_, "mscale_all_dim").value_or(0);
    const float implied = mscale > 0 && all_dim > 0 ? get_mscale(mscale) / get_mscale(all_dim) : get_mscale(1);
    const float attention_factor = config_.positive_float(rope_, "attention_factor", implied);
    if (config_.family().layer.has(LayerPart::Mla)) {
      // For MLA, GGUF can scale the whole attention score, but not its rotary part alone.
      if (attention_factor != 1 || all_dim <= 0)
        config_.unsupported("YaRN whose mscale and mscale_all_dim differ or are absent");
      set_("rope.scaling.yarn_log_multiplier",
           static_cast<float>(0.1 * json_.require<double>(rope_, "mscale_all_dim")));
    } else if (attention_factor != get_mscale(1)) {
      // Transformers' attention factor replaces YaRN's own mscale, while GGUF's multiplies it.
      set_("rope.scaling.attn_factor", attention_factor / get_mscale(1));
    }
  }

  const HfConfig& config_;
  const JsonFile& json_;
  const Node& rope_;
  uint32_t rotary_dims_;
  KeyWriter set_;
};

}  // namespace ix
