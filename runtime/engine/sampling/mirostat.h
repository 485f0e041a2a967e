// Mirostat (Basu et al., 2021) truncates so that the surprise of the sampled tokens, -log2 p, stays near a target.
#pragma once

#include "runtime/engine/sampling/candidates.h"
#include "runtime/engine/sampling/sampling_options.h"

namespace ix {

class Mirostat {
 public:
  Mirostat(const SamplingOptions& options, const KernelTable& kernels)
      : options_(options), kernels_(kernels), max_surprise_(2 * options.mirostat_tau) {}

  // The temperature is positive.
  void truncate(Candidates& candidates) {
    double count = 1;
    candidates.change_logits([&](std::span<const float> logits) {
      count = options_.mirostat == 1 ? count_by_zipf(logits) : count_by_surprise(logits);
    });
    // Equal logits make the estimate infinite or no number.
    candidates.top_k(count >= 1 ? static_cast<size_t>(std::min<double>(count, double(candidates.vocabulary()))) : 1);
  }

  // For each token that becomes part of the answer, and no draft token, so that speculation changes nothing.
  void observe(Candidates& candidates, Token sampled) {
    const std::vector<Candidate>& list = candidates.list();
    const float p = candidates.probabilities(
        options_.temperature)[std::ranges::find(list, sampled, &Candidate::token) - list.begin()];
    max_surprise_ -= options_.mirostat_eta * (-std::log2(p) - options_.mirostat_tau);
  }

 private:
  // Version 1 fits Zipf's law to the likeliest tokens, and solves it for the k that gives the surprise.
  double count_by_zipf(std::span<const float> logits) {
    constexpr size_t kFittedTokens = 100;
    select_likeliest(kernels_, logits, kFittedTokens, likeliest_);
    double products = 0, squares = 0;
    for (size_t i = 1; i < likeliest_.size(); ++i) {
      const double rank_step = std::log(double(i + 1) / double(i));
      products += rank_step * (likeliest_[i - 1].logit - likeliest_[i].logit) / options_.temperature;
      squares += rank_step * rank_step;
    }
    const double exponent = products / squares, excess = exponent - 1;
    return std::pow(excess * std::pow(2.0, max_surprise_) / (1 - std::pow(double(logits.size()), -excess)),
                    1 / exponent);
  }

  // Version 2 keeps the tokens that are not too surprising.
  double count_by_surprise(std::span<const float> logits) {
    probabilities_.resize(logits.size());
    kernels_.softmax(logits.data(), 1 / options_.temperature, static_cast<int>(logits.size()), probabilities_.data());
    const double least = std::pow(2.0, -max_surprise_);
    return static_cast<double>(std::ranges::count_if(probabilities_, [&](float p) { return p >= least; }));
  }

  const SamplingOptions& options_;
  const KernelTable& kernels_;
  float max_surprise_;  // mu
  std::vector<Candidate> likeliest_;
  std::vector<float> probabilities_;
};

}  // namespace ix
