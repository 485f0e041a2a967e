// Samples the next token. As in llama.cpp, the logit bias comes first, and then a chain of stages: by default
// penalties, truncation, and last the temperature.
//
// The draw is by Gumbel-max: each candidate's logit gets noise of its own, and the highest wins. A drafter adds the
// same noise, so where its probabilities are near the target's, it draws the same token. With one random number for all
// the tokens, a small change in one probability would shift all the tokens after it.
#pragma once

#include <limits>
#include <optional>
#include <utility>

#include "runtime/engine/sampling/candidates.h"
#include "runtime/engine/sampling/infill.h"
#include "runtime/engine/sampling/mirostat.h"
#include "runtime/engine/sampling/penalties.h"
#include "runtime/engine/sampling/random.h"

namespace ix {

struct DraftToken {
  Token token;
  double confidence;  // the log-odds that it beats the other candidates, at their noisy logits
};

class Sampler {
 public:
  // Each history will start with a prompt of `prompt_tokens`.
  Sampler(SamplingOptions options, const KernelTable& kernels, size_t prompt_tokens = 0)
      : options_(std::move(options)),
        kernels_(kernels),
        penalties_(options_, prompt_tokens),
        mirostat_(options_, kernels),
        candidates_(kernels) {}
  Sampler(const Sampler&) = delete;

  // `logits` is [vocabulary], and is changed. Returns nothing if no token has a finite logit.
  std::optional<Token> sample(std::span<float> logits, std::span<const Token> history) {
    run_stages(logits, history, logits.size());
    const std::optional<Candidate> drawn = draw(history.size());
    if (drawn && uses_mirostat()) mirostat_.observe(candidates_, drawn->token);
    return drawn ? std::optional(drawn->token) : std::nullopt;
  }

  // The same from a drafter's logits, with the noise that the target's will get.
  std::optional<DraftToken> sample_draft(std::span<float> logits, std::span<const Token> history) {
    run_stages(logits, history, kDraftCandidates);
    const std::optional<Candidate> drawn = draw(history.size());
    if (!drawn) return std::nullopt;
    select_likeliest(kernels_, logits, kDraftCandidates, rivals_);
    const double chosen = noisy_logit(*drawn, history.size());
    double odds_against = 0;
    for (const Candidate& rival : rivals_) {
      if (rival.token == drawn->token) continue;
      // A token that truncation has nearly kept may be within the target's choice, but a far less likely one is not.
      if (rival.logit < rivals_[0].logit - kMaxRivalGap && odds_against > 0) break;
      odds_against += std::exp(noisy_logit(rival, history.size()) - chosen);
    }
    return DraftToken{drawn->token, -std::log(odds_against + std::numeric_limits<double>::min())};
  }

  // What the last token was drawn from: the candidates, and the temperature that their logits are to be divided by.
  [[nodiscard]] const std::vector<Candidate>& candidates() { return candidates_.list(); }
  [[nodiscard]] float temperature() const { return temperature_; }

 private:
  static constexpr size_t kDraftCandidates = 40;  // a drafter is seldom right about a token below these
  static constexpr float kMaxRivalGap = 4;

  [[nodiscard]] bool uses_mirostat() const { return options_.mirostat > 0 && options_.temperature > 0; }

  // Greedy decoding takes the likeliest token that is left, so no others are needed unless a stage may drop that one.
  [[nodiscard]] bool needs_only_likeliest() const {
    return options_.temperature <= 0 && options_.dynatemp_range <= 0 && options_.stages.empty() &&
           !options_.has_effect(SamplerStage::TypicalP) && !options_.has_effect(SamplerStage::Xtc);
  }

