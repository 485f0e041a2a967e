// Drafting with a draft model: a small model with the target's vocabulary, and a KV cache of its own.
#pragma once

#include <chrono>
#include <map>

#include "runtime/engine/speculation/drafter.h"
#include "runtime/model/runner.h"

namespace ix {

// Fails unless `draft` can propose tokens for `target`. It reads no weights.
inline void check_draft_model(const Metadata& draft, const Metadata& target) {
  constexpr size_t kMaxDifferentTokens = 1024;
  require_decoder(draft);
  const auto draft_pieces = draft.list<std::string_view>("tokenizer.ggml.tokens");
  const auto target_pieces = target.list<std::string_view>("tokenizer.ggml.tokens");
  // Families pad their vocabularies and rename a few control tokens from one size to the next.
  size_t same = 0;
  for (size_t i = 0; i < std::min(draft_pieces.size(), target_pieces.size()); ++i)
    if (draft_pieces[i] == target_pieces[i]) ++same;
  const size_t size = std::max(draft_pieces.size(), target_pieces.size());
  if (size - same > std::min(kMaxDifferentTokens, size / 16))
    fail("the draft model has another vocabulary; give -md a smaller model of the same family");
}

// A draft model never has a turbo cache: its draft tokens are ahead of its sequence, where no block can be sealed.
inline CacheType draft_cache_type(const LoadOptions& target) {
  return target.key_type == CacheType::F16 ? CacheType::F16 : CacheType::Q8_0;
}

class DraftModelDrafter : public Drafter {
 public:
  DraftModelDrafter(const Model& draft, const ModelPlan& target)
      : model_(draft),
        target_vocabulary_(target.vocabulary()),
        // Decoding is bound by memory, so a step takes at least as long as reading its weights.
        min_cost_(draft.weights().sum_for_a_step(file_bytes) / target.weights().sum_for_a_step(file_bytes)),
        runner_(draft),
        kv_(draft.memory(), {.pages = draft.memory().pages}) {}

  void estimate_acceptance(const Job& /*job*/, std::span<double> acceptance) override {
    std::fill(acceptance.begin(), acceptance.end(), acceptance_.value);
  }

  [[nodiscard]] double cost() const override { return cost_.value; }

  void propose(std::span<const DraftRequest> requests, double step_seconds) override {
    if (requests.empty()) {
      // Without use there is nothing to learn from, so the estimates drift back until it is tried again.
      acceptance_.value += kDrift * std::max(0.0, kInitialAcceptance - acceptance_.value);
      cost_.value -= kDrift * std::max(0.0, cost_.value - min_cost_);
      return;
    }
    requests_.assign(requests.begin(), requests.end());
    double seconds = 0;
    int timed_rounds = 0;
    for (int round = 0; schedule_round(round); ++round) {
      const auto start = std::chrono::steady_clock::now();
      run_round(round);
      if (inputs_.size() > kMaxTimedTokens * spans_.size()) continue;
      seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      ++timed_rounds;
    }
    if (seconds > 0) cost_.add(std::min(seconds / timed_rounds / step_seconds, kMaxCost));
  }

  // Tokens after the first rejected one were never verified.
  void learn(const Job& job) override {
    for (int i = 0; i < job.accepted_tokens; ++i) acceptance_.add(1);
    if (job.accepted_tokens < job.draft_tokens) acceptance_.add(0);
  }

  void release(const Job& job, bool keeps_state) override {
    const auto found = sequences_.find(&job);
    if (found == sequences_.end()) return;
    if (keeps_state) {
      kv_.release(found->second);
    } else {
      kv_.discard(found->second);
    }
    sequences_.erase(found);
  }

 private:
  static constexpr double kInitialAcceptance = 0.75;
  static constexpr double kDrift = 0.002;       // a draft model that does not pay gets a try every few hundred steps
  static constexpr double kMaxCost = 2;         // bounds what one slow moment does to the estimate
  static constexpr size_t kMaxTimedTokens = 8;  // for each job; a round with more is a prefill

  // A round is one forward pass, which adds a draft token to each job. This drops the requests that take no part in it.
  bool schedule_round(int round) {
    spans_.clear();
    inputs_.clear();
    inputs_.reserve(model_.options.max_step_tokens + requests_.size());  // the spans point into it
    std::erase_if(requests_, [&](const DraftRequest& request) {
      return round >= request.tokens || request.job->draft_tokens != round || !add_span(*request.job, round);
    });
    return !requests_.empty();
  }

  // Round 0 computes what the draft model has not seen of the job, or if that is much, only a chunk of it.
  bool add_span(const Job& job, int round) {
    KvManager::Sequence& sequence =
        sequences_.try_emplace(&job, KvManager::Sequence::in(job.sequence.scope())).first->second;
    if (round == 0 && sequence.size() == 0)
      kv_.reuse_prefix(sequence, job.cacheable_content(), job.reusable_prefix(),
                       [&](KvManager::Sequence& own, Content prefix) {
                         while (kv_.reuse_page(own, prefix)) continue;
                         kv_.reuse_partial_page(own, prefix);
                       });
    const int first = round == 0 ? sequence.size() : job.size() - 1;
    const int room = std::max(1, model_.options.max_step_tokens - static_cast<int>(inputs_.size()));
    const int count = std::min({job.size() - first, room, kv_.max_step_tokens(sequence)});
    const int end = first + count;
    if (model_.config.architecture.learned_positions && end > model_.config.trained_context) return false;
    if (count == 0 || !kv_.reserve(sequence, end - sequence.size())) return false;
    // The target's vocabulary may be padded further, and any token will do in the place of padding.
    for (const Token token : job.tokens().subspan(first, count)) inputs_.push_back(token % model_.vocabulary());
    const int logits = end == job.size() ? 1 : 0;
    const int drafts = round > 0 ? 1 : 0;
    spans_.push_back(kv_.span(sequence, std::span(inputs_).last(count), logits, drafts, first - sequence.size()));
    return true;
  }

  void run_round(int round) {
    runner_.forward(spans_, [&](int span, int /*token*/, std::span<float> logits) {
      DraftRequest& request = requests_[span];
      try {
        logits = logits.first(std::min(logits.size(), target_vocabulary_));
        if (const std::optional<Token> token = request.job->handler->sample_draft(*request.job, logits))
          request.job->append_draft_token(*token);
      } catch (const std::bad_alloc&) {
        request.tokens = 0;
      }
    });
    // Draft tokens are never recorded in the sequence, so a rejection leaves nothing to roll back.
    for (size_t i = 0; round == 0 && i < spans_.size(); ++i) {
      const Job* job = requests_[i].job;
      kv_.extend(sequences_[job], job->content().subspan(spans_[i].cache_index, spans_[i].size()));
    }
  }

  const Model& model_;
  const size_t target_vocabulary_;
  const double min_cost_;
  MovingAverage acceptance_ = {kInitialAcceptance, 0.05}, cost_ = {min_cost_};
  ModelRunner runner_;
  KvManager kv_;
  std::map<const Job*, KvManager::Sequence> sequences_;
  std::vector<DraftRequest> requests_;  // of this round, one for each span
  std::vector<Span> spans_;
  std::vector<Token> inputs_;
};

}  // namespace ix
