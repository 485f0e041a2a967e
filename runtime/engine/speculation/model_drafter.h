// What the drafters that run a model have in common. Each round is one forward pass, which adds a draft token to each
// job. A job's draft ends once its next token is too unlikely to be accepted to pay for its time.
#pragma once

#include <chrono>
#include <map>

#include "runtime/engine/sampling/sampler.h"
#include "runtime/engine/speculation/acceptance_model.h"
#include "runtime/engine/speculation/drafter.h"
#include "runtime/model/runner.h"

namespace ix {

class ModelDrafter : public Drafter {
 public:
  void prepare(const Job& job) override {
    if (job.handler->samples()) drafts_.try_emplace(&job, vocabulary_).first->second.observes = !job.has_prefilled();
  }

  void estimate_acceptance(const Job& /*job*/, std::span<double> acceptance) override {
    std::fill(acceptance.begin(), acceptance.end(), acceptance_.value);
  }

  [[nodiscard]] double cost() const override { return cost_.value; }
  [[nodiscard]] int max_tokens(int planned) const override { return std::max(planned, kMaxConfidentDrafts); }

  void propose(std::span<const DraftRequest> requests, const VerifyCost& verify_cost) override {
    if (requests.empty()) return decay_to_prior();
    active_.clear();
    for (const DraftRequest& request : requests) active_.push_back({request, &begin_draft(*request.job)});
    double seconds = 0;
    int timed_rounds = 0;
    for (int depth = 0; (depth == 0 || does_round_pay(verify_cost)) && schedule_round(depth); ++depth) {
      const auto start = std::chrono::steady_clock::now();
      try {
        forward(spans_, depth, [&](int span, int /*token*/, std::span<float> logits) {
          take_token(active_[span], logits.first(std::min(logits.size(), target_vocabulary_)), verify_cost);
        });
      } catch (const OutOfMemory&) {
        break;  // a round takes its memory before it computes, and the step can do without its tokens
      }
      if (std::ranges::any_of(spans_, [](const Span& span) { return span.size() > kMaxTimedTokens; })) continue;
      seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      ++timed_rounds;
    }
    if (seconds > 0 && verify_cost.measures())
      cost_.add(std::min(seconds / timed_rounds / verify_cost.plain_seconds(), kMaxCost));
    // A draft's later tokens follow only sure ones, so the first alone shows what to expect before drafting.
    for (const DraftRequest& request : requests)
      if (const std::vector<double>& confidences = drafts_.at(request.job).confidences; !confidences.empty())
        acceptance_.add(acceptance_model_.predict(confidences.front()));
  }

  // The tokens that the target found likely here are the likeliest rare ones to come later.
  void observe(const Job& job, std::span<const float> logits) override {
    const auto found = drafts_.find(&job);
    if (found == drafts_.end() || !found->second.observes) return;
    Draft& draft = found->second;
    select_likeliest(kernels_, logits, kLikelyTokens, draft.likeliest);
    for (const Candidate& candidate : draft.likeliest) draft.shortlist.add(candidate.token);
  }

  // Tokens after the first rejected one were never verified.
  void learn(const Job& job) override {
    const std::vector<double>& confidences = drafts_.at(&job).confidences;
    for (int i = 0; i < std::min(job.accepted_tokens + 1, job.draft_tokens); ++i) {
      acceptance_model_.learn(confidences[i], i < job.accepted_tokens);
    }
  }

  void release(const Job& job, bool /*keeps_state*/) override { drafts_.erase(&job); }

 protected:
  // `step_bytes` is what a round reads. Decoding is bound by memory, so it takes at least as long as reading those.
  ModelDrafter(const ModelPlan& target, int vocabulary, double step_bytes)
      : kernels_(target.kernels),
        vocabulary_(vocabulary),
        target_vocabulary_(target.vocabulary()),
        min_cost_(step_bytes / target.weights().sum_for_a_step(file_bytes) / target.ranks()) {}

  // The job's part in a round, if there is room for it. `depth` is the number of its draft tokens so far.
  virtual std::optional<Span> span_of(const Job& job, int depth) = 0;
  // Runs a round: the spans that span_of() has given since the last one.
  virtual void forward(Batch batch, int depth, const LogitsSink& sink) = 0;

