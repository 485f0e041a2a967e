// What draft tokens add to the time of the step that verifies them, as measured on this machine while it runs.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace ix {

// An exponential moving average.
struct MovingAverage {
  double value, weight = 0.15;

  void add(double sample) { value += weight * (sample - value); }
};

// Costs are in plain decode steps of the same batch size, for so many draft tokens in each of its jobs. A machine's
// speed wanders and contexts grow, so a step is only ever compared with the one just before it.
class VerifyCost {
 public:
  // If it does not measure, draft tokens count as nearly free, and every run drafts the same tokens.
  explicit VerifyCost(bool measures = true) : measures_(measures) {
    for (size_t bucket = 0; bucket < tokens_.size(); ++bucket) tokens_[bucket].fill({initial_cost(bucket)});
  }

  [[nodiscard]] bool measures() const { return measures_; }
  // Only a plain step shows what the first draft token costs, so now and then there must be one.
  [[nodiscard]] bool needs_plain_step(int jobs) const {
    return jobs != jobs_ || drafting_steps_ >= std::min(kMaxDraftingSteps, 2 * token(0).samples + 2);
  }
  [[nodiscard]] int jobs() const { return jobs_; }
  [[nodiscard]] double plain_seconds() const { return plain_seconds_.value; }

  // Of one more draft token, after `index` others.
  [[nodiscard]] double of_token(int index) const { return token(index).cost; }
  // Of all of them. A fraction is the average over the jobs.
  [[nodiscard]] double total(double drafts) const {
    double sum = 0;
    for (int index = 0; index < drafts; ++index) sum += of_token(index) * std::min(1.0, drafts - index);
    return sum;
  }

  // A decode step, with `drafts` draft tokens in all.
  void measure(int jobs, int drafts, double seconds) {
    const Step step = {double(drafts) / jobs, seconds};
    if (jobs != jobs_) {
      jobs_ = jobs;
      last_ = {};
      plain_seconds_.value = seconds;
    }
    if (last_.seconds > 0 && step.drafts < last_.drafts) compare(step, last_);
    if (last_.seconds > 0 && step.drafts > last_.drafts) compare(last_, step);
    last_ = step;
    // One step may count for twice the average at most, and one that takes less than half starts it anew.
    const double plain = seconds / (1 + total(step.drafts));
    plain_seconds_.add(std::min(plain, 2 * plain_seconds()));
    if (plain < plain_seconds() / 2) plain_seconds_.value = plain;
    drafting_steps_ = drafts > 0 ? drafting_steps_ + 1 : 0;
    // A cost that is too high to be tried, by a slow moment or from the start, would otherwise never be measured.
    const double hopeful = std::min(kHopefulCost, initial_cost(batch_bucket()));
    for (int index = static_cast<int>(std::ceil(step.drafts)); index < kDepths; ++index)
      token(index).cost -= kDrift * std::max(0.0, token(index).cost - hopeful);
  }

  // A step with a prefill came between.
  void skip_step() { last_ = {}; }

 private:
  static constexpr int kDepths = 16;  // deeper draft tokens cost what the last of these does
  static constexpr int kMaxDraftingSteps = 48;
  static constexpr double kDrift = 0.001, kHopefulCost = 0.2, kMinCost = 0.01, kMaxCost = 1.5;

  struct TokenCost {
    double cost;
    int samples = 0;
  };

  struct Step {
    double drafts = 0, seconds = 0;
  };

  // A batch of one is bound by memory, so draft tokens are nearly free. A large one already keeps the cores busy.
  [[nodiscard]] double initial_cost(size_t bucket) const {
    constexpr double kUnmeasured = 0.02;
    return measures_ ? std::min(0.9, 0.04 + 0.08 * double(1 << bucket)) : kUnmeasured;
  }
  [[nodiscard]] size_t batch_bucket() const { return std::min<size_t>(std::bit_width(unsigned(jobs_ / 2)), 5); }
  [[nodiscard]] TokenCost& token(int index) { return tokens_[batch_bucket()][std::min(index, kDepths - 1)]; }
  [[nodiscard]] const TokenCost& token(int index) const {
    return tokens_[batch_bucket()][std::min(index, kDepths - 1)];
  }

  // The draft tokens that only the longer step had share the error of the prediction. It is taken in logarithms, where
  // noise cancels, and is bounded, since a stall can be of any length.
  void compare(const Step& shorter, const Step& longer) {
    constexpr double kMaxError = 0.4, kMinWeight = 0.06;
    constexpr int kMaxSamples = 1000;
    const double predicted = (1 + total(longer.drafts)) / (1 + total(shorter.drafts));
    const double error = std::clamp(std::log(longer.seconds / shorter.seconds / predicted), -kMaxError, kMaxError);
    const double error_of_each = error * (1 + total(longer.drafts)) / std::max(1.0, longer.drafts - shorter.drafts);
    for (auto index = static_cast<int>(shorter.drafts); index < std::min<double>(longer.drafts, kDepths); ++index) {
      TokenCost& each = token(index);
      const double part = std::min<double>(index + 1, longer.drafts) - std::max<double>(index, shorter.drafts);
      const double weight = std::max(kMinWeight, 1.0 / (each.samples + 2));
      if (measures_) each.cost = std::clamp(each.cost + weight * part * error_of_each, kMinCost, kMaxCost);
      each.samples = std::min(each.samples + 1, kMaxSamples);
    }
  }

  bool measures_;
  std::array<std::array<TokenCost, kDepths>, 6> tokens_;  // [jobs in the step, by powers of two][index in the draft]
  MovingAverage plain_seconds_ = {0, 0.3};
  int jobs_ = 0;
  int drafting_steps_ = 0;  // since the last plain one
  Step last_;
};

}  // namespace ix
