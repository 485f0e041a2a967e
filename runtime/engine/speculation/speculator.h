// Speculative decoding: decides, for each job in a decode step, which drafter proposes how many draft tokens. It weighs
// the tokens that are likely to be accepted against the measured cost of drafting and verifying them.
#pragma once

#include <memory>
#include <vector>

#include "runtime/engine/speculation/draft_model.h"
#include "runtime/engine/speculation/head_drafter.h"
#include "runtime/engine/speculation/prompt_lookup.h"

namespace ix {

class Speculator {
 public:
  // What measure() needs to know of a step.
  struct Round {
    bool is_decode_step = false;
    std::vector<std::pair<Drafter*, const Job*>> drafts = {};
  };

  // The runner and the KV cache are the target's. The draft model may be null.
  Speculator(const Model& target, ModelRunner& runner, KvManager& kv, const Model* draft,
             const SpeculationOptions& options)
      : kv_(kv),
        context_(target.memory().context),
        max_step_tokens_(target.options.max_step_tokens),
        max_draft_tokens_(options.max_draft_tokens),
        verify_cost_(options.measures_cost) {
    if (max_draft_tokens_ == 0) return;
    // A recurrent layer can roll back only so many tokens.
    if (target.config.is_hybrid() || (draft != nullptr && draft->config.is_hybrid()))
      max_draft_tokens_ = std::min(max_draft_tokens_, kMaxRecurrentDrafts);
    sources_.emplace_back().drafter = std::make_unique<PromptLookupDrafter>();
    if constexpr (!kDraftsWithModels) return;
    if (draft != nullptr) sources_.emplace_back().drafter = std::make_unique<DraftModelDrafter>(*draft, target);
    if (target.draft_head() != nullptr)
      sources_.emplace_back().drafter = std::make_unique<HeadDrafter>(target, runner, kv);
  }

  // Adds draft tokens to the scheduled jobs, if all of them decode. It preempts nobody for their pages.
  [[nodiscard]] Round draft(std::span<Job* const> jobs) {
    const auto batch_size = static_cast<int>(jobs.size());
    for (Source& source : sources_) {
      source.requests.clear();
      for (const Job* job : jobs) source.drafter->prepare(*job);
    }
    Round round{std::ranges::all_of(jobs, &Job::is_decoding)};
    if (!round.is_decode_step || verify_cost_.needs_plain_step(batch_size)) return round;
    for (Job* job : jobs) {
      const int room = std::min(max_step_tokens_ / batch_size, kv_.max_step_tokens(job->sequence)) - 1;
      const int limit = std::min({max_draft_tokens_, room, job->max_draft_tokens(context_)});
      const Plan plan = best_plan(*job, limit);
      if (plan.source == nullptr) continue;
      const int max_tokens = std::min(limit, plan.source->drafter->max_tokens(plan.tokens));
      if (!kv_.reserve(job->sequence, 1 + max_tokens)) continue;
      plan.source->requests.push_back({job, plan.tokens, max_tokens, plan.speedup});
      round.drafts.emplace_back(plan.source->drafter.get(), job);
    }
    for (Source& source : sources_) source.drafter->propose(source.requests, verify_cost_);
    return round;
  }

  // On the step's threads, with the target's logits for a token that is being sampled.
  void observe(const Job& job, std::span<const float> logits) const {
    for (const Source& source : sources_) source.drafter->observe(job, logits);
  }

  // After the target has verified the draft tokens, and before the jobs drop them.
  void measure(const Round& round, std::span<Job* const> jobs, double seconds) {
    if (!round.is_decode_step) return verify_cost_.skip_step();
    int drafts = 0;
    for (const Job* job : jobs) drafts += job->draft_tokens;
    verify_cost_.measure(static_cast<int>(jobs.size()), drafts, seconds);
    for (const auto& [drafter, job] : round.drafts) drafter->learn(*job);
  }

  void release(const Job& job, bool keeps_state = true) {
    for (Source& source : sources_) source.drafter->release(job, keeps_state);
  }

 private:
  static constexpr double kMinSpeedup = 1.05;  // less is lost in the noise of the estimates

  struct Source {
    std::unique_ptr<Drafter> drafter;
    std::vector<DraftRequest> requests;  // of this step
  };

  struct Plan {
    Source* source = nullptr;
    int tokens = 0;
    double speedup = kMinSpeedup;  // the expected tokens of the step, over its cost in plain steps
  };

  Plan best_plan(const Job& job, int max_tokens) {
    Plan best;
    acceptance_.resize(std::max(0, max_tokens));
    for (Source& source : sources_) {
      source.drafter->estimate_acceptance(job, acceptance_);
      const double draft_cost = verify_cost_.measures() ? source.drafter->cost() : 0;
      double all_accepted = 1, expected = 1, cost = 1;
      for (int index = 0; index < max_tokens; ++index) {
        all_accepted *= acceptance_[index];
        expected += all_accepted;
        cost += draft_cost + verify_cost_.of_token(index);
        if (expected / cost > best.speedup) best = {&source, index + 1, expected / cost};
      }
    }
    return best;
  }

  KvManager& kv_;
  int context_, max_step_tokens_, max_draft_tokens_;
  VerifyCost verify_cost_;
  std::vector<Source> sources_;
  std::vector<double> acceptance_;
};

}  // namespace ix
