// The angles of rotary position embeddings (RoPE), with linear, Llama 3, YaRN and LongRoPE scaling, and M-RoPE.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "core/rounded_math.h"
#include "runtime/model/config.h"

namespace ix {

// What each frequency is divided by: llama.cpp's freq_factors. Any may be empty.
struct RopeDivisors {
  std::vector<float> always;                       // Llama 3's scaling
  std::vector<float> short_context, long_context;  // LongRoPE's
};

class Rope {
 public:
  // Empty if the sliding-window layers use the main RoPE.
  static std::optional<Rope> for_sliding_layers(const Metadata& metadata, const Config& config) {
    if (config.swa_rotary_dim == 0) return std::nullopt;
    RopeOverrides unscaled;
    unscaled.scaling = RopeScaling::None;
    unscaled.freq_base = ArchitectureKeys(metadata).positive("rope.freq_base_swa", config.architecture.swa_rope_base);
    return Rope(metadata, config, config.swa_rotary_dim, unscaled, {});
  }

  Rope(const Metadata& metadata, const Config& config, int rotary_dim, const RopeOverrides& user,
       const RopeDivisors& divisors) {
    const ArchitectureKeys keys(metadata);
    const double dim = rotary_dim, base = user.freq_base.value_or(keys.positive("rope.freq_base", 10000));
    const RopeScaling scaling = user.scaling ? *user.scaling : scaling_of(keys);
    const float factor = keys.positive("rope.scaling.factor", 1);
    const double freq_scale = scaling == RopeScaling::None ? 1 : user.freq_scale.value_or(1 / factor);

    // YaRN extrapolates the pairs that rotate many times within the original context, and interpolates those that do
    // not. A ramp joins the two across the correction range, from `low` to `high`.
    const double ext_factor = user.yarn_ext_factor.value_or(scaling == RopeScaling::Yarn ? 1 : 0);
    original_context_ = user.yarn_original_context.value_or(
        keys.size("rope.scaling.original_context_length", Config::kMaxContext, config.trained_context));
    const auto correction_dim = [&](double rotations) {
      return dim * std::log(original_context_ / (rotations * 2 * std::numbers::pi)) / (2 * std::log(base));
    };
    const double fast = correction_dim(user.yarn_beta_fast.value_or(keys.positive("rope.scaling.yarn_beta_fast", 32)));
    const double slow = correction_dim(user.yarn_beta_slow.value_or(keys.positive("rope.scaling.yarn_beta_slow", 1)));
    const bool truncates = keys.find<bool>("rope.scaling.yarn_truncate").value_or(!config.architecture.exact_yarn);
    const double low = std::max(0.0, truncates ? std::floor(fast) : fast);
    const double high = std::min(dim - 1, truncates ? std::ceil(slow) : slow);

    const auto make_inv_freq = [&](std::span<const float> factors) {
      std::vector<float> inv_freq;
      for (int pair = 0; pair < rotary_dim / 2; ++pair) {
        const double ramp = std::clamp((pair - low) / std::max(0.001, high - low), 0.0, 1.0);
        const double extrapolated = ext_factor == 0 ? 0 : ext_factor * (1 - ramp);
        const double frequency = std::pow(base, -2 * pair / dim) / (factors.empty() ? 1 : factors[pair]);
        inv_freq.push_back(static_cast<float>(frequency * (extrapolated + (1 - extrapolated) * freq_scale)));
      }
      return inv_freq;
    };
    inv_freq_ = make_inv_freq(divisors.always.empty() ? divisors.short_context : divisors.always);
    if (divisors.always.empty() && !divisors.long_context.empty())
      long_inv_freq_ = make_inv_freq(divisors.long_context);

    mrope_sections_ = config.architecture.mrope_sections;
    for (size_t axis = 0; config.architecture.has_mrope() && axis < mrope_sections_.size(); ++axis)
      mrope_sections_[axis] = keys.at_layer<int>("rope.dimension_sections", 1 + axis).value_or(mrope_sections_[axis]);

    // YaRN's attention temperature, mscale. It multiplies the cosines and sines, or else the whole scores.
    const double log_factor = ext_factor != 0 && freq_scale < 1 ? -std::log(freq_scale) : 0;
    const double log_multiplier = keys.positive("rope.scaling.yarn_log_multiplier", 0);
    const double score_multiplier = config.architecture.yarn_scales_scores ? log_multiplier : 0;
    const double implied = score_multiplier > 0 ? 1 : (1 + 0.1 * log_factor) / (1 + 0.1 * log_multiplier * log_factor);
    const double stated = ext_factor != 0 ? keys.positive("rope.scaling.yarn_attn_factor", 0) : 0;
    const double yarn_mscale = stated > 0 ? stated : implied;
    temperature_scale_ = keys.positive("attention.temperature_scale", 0);
    score_scale_ = static_cast<float>(config.attention_scale * std::pow(1 + score_multiplier * log_factor, 2));
    mscale_ = static_cast<float>(keys.positive("rope.scaling.attn_factor", 1) * user.yarn_attn_factor.value_or(1) *
                                 yarn_mscale);
  }

