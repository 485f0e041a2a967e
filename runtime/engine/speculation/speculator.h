// Speculative decoding: decides, for each job in a decode step, which drafter proposes how many draft tokens. It weighs
// the tokens that are likely to be accepted against the measured cost of drafting and verifying them.
#pragma once

#include <array>
#include <bit>
#include <memory>
#include <vector>

#include "runtime/engine/speculation/draft_model.h"
#include "runtime/engine/speculation/prompt_lookup.h"

namespace ix {

// What verifying draft tokens adds to a step, in the tokens that plain decode steps would have made in that time.
class VerifyCost {
 public:
  VerifyCost() {
    for (size_t bucket = 0; bucket < costs_.size(); ++bucket) costs_[bucket].fill({initial_cost(bucket)});
  }

  // Costs are measured against a recent plain step of the same batch size, so now and then there must be one.
  [[nodiscard]] bool needs_plain_step(int jobs) const { return jobs != jobs_ || age_ > kMaxAge; }
  [[nodiscard]] double plain_seconds() const { return plain_seconds_.value; }
  [[nodiscard]] double of(int drafts) const { return drafts * costs_[batch_bucket()][draft_bucket(drafts)].value; }

  // Of a step's jobs, `drafting_jobs` had draft tokens, `drafts` in all.
  void measure(int jobs, int drafting_jobs, int drafts, double seconds) {
    if (drafts > 0) {
      const double each = (seconds / plain_seconds() - 1) * jobs / drafts;
      costs_[batch_bucket()][draft_bucket(drafts / drafting_jobs)].add(std::clamp(each, 0.0, kMaxCost));
      ++age_;
      return;
    }
    // One step may count for twice the average at most, and one that takes less than half starts it anew.
    plain_seconds_.add(std::min(seconds, 2 * plain_seconds()));
    if (needs_plain_step(jobs) || seconds < plain_seconds() / 2) plain_seconds_.value = seconds;
    jobs_ = jobs;
    age_ = 0;
    // A cost that one slow moment raised would otherwise never be measured again.
    for (MovingAverage& cost : costs_[batch_bucket()])
      cost.value -= kDrift * std::max(0.0, cost.value - initial_cost(batch_bucket()));
  }

 private:
  static constexpr int kMaxAge = 48;  // steps
  static constexpr double kDrift = 0.003, kMaxCost = 1.5;

  // A batch of one is bound by memory, so draft tokens are nearly free. A large one already keeps the cores busy.
  static double initial_cost(size_t bucket) { return std::min(0.9, 0.1 + 0.08 * double(1 << bucket)); }
  static size_t draft_bucket(int drafts) { return std::min<size_t>(std::bit_width(unsigned(drafts)), 4) - 1; }
  [[nodiscard]] size_t batch_bucket() const { return std::min<size_t>(std::bit_width(unsigned(jobs_ / 2)), 5); }

  // Of one draft token, by powers of two: [jobs in the step][draft tokens of a job].
  std::array<std::array<MovingAverage, 4>, 6> costs_;
  MovingAverage plain_seconds_ = {0, 0.3};
  int jobs_ = 0, age_ = 0;  // of the last plain step
};

class Speculator {
 public:
  // The draft model may be null.
  Speculator(const ModelPlan& target, const Model* draft, const SpeculationOptions& options)
      : context_(target.memory().context), max_step_tokens_(target.options.max_step_tokens), options_(options) {
    // A recurrent layer can roll back only so many tokens.
    if (target.config.is_hybrid() || (draft != nullptr && draft->config.is_hybrid()))
      options_.max_draft_tokens = std::min(options_.max_draft_tokens, kMaxRecurrentDrafts);
    sources_.emplace_back().drafter = std::make_unique<PromptLookupDrafter>();
    if (draft != nullptr) sources_.emplace_back().drafter = std::make_unique<DraftModelDrafter>(*draft, target);
  }

  // Adds draft tokens to the scheduled jobs, if all of them decode. It preempts nobody for their pages.
  void draft(std::span<Job* const> jobs, KvManager& kv) {
    const auto batch_size = static_cast<int>(jobs.size());
    for (Source& source : sources_) source.requests.clear();
    is_decode_step_ = std::ranges::all_of(jobs, &Job::is_decoding);
    if (options_.max_draft_tokens == 0 || !is_decode_step_ || verify_cost_.needs_plain_step(batch_size)) return;
    for (Job* job : jobs) {
      const int room = std::min(max_step_tokens_ / batch_size, kv.max_step_tokens(job->sequence)) - 1;
      const Plan plan = best_plan(*job, std::min({options_.max_draft_tokens, room, job->max_draft_tokens(context_)}));
      if (plan.source != nullptr && kv.reserve(job->sequence, 1 + plan.tokens))
        plan.source->requests.push_back({job, plan.tokens});
    }
    for (Source& source : sources_) source.drafter->propose(source.requests, verify_cost_.plain_seconds());
  }

  // After the target has verified the draft tokens, and before the jobs drop them.
  void measure(std::span<Job* const> jobs, double seconds) {
    if (!is_decode_step_) return;
    int drafting_jobs = 0, drafts = 0;
    for (const Job* job : jobs) {
      if (job->draft_tokens > 0) ++drafting_jobs;
      drafts += job->draft_tokens;
    }
    verify_cost_.measure(static_cast<int>(jobs.size()), drafting_jobs, drafts, seconds);
    for (Source& source : sources_)
      for (const DraftRequest& request : source.requests) source.drafter->learn(*request.job);
  }

  void release(const Job& job, bool keeps_state = true) {
    for (Source& source : sources_) source.drafter->release(job, keeps_state);
  }

 private:
  static constexpr double kMinGain = 0.08;         // tokens; less is lost in the noise of the estimates
  static constexpr double kUnmeasuredCost = 0.02;  // of a draft token, without SpeculationOptions::measures_cost

  struct Source {
    std::unique_ptr<Drafter> drafter;
    std::vector<DraftRequest> requests;  // of this step
  };

  struct Plan {
    Source* source = nullptr;
    int tokens = 0;
    double gain = kMinGain;  // the expected accepted tokens, less their cost
  };

  Plan best_plan(const Job& job, int max_tokens) {
    Plan best;
    acceptance_.resize(std::max(0, max_tokens));
    for (Source& source : sources_) {
      source.drafter->estimate_acceptance(job, acceptance_);
      const double draft_cost = source.drafter->cost();
      double all_accepted = 1, expected = 0;
      for (int tokens = 1; tokens <= max_tokens; ++tokens) {
        all_accepted *= acceptance_[tokens - 1];
        expected += all_accepted;
        const double cost =
            options_.measures_cost ? verify_cost_.of(tokens) + draft_cost * tokens : kUnmeasuredCost * tokens;
        if (expected - cost > best.gain) best = {&source, tokens, expected - cost};
      }
    }
    return best;
  }

  int context_, max_step_tokens_;
  SpeculationOptions options_;
  std::vector<Source> sources_;
  VerifyCost verify_cost_;
  std::vector<double> acceptance_;
  bool is_decode_step_ = false;
};

}  // namespace ix