  void run_stages(std::span<float> logits, std::span<const Token> history, size_t max_candidates) {
    for (const auto& [token, bias] : options_.biases)
      if (static_cast<size_t>(token) < logits.size()) logits[token] += bias;
    for (const Token token : options_.banned)  // no bias or penalty undoes it
      if (static_cast<size_t>(token) < logits.size()) logits[token] = kBannedLogit;
    candidates_.start(logits, needs_only_likeliest() ? 1 : max_candidates);
    temperature_ = 1;
    if (options_.mirostat > 0) {  // it takes the place of all the stages
      set_temperature(options_.temperature);
      if (uses_mirostat()) mirostat_.truncate(candidates_);
      return;
    }
    for (const char letter : options_.stages.empty() ? kDefaultSamplerStages : options_.stages)
      if (const auto stage = static_cast<SamplerStage>(letter); options_.has_effect(stage)) run_stage(stage, history);
  }

  void run_stage(SamplerStage stage, std::span<const Token> history) {
    constexpr Token kXtcDraw = -1;
    divide_by_temperature();
    switch (stage) {
      case SamplerStage::Penalties:
        return candidates_.change_logits([&](std::span<float> logits) { penalties_.penalize_tokens(logits, history); });
      case SamplerStage::Dry:
        return candidates_.change_logits(
            [&](std::span<float> logits) { penalties_.penalize_sequences(logits, history); });
      case SamplerStage::TopNSigma:
        return candidates_.top_n_sigma(options_.top_n_sigma);
      case SamplerStage::TopK:
        return candidates_.top_k(options_.top_k);
      case SamplerStage::TypicalP:
        return candidates_.typical_p(options_.typical_p, options_.min_keep);
      case SamplerStage::TopP:
        return candidates_.top_p(options_.top_p, options_.min_keep);
      case SamplerStage::MinP:
        return candidates_.min_p(options_.min_p, options_.min_keep);
      case SamplerStage::Xtc:
        if (uniform_draw(options_.seed, history.size(), kXtcDraw) > options_.xtc_probability) return;
        return candidates_.exclude_top_choices(options_.xtc_threshold, options_.min_keep);
      case SamplerStage::Temperature:
        return set_temperature(options_.dynatemp_range > 0 ? dynamic_temperature() : options_.temperature);
      case SamplerStage::Infill:
        return keep_sure_infill(candidates_, *options_.infill);
    }
  }

  // The less sure the model is, the higher it is.
  float dynamic_temperature() {
    const float lowest = std::max(0.0f, options_.temperature - options_.dynatemp_range);
    const float highest = options_.temperature + options_.dynatemp_range;
    return lowest + (highest - lowest) * std::pow(candidates_.normalized_entropy(), options_.dynatemp_exponent);
  }

  // The logits are divided by it only if another stage follows. Otherwise draw() scales the noise instead.
  void set_temperature(float temperature) {
    temperature_ = std::max(temperature, 0.0f);
    if (temperature_ == 0) candidates_.top_k(1);
  }

  void divide_by_temperature() {
    if (temperature_ == 1 || temperature_ == 0) return;
    candidates_.change_logits([&](std::span<float> logits) {
      for (float& logit : logits) logit /= temperature_;
    });
    temperature_ = 1;
  }

  std::optional<Candidate> draw(size_t position) {
    constexpr double kMaxNoise = 37;  // that of the largest uniform number
    const std::span<const Candidate> list = candidates_.list();
    if (list.empty() || !std::isfinite(list[0].logit)) return std::nullopt;
    Candidate best = list[0];
    double best_logit = noisy_logit(best, position);
    for (const Candidate& candidate : list.subspan(1)) {
      if (candidate.logit + temperature_ * kMaxNoise < best_logit) break;
      const double logit = noisy_logit(candidate, position);
      if (logit <= best_logit) continue;
      best = candidate;
      best_logit = logit;
    }
    return best;
  }

  // Scaling the noise up by the temperature picks the same winner as scaling the logits down.
  [[nodiscard]] double noisy_logit(const Candidate& candidate, size_t position) const {
    if (temperature_ == 0) return candidate.logit;
    return candidate.logit + temperature_ * gumbel_noise(options_.seed, position, candidate.token);
  }

  const SamplingOptions options_;
  const KernelTable& kernels_;
  Penalties penalties_;
  Mirostat mirostat_;
  Candidates candidates_;
  float temperature_ = 1;          // of this draw
  std::vector<Candidate> rivals_;  // a draft's candidates before truncation
};

}  // namespace ix