  // What attention scores are multiplied by before the softmax.
  [[nodiscard]] float score_scale() const { return score_scale_; }

  // As in Transformers, LongRoPE gives all the positions of a sequence its long factors once it has more tokens than
  // this. No other scaling depends on the length.
  [[nodiscard]] int long_rope_threshold() const { return long_inv_freq_.empty() ? INT32_MAX : original_context_; }

  // Every number that decides a rotation or a score, for cache keys.
  [[nodiscard]] std::string describe() const {
    return fmt::format("{}; {}; {} {} {} {}", fmt::join(inv_freq_, " "), fmt::join(long_inv_freq_, " "), mscale_,
                       score_scale_, temperature_scale_, original_context_);
  }

  // Llama 4's temperature tuning, which Mistral 3 uses: queries grow with each multiple of the original context.
  [[nodiscard]] float query_scale(int position) const {
    if (temperature_scale_ == 0) return 1;
    const int multiples = position / original_context_;
    return 1 + temperature_scale_ * rounded::log1p(static_cast<float>(multiples));
  }

  // Writes rotary_dim / 2 cosines, then as many sines, as KernelTable::rope takes them.
  void cos_sin(RopePosition position, bool long_rope, float* out) const {
    const std::vector<float>& inv_freq = long_rope && !long_inv_freq_.empty() ? long_inv_freq_ : inv_freq_;
    for (size_t pair = 0; pair < inv_freq.size(); ++pair) {
      const float angle = static_cast<float>(position_of(static_cast<int>(pair), position)) * inv_freq[pair];
      out[pair] = rounded::cos(angle) * mscale_;
      out[inv_freq.size() + pair] = rounded::sin(angle) * mscale_;
    }
  }

 private:
  // M-RoPE interleaves the axes: time, row, column, and again, until the rows' and the columns' sections are used up.
  [[nodiscard]] int position_of(int pair, RopePosition position) const {
    if (pair % 3 == 1 && pair / 3 < mrope_sections_[0]) return position.row;
    if (pair % 3 == 2 && pair / 3 < mrope_sections_[1]) return position.column;
    return position.time;
  }

  static RopeScaling scaling_of(const ArchitectureKeys& keys) {
    const std::string_view name = keys.find<std::string_view>("rope.scaling.type").value_or("linear");
    if (name == "none") return RopeScaling::None;
    if (name == "linear") return RopeScaling::Linear;
    if (name == "yarn") return RopeScaling::Yarn;
    fail("the RoPE scaling {} is not supported; use a model with linear, Llama 3 or YaRN scaling", name);
  }

  std::vector<float> inv_freq_;
  std::vector<float> long_inv_freq_;  // only with LongRoPE
  float mscale_ = 1, score_scale_ = 1, temperature_scale_ = 0;
  int original_context_ = 1;
  std::array<int, 2> mrope_sections_ = {};
};

}  // namespace ix
