// The angles of rotary position embeddings, with linear, Llama 3, YaRN and LongRoPE scaling.
#pragma once

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>
#include <vector>

#include "runtime/model/config.h"

namespace ix {

// What each frequency is divided by. Any may be empty.
struct RopeDivisors {
  std::vector<float> always;                       // Llama 3's scaling
  std::vector<float> short_context, long_context;  // LongRoPE's
};

class Rope {
 public:
  // Of the windowed layers, if theirs differs.
  static std::optional<Rope> windowed(const Metadata& metadata, const Config& config) {
    if (config.window_rope_width == 0) return std::nullopt;
    RopeOverrides own;
    own.scaling = RopeScaling::None;
    own.freq_base = ArchitectureKeys(metadata).positive("rope.freq_base_swa", config.architecture.window_base);
    return Rope(metadata, config, config.window_rope_width, own, {});
  }

  Rope(const Metadata& metadata, const Config& config, int turned_width, const RopeOverrides& user,
       const RopeDivisors& divisors) {
    const ArchitectureKeys keys(metadata);
    const double width = turned_width, base = user.freq_base.value_or(keys.positive("rope.freq_base", 10000));
    const RopeScaling scaling = user.scaling ? *user.scaling : scaling_of(keys);
    const float stretch = keys.positive("rope.scaling.factor", 1);
    const double scale = scaling == RopeScaling::None ? 1 : user.freq_scale.value_or(1 / stretch);

    // YaRN leaves alone the pairs that turn many times in the original context, and stretches those that do not.
    const double mix = user.yarn_ext_factor.value_or(scaling == RopeScaling::Yarn ? 1 : 0);
    const double original = user.yarn_original_context.value_or(
        keys.size("rope.scaling.original_context_length", Config::kLongestContext, config.trained_context));
    const auto pair_that_turns = [&](double times) {
      return width * std::log(original / (times * 2 * std::numbers::pi)) / (2 * std::log(base));
    };
    const double fast = user.yarn_beta_fast.value_or(keys.positive("rope.scaling.yarn_beta_fast", 32));
    const double slow = user.yarn_beta_slow.value_or(keys.positive("rope.scaling.yarn_beta_slow", 1));
    const bool exact = !keys.find<bool>("rope.scaling.yarn_truncate").value_or(!config.architecture.exact_yarn);
    const double low = std::max(0.0, exact ? pair_that_turns(fast) : std::floor(pair_that_turns(fast)));
    const double high = std::min(width - 1, exact ? pair_that_turns(slow) : std::ceil(pair_that_turns(slow)));

    const auto frequencies_with = [&](std::span<const float> factors) {
      std::vector<float> frequencies;
      for (int pair = 0; pair < turned_width / 2; ++pair) {
        const double kept = mix == 0 ? 0 : mix * (1 - std::clamp((pair - low) / std::max(0.001, high - low), 0.0, 1.0));
        const double frequency = std::pow(base, -2 * pair / width) / (factors.empty() ? 1 : factors[pair]);
        frequencies.push_back(static_cast<float>(frequency * (kept + (1 - kept) * scale)));
      }
      return frequencies;
    };
    frequencies_ = frequencies_with(divisors.always.empty() ? divisors.short_context : divisors.always);
    if (divisors.always.empty() && !divisors.long_context.empty())
      long_frequencies_ = frequencies_with(divisors.long_context);
    // DeepSeek sharpens whole scores instead, since only a part of its heads turns.
    const double stretch_log = mix != 0 && scale < 1 ? -std::log(scale) : 0;
    const double log_multiplier = keys.positive("rope.scaling.yarn_log_multiplier", 0);
    const double sharpening = config.architecture.latent_attention ? log_multiplier : 0;
    const double implied = sharpening > 0 ? 1 : (1 + 0.1 * stretch_log) / (1 + 0.1 * log_multiplier * stretch_log);
    const double stated = mix != 0 ? keys.positive("rope.scaling.yarn_attn_factor", 0) : 0;
    const double yarn_magnitude = stated > 0 ? stated : implied;
    query_growth_ = keys.positive("attention.temperature_scale", 0), original_context_ = static_cast<int>(original);
    score_scale_ = static_cast<float>(config.attention_scale * std::pow(1 + sharpening * stretch_log, 2));
    magnitude_ = static_cast<float>(keys.positive("rope.scaling.attn_factor", 1) * user.yarn_attn_factor.value_or(1) *
                                    yarn_magnitude);
  }

  [[nodiscard]] float score_scale() const { return score_scale_; }

  // As in Transformers, LongRoPE gives all the positions of a sequence its long factors once it has more tokens than
  // this. No other scaling depends on the length.
  [[nodiscard]] int most_short_tokens() const { return long_frequencies_.empty() ? INT32_MAX : original_context_; }

  // Every number that decides a rotation or a score, for the keys of caches.
  [[nodiscard]] std::string describe() const {
    return fmt::format("{}; {}; {} {} {} {}", fmt::join(frequencies_, " "), fmt::join(long_frequencies_, " "),
                       magnitude_, score_scale_, query_growth_, original_context_);
  }

  // Mistral 3 sharpens its attention with each length of the original context.
  [[nodiscard]] float query_scale(int position) const {
    if (query_growth_ == 0) return 1;
    const int lengths = position / original_context_;
    return 1 + query_growth_ * std::log1p(static_cast<float>(lengths));
  }

  // Cosines, then sines, as KernelTable::rope takes them.
  void turns(int position, bool long_rope, float* out) const {
    const std::vector<float>& frequencies = long_rope && !long_frequencies_.empty() ? long_frequencies_ : frequencies_;
    for (size_t pair = 0; pair < frequencies.size(); ++pair) {
      const float angle = static_cast<float>(position) * frequencies[pair];
      out[pair] = std::cos(angle) * magnitude_;
      out[frequencies.size() + pair] = std::sin(angle) * magnitude_;
    }
  }

 private:
  static RopeScaling scaling_of(const ArchitectureKeys& keys) {
    const std::string_view name = keys.find<std::string_view>("rope.scaling.type").value_or("linear");
    if (name == "none") return RopeScaling::None;
    if (name == "linear") return RopeScaling::Linear;
    if (name == "yarn") return RopeScaling::Yarn;
    fail("the RoPE scaling {} is not supported; use a model with linear, Llama 3 or YaRN scaling", name);
  }

  std::vector<float> frequencies_;
  std::vector<float> long_frequencies_;  // only with LongRoPE
  float magnitude_ = 1, score_scale_ = 1, query_growth_ = 0;
  int original_context_ = 1;
};

}  // namespace ix
