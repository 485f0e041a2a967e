// Samples the next token. The stages are in llama.cpp's order: logit bias, penalties, truncation, and then temperature.
//
// The draw is by Gumbel-max: each candidate's logit gets noise of its own, and the highest wins. A drafter adds the
// same noise, so where its probabilities are near the target's, it draws the same token. With one random number for all
// the tokens, a small change in one probability would shift all the tokens after it.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <limits>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "core/kernel_table.h"
#include "core/logits_processor.h"
#include "runtime/engine/sampling/sampling_options.h"

namespace ix {

// A draw from the standard Gumbel distribution that depends only on its arguments, not on what was drawn before.
inline double gumbel_noise(uint64_t seed, uint64_t position, Token token) {
  const auto mix = [](uint64_t state, uint64_t step) {  // SplitMix64
    uint64_t z = state + (step + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  };
  const uint64_t bits = mix(mix(mix(seed, 0), position), token);
  const double uniform = (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;  // never 0 or 1
  return -std::log(-std::log(uniform));
}

struct DraftToken {
  Token token;
  double confidence;  // the log-odds that it beats the other candidates, at their noisy logits
};

struct Candidate {
  float logit;
  Token token;

  // The likeliest first.
  bool operator<(const Candidate& other) const {
    return logit != other.logit ? logit > other.logit : token < other.token;
  }
};

// Top-k: the `count` likeliest tokens, in order. It keeps up to twice as many, and the lowest logit of the best `count`
// so far is a threshold that lets a vector scan skip nearly all the rest.
inline void select_likeliest(const KernelTable& kernels, std::span<const float> logits, size_t count,
                             std::vector<Candidate>& candidates) {
  candidates.clear();
  float threshold = kBannedLogit;
  for (size_t token = 0; token < logits.size(); ++token) {
    token += kernels.first_above(&logits[token], static_cast<int>(logits.size() - token), threshold);
    if (token == logits.size()) break;
    candidates.push_back({logits[token], static_cast<Token>(token)});
    if (candidates.size() < 2 * count) continue;
    std::nth_element(candidates.begin(), candidates.begin() + static_cast<ptrdiff_t>(count) - 1, candidates.end());
    candidates.resize(count);
    threshold = candidates.back().logit;
  }
  std::sort(candidates.begin(), candidates.end());
  candidates.resize(std::min(count, candidates.size()));
}

class Sampler {
 public:
  // Each history will start with a prompt of `prompt_tokens`.
  Sampler(SamplingOptions options, const KernelTable& kernels, size_t prompt_tokens = 0)
      : options_(std::move(options)), kernels_(kernels), prompt_tokens_(prompt_tokens) {}

  // `logits` is [vocabulary], and is changed. Returns nothing if no token has a finite logit.
  std::optional<Token> sample(std::span<float> logits, std::span<const Token> history) {
    adjust(logits, history);
    select_likeliest(kernels_, logits, candidate_count(logits.size()), candidates_);
    return choose(history.size());
  }

  // The same from a drafter's logits, with the noise that the target's will get.
  std::optional<DraftToken> sample_draft(std::span<float> logits, std::span<const Token> history) {
    adjust(logits, history);
    select_likeliest(kernels_, logits, kDraftCandidates, rivals_);
    candidates_ = rivals_;
    candidates_.resize(std::min(rivals_.size(), candidate_count(logits.size())));
    const std::optional<Token> token = choose(history.size());
    if (!token) return std::nullopt;
    const double chosen = noisy_logit({logits[*token], *token}, history.size());
    double odds_against = 0;
    for (const Candidate& rival : rivals_) {
      if (rival.token == *token) continue;
      // A token that truncation has nearly kept may be within the target's choice, but a far less likely one is not.
      if (rival.logit < rivals_[0].logit - kMaxRivalGap && odds_against > 0) break;
      odds_against += std::exp(noisy_logit(rival, history.size()) - chosen);
    }
    return DraftToken{*token, -std::log(odds_against + std::numeric_limits<double>::min())};
  }

 private:
  static constexpr size_t kDraftCandidates = 40;  // a drafter is seldom right about a token below these
  static constexpr float kMaxRivalGap = 4;

  void adjust(std::span<float> logits, std::span<const Token> history) {
    for (const auto& [token, bias] : options_.biases)
      if (static_cast<size_t>(token) < logits.size()) logits[token] += bias;
    penalize(logits, history);
    for (const Token token : options_.banned)  // last, so that no bias or penalty undoes it
      if (static_cast<size_t>(token) < logits.size()) logits[token] = kBannedLogit;
  }

  // Truncates the candidates, and draws one.
  std::optional<Token> choose(size_t position) {
    if (candidates_.empty() || !std::isfinite(candidates_[0].logit)) return std::nullopt;
    if (candidates_.size() == 1) return candidates_[0].token;
    if (options_.typical_p < 1) apply_typical_p();
    if (options_.temperature <= 0) return candidates_[0].token;
    if (options_.top_p < 1) apply_top_p();
    apply_min_p();

    constexpr double kMaxNoise = 37;  // that of the largest uniform number
    Token best = candidates_[0].token;
    double best_logit = noisy_logit(candidates_[0], position);
    for (const Candidate& candidate : std::span(candidates_).subspan(1)) {
      if (candidate.logit + options_.temperature * kMaxNoise < best_logit) break;
      const double logit = noisy_logit(candidate, position);
      if (logit <= best_logit) continue;
      best = candidate.token;
      best_logit = logit;
    }
    return best;
  }

  // Scaling the noise up by the temperature picks the same winner as scaling the logits down.
  [[nodiscard]] double noisy_logit(const Candidate& candidate, size_t position) const {
    if (options_.temperature <= 0) return candidate.logit;
    return candidate.logit + options_.temperature * gumbel_noise(options_.seed, position, candidate.token);
  }

  [[nodiscard]] size_t candidate_count(size_t vocabulary) const {
    // Greedy decoding takes the likeliest token that is left, and only typical_p can drop the likeliest of all.
    if (options_.temperature <= 0 && options_.typical_p >= 1) return 1;
    return options_.top_k > 0 ? options_.top_k : vocabulary;
  }

  // Locally typical sampling keeps the tokens whose -log p is nearest to the entropy, until their probabilities add up
  // to more than typical_p. That distance equals the one from a token's logit to the expected logit, so the kept tokens
  // are a range [first, end) of the sorted candidates, which grows outwards from there.
  void apply_typical_p() {
    softmax();
    const size_t count = candidates_.size();
    double expected = 0;
    for (size_t i = 0; i < count; ++i) expected += static_cast<double>(probabilities_[i]) * candidates_[i].logit;
    const auto distance = [&](size_t i) { return std::abs(candidates_[i].logit - expected); };
    size_t first = 0;
    while (first < count && candidates_[first].logit > expected) ++first;
    size_t end = first;
    double mass = 0;
    while (mass <= options_.typical_p && end - first < count) {
      if (end == count || (first > 0 && distance(first - 1) <= distance(end))) {
        --first;
        mass += probabilities_[first];
      } else {
        mass += probabilities_[end];
        ++end;
      }
    }
    candidates_.resize(end);
    candidates_.erase(candidates_.begin(), candidates_.begin() + static_cast<ptrdiff_t>(first));
  }

  void apply_min_p() {
    const float min_logit = candidates_[0].logit + std::log(std::clamp(options_.min_p, 0.0f, 1.0f));
    std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.logit < min_logit; });
  }

  void penalize(std::span<float> logits, std::span<const Token> history) {
    std::span<const Token> recent = history;
    if (options_.repeat_last_n >= 0) recent = history.last(std::min<size_t>(options_.repeat_last_n, history.size()));
    if (options_.repeat_penalty != 1)
      for_each_distinct(logits, recent, [&](float& logit, int /*count*/) {
        logit = logit > 0 ? logit / options_.repeat_penalty : logit * options_.repeat_penalty;
      });
    if (options_.presence_penalty == 0 && options_.frequency_penalty == 0) return;
    assert(!options_.penalizes_answer_only || history.size() >= prompt_tokens_);
    const std::span<const Token> counted = options_.penalizes_answer_only ? history.subspan(prompt_tokens_) : recent;
    for_each_distinct(logits, counted, [&](float& logit, int count) {
      logit -= static_cast<float>(count) * options_.frequency_penalty + options_.presence_penalty;
    });
  }

  // Calls change(its logit, how often it occurs) once for each token of `history`.
  template <class Change>
  void for_each_distinct(std::span<float> logits, std::span<const Token> history, const Change& change) {
    // A draft model may have fewer tokens than the one whose history this is.
    const auto has_logit = [&](Token token) { return static_cast<size_t>(token) < logits.size(); };
    counts_.resize(std::max(counts_.size(), logits.size()));
    for (const Token token : history)
      if (has_logit(token)) ++counts_[token];
    for (const Token token : history) {
      if (!has_logit(token) || counts_[token] == 0) continue;
      change(logits[token], counts_[token]);
      counts_[token] = 0;
    }
  }

  // Fills probabilities_, which has an entry for each candidate.
  void softmax() {
    assert(!candidates_.empty());
    probabilities_.clear();
    for (const Candidate& candidate : candidates_) probabilities_.push_back(candidate.logit);
    kernels_.softmax(probabilities_.data(), 1, static_cast<int>(probabilities_.size()), probabilities_.data());
  }

  // Keeps the candidates whose probabilities add up to top_p. Where rounding leaves the total short of it, one whose
  // probability is zero is still dropped.
  void apply_top_p() {
    softmax();
    size_t count = 1;
    double sum = probabilities_[0];
    while (sum < options_.top_p && count < probabilities_.size() && probabilities_[count] > 0) {
      sum += probabilities_[count];
      ++count;
    }
    candidates_.resize(count);
  }

  SamplingOptions options_;
  const KernelTable& kernels_;
  size_t prompt_tokens_;
  std::vector<Candidate> candidates_;  // the likeliest first
  std::vector<Candidate> rivals_;      // a draft's candidates before truncation
  std::vector<float> probabilities_;
  std::vector<int> counts_;  // by token; zero between calls
};

}  // namespace ix