 private:
  static constexpr double kInitialAcceptance = 0.7;
  static constexpr double kDrift = 0.002;        // a drafter that does not pay gets a try every few hundred steps
  static constexpr double kMaxCost = 2;          // bounds what one slow moment does to the estimate
  static constexpr int kMaxTimedTokens = 9;      // in a span; a round with more is a prefill
  static constexpr int kMaxConfidentDrafts = 7;  // with the last sampled one, they fill a small batch
  static constexpr size_t kLikelyTokens = 64;    // of each position; four times as many gain 0.3 points of acceptance

  // Of one job.
  struct Draft {
    explicit Draft(int vocabulary) : shortlist(vocabulary) {}

    Shortlist shortlist;
    int listed_tokens = 0;  // how many of the job's tokens the shortlist has seen
    bool observes = false;  // the step's logits go into the shortlist
    std::vector<Candidate> likeliest;
    std::vector<double> confidences;  // of this step's draft tokens, and of one that was not kept
  };

  struct ActiveDraft {
    DraftRequest request;
    Draft* draft;
    double all_accepted = 1;  // the chance that its tokens so far are
    double next_gain = 1;  // in tokens, from one more, less its verification. The draft goes on while it is positive.
  };

  // Without use there is nothing to learn from, so the estimates drift back until it is tried again.
  void decay_to_prior() {
    acceptance_.value += kDrift * std::max(0.0, kInitialAcceptance - acceptance_.value);
    acceptance_model_.decay_to_prior(kDrift);
    cost_.value -= kDrift * std::max(0.0, cost_.value - min_cost_);
  }

  Draft& begin_draft(const Job& job) {
    Draft& draft = drafts_.at(&job);
    for (const Token token : job.tokens().subspan(std::exchange(draft.listed_tokens, job.size())))
      draft.shortlist.add(token);
    draft.observes = true;
    draft.confidences.clear();
    return draft;
  }

  // Every job of the step waits for a round, however few take part in it.
  [[nodiscard]] bool does_round_pay(const VerifyCost& verify_cost) const {
    double gain = 0;
    for (const ActiveDraft& active : active_) gain += std::max(0.0, active.next_gain) / active.request.speedup;
    return !verify_cost.measures() || gain > cost_.value * verify_cost.jobs();
  }

  // Drops the drafts that take no part in the round.
  bool schedule_round(int depth) {
    spans_.clear();
    std::erase_if(active_, [&](ActiveDraft& active) {
      if (std::exchange(active.next_gain, 0) <= 0) return true;
      const std::optional<Span> span = span_of(*active.request.job, depth);
      if (span) spans_.emplace_back(*span).shortlist = &active.draft->shortlist;
      return !span;
    });
    return !active_.empty();
  }

  // On the step's threads. A token is worth the chance that it and all before it are accepted. It costs the tokens that
  // would otherwise be made in its time.
  void take_token(ActiveDraft& active, std::span<float> logits, const VerifyCost& verify_cost) const noexcept try {
    Job& job = *active.request.job;
    const std::optional<DraftToken> drafted = job.handler->sample_draft(job, logits);
    // Giving no token counts as being unsure, so that a drafter whose logits are not numbers is soon left alone.
    active.draft->confidences.push_back(drafted ? drafted->confidence : -std::numeric_limits<double>::infinity());
    if (!drafted) return;
    active.all_accepted *= acceptance_model_.predict(drafted->confidence);
    if (active.all_accepted < active.request.speedup * verify_cost.of_token(job.draft_tokens)) return;
    job.append_draft_token(drafted->token);
    if (job.draft_tokens < active.request.max_tokens)
      active.next_gain =
          active.all_accepted * acceptance_.value - active.request.speedup * verify_cost.of_token(job.draft_tokens);
  } catch (const std::exception&) {
    active.next_gain = 0;  // if it matters, the target's own step meets the same fault
  }

  const KernelTable& kernels_;
  const int vocabulary_;
  const size_t target_vocabulary_;
  const double min_cost_;
  MovingAverage acceptance_ = {kInitialAcceptance, 0.03}, cost_ = {min_cost_, 0.1};
  AcceptanceModel acceptance_model_;
  std::map<const Job*, Draft> drafts_;
  std::vector<ActiveDraft> active_;  // of this round, one for each span
  std::vector<Span> spans_;
};

}  // namespace ix
