// Decides how many guesses each answer checks in a step. A guess counts only if it is the token that is then sampled,
// so all of this changes the speed and nothing else.
#pragma once

#include <array>
#include <bit>

#include "runtime/engine/draft_model.h"

namespace ix {

struct Speculation {
  int most_guesses = 0;                   // of an answer in a step; 0: none
  std::shared_ptr<ModelFile> draft = {};  // of a draft model, if there is one
  bool watches_time = true;               // false: guesses count as cheap, so the same ones are made in every run
};

// What a guess adds to a step, in tokens that plain steps would have made in that time.
class GuessCost {
 public:
  GuessCost() {
    for (size_t crowd = 0; crowd < costs_.size(); ++crowd) costs_[crowd].fill({first_guess(crowd)});
  }

  // Costs are measured against a recent plain step of as many answers, so now and then there must be one.
  [[nodiscard]] bool needs_plain_step(int answers) const { return answers != answers_ || age_ > kLongestAge; }
  [[nodiscard]] double plain_seconds() const { return plain_.value; }
  [[nodiscard]] double of(int guesses) const { return guesses * costs_[crowd()][size_of(guesses)].value; }

  void learn(int answers, int guessing, int guesses, double seconds) {
    if (guesses > 0) {
      const double each = (seconds / plain_.value - 1) * answers / guesses;
      costs_[crowd()][size_of(guesses / guessing)].add(std::clamp(each, 0.0, 1.5)), ++age_;
      return;
    }
    plain_.add(std::min(seconds, 2 * plain_.value));
    if (needs_plain_step(answers) || seconds < plain_.value / 2) plain_.value = seconds;
    answers_ = answers, age_ = 0;
    // A cost that one slow moment raised would otherwise never be tried again.
    for (Estimate& cost : costs_[crowd()]) cost.value -= kForgetting * std::max(0.0, cost.value - first_guess(crowd()));
  }

 private:
  static constexpr int kLongestAge = 48;
  static constexpr double kForgetting = 0.003;

  // One answer waits for memory, so guesses are nearly free. Many keep the cores busy.
  static double first_guess(size_t crowd) { return std::min(0.9, 0.1 + 0.08 * double(1 << crowd)); }
  static size_t size_of(int guesses) { return std::min<size_t>(std::bit_width(unsigned(guesses)), 4) - 1; }
  [[nodiscard]] size_t crowd() const { return std::min<size_t>(std::bit_width(unsigned(answers_ / 2)), 5); }

  std::array<std::array<Estimate, 4>, 6> costs_;  // by powers of two: [answers in the step][guesses of an answer]
  Estimate plain_ = {0, 0.3};
  int answers_ = 0, age_ = 0;
};

class Speculator {
 public:
  // The draft model may be null.
  Speculator(const Model& model, DraftModel* draft, const Speculation& options)
      : context_(model.plan().context),
        most_tokens_(model.options.chunk),
        most_guesses_(options.most_guesses),
        watches_time_(options.watches_time),
        draft_(draft) {
    if (model.config.is_hybrid() || (draft != nullptr && draft->model().config.is_hybrid()))
      most_guesses_ = std::min(most_guesses_, kMostTentative);
    if (draft != nullptr)
      round_cost_.value = least_round_cost_ =
          draft->model().weights().sum_for_a_step(file_bytes) / model.weights().sum_for_a_step(file_bytes);
  }

  // The jobs have their shares of the step, and room for them.
  void guess(std::span<Job* const> jobs, KvStore& cache) {
    const auto answers = static_cast<int>(jobs.size());
    drafted_.clear();
    only_answers_ = std::ranges::all_of(jobs, &Job::is_answering);
    if (most_guesses_ == 0 || !only_answers_ || cost_.needs_plain_step(answers)) return;
    for (Job* job : jobs) {
      const int most = std::min({most_guesses_, most_tokens_ / answers - 1, job->tokens_to_come(context_) - 1,
                                 cache.most_in_step(job->sequence) - 1, job->guesses_within_scope()});
      job->lookup.follow(job->tokens);
      const Bet copied = best_bet(most, 0, [&](int i) { return job->lookup.odds(i); });
      const Bet drafted = best_bet(draft_ ? most : 0, round_cost_.value, [&](int) { return draft_odds_.value; });
      const int count = (drafted.gain > copied.gain ? drafted : copied).guesses;
      if (count == 0 || !cache.reserve(job->sequence, 1 + count)) continue;
      if (drafted.gain > copied.gain) drafted_.push_back({job, count});
      for (int i = 0; drafted.gain <= copied.gain && i < count; ++i)
        job->add_guess(job->tokens[job->lookup.source() + i]);
    }
    if (drafted_.empty()) {
      draft_odds_.value += kHope * std::max(0.0, kFirstOdds - draft_odds_.value);
      round_cost_.value -= kHope * std::max(0.0, round_cost_.value - least_round_cost_);
    } else if (const double seconds = draft_->guess(drafted_); seconds > 0) {
      round_cost_.add(std::min(seconds / cost_.plain_seconds(), 2.0));
    }
  }

  // After the step, and before the jobs advance.
  void learn(std::span<Job* const> jobs, double seconds) {
    if (!only_answers_) return;
    int guessing = 0, guesses = 0;
    for (const Job* job : jobs) guessing += job->guesses() > 0 ? 1 : 0, guesses += job->guesses();
    cost_.learn(static_cast<int>(jobs.size()), guessing, guesses, seconds);
    for (const auto& [job, asked] : drafted_)
      for (int i = 0; i < std::min(job->guesses(), job->right_guesses() + 1); ++i)
        draft_odds_.add(i < job->right_guesses() ? 1 : 0);
  }

 private:
  static constexpr double kLeastGain = 0.08, kFirstOdds = 0.75;
  static constexpr double kHope = 0.002;  // a draft model that does not pay is tried again after some hundred steps

  struct Bet {
    int guesses = 0;
    double gain = kLeastGain;  // tokens
  };

  template <class Odds>
  [[nodiscard]] Bet best_bet(int most, double making_cost, const Odds& odds) const {
    Bet best;
    double all_right = 1, expected = 0;
    for (int guesses = 1; guesses <= most; ++guesses) {
      expected += all_right *= odds(guesses - 1);
      const double gain = expected - (watches_time_ ? cost_.of(guesses) + making_cost * guesses : 0.02 * guesses);
      if (gain > best.gain) best = {guesses, gain};
    }
    return best;
  }

  int context_, most_tokens_, most_guesses_;
  bool watches_time_;
  DraftModel* draft_;
  GuessCost cost_;
  Estimate draft_odds_ = {kFirstOdds, 0.05}, round_cost_ = {0};
  double least_round_cost_ = 0;
  std::vector<DraftModel::Order> drafted_;
  bool only_answers_ = false;
};

}  // namespace ix
