// The tokens that may still be sampled, and the stages that truncate them.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <span>
#include <vector>

#include "core/kernel_table.h"
#include "core/logits_processor.h"
#include "core/rounded_math.h"

namespace ix {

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

// They start as the whole row of logits. Sorting a vocabulary takes milliseconds, so the list is made only when a stage
// needs it, which is usually top-k.
class Candidates {
 public:
  explicit Candidates(const KernelTable& kernels) : kernels_(kernels) {}

  // The list will have no more than `max_count`. `logits` is changed.
  void start(std::span<float> logits, size_t max_count) {
    logits_ = logits;
    max_count_ = std::min(max_count, logits.size());
    is_listed_ = false;
  }

  [[nodiscard]] size_t vocabulary() const { return logits_.size(); }

  // The likeliest first.
  std::vector<Candidate>& list() {
    top_k(max_count_);
    return list_;
  }

  // Whether there is no choice left, or none to be made: a logit is infinite.
  bool are_settled() { return list().size() < 2 || !std::isfinite(list_[0].logit); }

  // One for each entry of the list, which is not empty.
  std::span<const float> probabilities(float temperature = 1) {
    probabilities_.clear();
    for (const Candidate& candidate : list()) probabilities_.push_back(candidate.logit);
    assert(!probabilities_.empty());
    kernels_.softmax(probabilities_.data(), 1 / temperature, static_cast<int>(list_.size()), probabilities_.data());
    return probabilities_;
  }

  // For a stage that works on a row of logits, in which the tokens that were dropped are banned.
  template <class Change>
  void change_logits(const Change& change) {
    if (is_listed_) {
      std::ranges::fill(logits_, kBannedLogit);
      for (const Candidate& candidate : list_) logits_[candidate.token] = candidate.logit;
      is_listed_ = false;
    }
    change(logits_);
  }

  void top_k(size_t count) {
    if (!is_listed_) select_likeliest(kernels_, logits_, std::min(count, max_count_), list_);
    is_listed_ = true;
    list_.resize(std::min(count, list_.size()));
  }

  // Keeps the candidates whose probabilities add up to `mass`. Where rounding leaves the total short of it, one whose
  // probability is zero is still dropped.
  void top_p(float mass, size_t min_keep) {
    if (are_settled()) return;
    const std::span<const float> p = probabilities();
    size_t count = 1;
    double sum = p[0];
    while (sum < mass && count < p.size() && p[count] > 0) {
      sum += p[count];
      ++count;
    }
    top_k(std::max(count, min_keep));
  }

  void min_p(float ratio, size_t min_keep) {
    if (are_settled()) return;
    const float min_logit = list_[0].logit + rounded::log(std::clamp(ratio, 0.0f, 1.0f));
    while (list_.size() > min_keep && list_.back().logit < min_logit) list_.pop_back();
  }

  // Locally typical sampling keeps the tokens whose -log p is nearest to the entropy, until their probabilities add up
  // to more than `mass`. That distance equals the one from a token's logit to the expected logit, so the kept tokens
  // are a range [first, end) of the list, which grows outwards from there.
  void typical_p(float mass, size_t min_keep) {
    if (are_settled()) return;
    const std::span<const float> p = probabilities();
    const size_t count = list_.size();
    double expected = 0;
    for (size_t i = 0; i < count; ++i) expected += static_cast<double>(p[i]) * list_[i].logit;
    const auto distance = [&](size_t i) { return std::abs(list_[i].logit - expected); };
    size_t first = 0;
    while (first < count && list_[first].logit > expected) ++first;
    size_t end = first;
    double sum = 0;
    while ((sum <= mass || end - first < min_keep) && end - first < count) {
      if (end == count || (first > 0 && distance(first - 1) <= distance(end))) {
        --first;
        sum += p[first];
      } else {
        sum += p[end];
        ++end;
      }
    }
    list_.resize(end);
    drop_likeliest(first);
  }

  // XTC (exclude top choices): of the tokens that have at least this probability, only the least likely stays.
  void exclude_top_choices(float threshold, size_t min_keep) {
    if (are_settled()) return;
    const std::span<const float> p = probabilities();
    size_t last = 0;
    while (last + 1 < p.size() && p[last + 1] >= threshold) ++last;
    if (p.size() - last >= min_keep) drop_likeliest(last);
  }

  // Keeps the tokens within so many standard deviations of the highest logit.
  void top_n_sigma(float deviations) {
    change_logits([&](std::span<float> logits) {
      double count = 0, sum = 0, squares = 0;
      float highest = kBannedLogit;
      for (const float logit : logits) {
        if (logit == kBannedLogit) continue;
        ++count;
        sum += logit;
        squares += static_cast<double>(logit) * logit;
        highest = std::max(highest, logit);
      }
      const double variance = std::max(0.0, squares / count - sum * sum / (count * count));
      const double lowest = highest - deviations * std::sqrt(variance);
      for (float& logit : logits)
        if (logit < lowest) logit = kBannedLogit;
    });
  }

  // From 0 where one token is certain to 1 where all are equally likely.
  float normalized_entropy() {
    if (are_settled()) return 0;
    double entropy = 0;
    for (const float p : probabilities())
      if (p > 0) entropy -= p * std::log(p);
    return static_cast<float>(entropy / std::log(static_cast<double>(list_.size())));
  }

 private:
  void drop_likeliest(size_t count) { list_.erase(list_.begin(), list_.begin() + static_cast<ptrdiff_t>(count)); }

  const KernelTable& kernels_;
  std::span<float> logits_;
  size_t max_count_ = 0;
  bool is_listed_ = false;  // if so, the list counts, and not the row
  std::vector<Candidate> list_;
  std::vector<float> probabilities_;
};

}  // namespace ix
