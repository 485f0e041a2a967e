// One request inside the engine: its tokens, its KV pages, and its part in the current step. It knows no model.
#pragma once

#include <atomic>
#include <cassert>
#include <exception>
#include <memory>
#include <string>
#include <vector>

#include "runtime/engine/job_images.h"
#include "runtime/engine/kv/kv_manager.h"
#include "runtime/engine/request.h"
#include "runtime/engine/sampling/sampler.h"

namespace ix {

class Job;

// Turns the model's results into a job's events. outputs.h has one for each OutputKind.
class OutputHandler {
 public:
  virtual ~OutputHandler() = default;

  // Whether it needs a row for each token of the prompt, not only for the last.
  [[nodiscard]] virtual bool needs_every_token() const { return false; }
  // Takes the logits or the hidden state of token `index`, on the step's threads. Scoring gets several rows at once.
  virtual void consume(Job& job, int index, std::span<float> row) = 0;
  // After a step that computed the job's last token: appends new tokens to the job, or finishes it.
  virtual void publish(Job& job) = 0;
  // Whether it samples tokens, so that a drafter can propose them.
  [[nodiscard]] virtual bool samples() const { return false; }
  // What a drafter's logits propose as the job's next token.
  virtual std::optional<DraftToken> sample_draft(const Job& /*job*/, std::span<float> /*logits*/) {
    return std::nullopt;
  }
};

// The request asks for something impossible, such as a grammar that allows no token.
struct Unanswerable : Error {
  using Error::Error;
};

class Job {
 public:
  // Past `long_rope_threshold`, the model switches to LongRoPE's long factors.
  Job(Request asked, std::unique_ptr<OutputHandler> output_handler, std::shared_ptr<EventChannel> channel, int index,
      int long_rope_threshold = INT32_MAX)
      : request(std::move(asked)),
        handler(std::move(output_handler)),
        images(request.prompt),
        tokens_(request.prompt.tokens()),
        content_(request.prompt.content_hashes()),
        channel_(std::move(channel)),
        index_(index),
        long_rope_threshold_(long_rope_threshold) {
    assert(!tokens_.empty() && tokens_.size() == content_.size());
    request.prompt = {};
    usage.prompt_tokens = size();
    enter_scope();
  }

  Request request;  // without its prompt
  const std::unique_ptr<OutputHandler> handler;
  JobImages images;
  Usage usage;
  KvManager::Sequence sequence;         // the tokens that are computed
  std::vector<std::string> page_names;  // in the disk cache, as far as they were needed
  int saved_pages = 0;

  bool running = false;   // it is admitted; otherwise it waits, and holds no pages
  bool deferred = false;  // admission refused it, and nothing has changed since
  bool is_away = false;   // its step is with the other ranks, so it can be neither scheduled, preempted nor ended

  // Of the current step.
  int scheduled_tokens = 0;  // the draft tokens included
  int draft_tokens = 0;
  int accepted_tokens = 0;

  // The prompt, then what was generated, and during a step the draft tokens.
  [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }
  [[nodiscard]] Content content() const { return content_; }
  [[nodiscard]] int size() const { return static_cast<int>(tokens_.size()); }
  [[nodiscard]] int uncomputed_tokens() const { return size() - sequence.size(); }

  [[nodiscard]] bool cancelled() const { return channel_->cancelled(index_); }
  [[nodiscard]] bool done() const { return done_; }
  // It stays true through a preemption, when the prompt has to be computed again.
  [[nodiscard]] bool has_prefilled() const { return usage.prefilled_tokens == usage.prompt_tokens; }
  [[nodiscard]] bool is_decoding() const { return has_prefilled() && uncomputed_tokens() == 1; }

  // Constrained decoding may still be making the next token's grammar mask on another thread.
  [[nodiscard]] bool is_grammar_mask_ready() const { return !request.constraint || request.constraint->is_ready(); }
  [[nodiscard]] int schedulable_tokens() const {
    return std::min(uncomputed_tokens() - (is_grammar_mask_ready() ? 0 : 1), images.ready_tokens(sequence.size()));
  }
  // The image whose embeddings it cannot go on without, or null.
  [[nodiscard]] std::shared_ptr<const PromptImage> awaited_image() const {
    return running && !done_ ? images.awaited(sequence.size()) : nullptr;
  }

  // The tokens whose logits are not needed, so that the prefix cache may stand in for them.
  [[nodiscard]] Content cacheable_content() const {
    return content().first(needs_every_token() ? usage.prefilled_tokens : size() - 1);
  }

  // Where a later prompt is likely to diverge. Even the same prompt again has to compute its last token.
  [[nodiscard]] int reusable_prefix() const {
    if (request.output_kind == OutputKind::Embed) return 0;
    return request.reusable_prefix >= 0 ? request.reusable_prefix : usage.prompt_tokens - 1;
  }

  // How many of the last scheduled tokens need a row of logits.
  [[nodiscard]] int logits_wanted() const {
    if (needs_every_token()) return scheduled_tokens;
    return scheduled_tokens == uncomputed_tokens() ? 1 + draft_tokens : 0;
  }

  // The scope changes when the job outgrows LongRoPE's short factors. All of its tokens are then computed again.
  [[nodiscard]] CacheScope wanted_scope() const {
    return CacheScope::of(request.cache_salt, request.adapter_scales, size() > long_rope_threshold_);
  }

  void enter_scope() {
    assert(sequence.main.table().empty());
    sequence = KvManager::Sequence::in(wanted_scope());
    page_names.clear();
    saved_pages = 0;
  }

  // Draft tokens must not take it into another scope, and must leave room for the token that is sampled after them.
  [[nodiscard]] int max_draft_tokens(int context) const {
    int most = std::min(request.max_draft_tokens, context - size() - 1);
    if (request.max_tokens >= 0) most = std::min(most, request.max_tokens - usage.generated_tokens - 1);
    return sequence.scope().has_long_rope() ? most : std::min(most, long_rope_threshold_ - size());
  }

  void append_token(Token token) {
    tokens_.push_back(token);
    try {
      content_.push_back(content_hash(token));
    } catch (...) {
      tokens_.pop_back();
      throw;
    }
  }

  void append_draft_token(Token token) {
    assert(has_prefilled() && scheduled_tokens == uncomputed_tokens());
    append_token(token);
    ++draft_tokens;
    ++scheduled_tokens;
  }

  void drop_draft_tokens() {
    tokens_.resize(tokens_.size() - draft_tokens);
    content_.resize(tokens_.size());
    draft_tokens = 0;
    accepted_tokens = 0;
  }

  // How many draft tokens lie at or before token `index`. It is negative before the last token that is not one.
  [[nodiscard]] int drafts_up_to(int index) const { return index + 1 - (size() - draft_tokens); }

  // Keeps the exception that is being handled for end_step(), so that it fails this job alone. Any thread may call it.
  void keep_exception() noexcept {
    if (!has_exception_.exchange(true)) exception_ = std::current_exception();
  }

  // After a step. The sequence has taken in the scheduled tokens, but for the rejected draft tokens.
  void end_step(double seconds) try {
    assert(accepted_tokens <= draft_tokens);
    if (exception_) std::rethrow_exception(exception_);
    if (has_prefilled()) {
      usage.decode_seconds += seconds;
    } else {
      usage.prefill_seconds += seconds;
      computed_prompt_tokens_ += scheduled_tokens;
      usage.prefilled_tokens = std::max(usage.prefilled_tokens, sequence.size());
      usage.cached_tokens = std::max(0, usage.prefilled_tokens - computed_prompt_tokens_);
    }
    usage.draft_tokens += draft_tokens;
    usage.accepted_tokens += accepted_tokens;
    drop_draft_tokens();  // the handler appends the accepted ones again, as it publishes them
    if (uncomputed_tokens() > 0) return publish({.kind = Event::Kind::Progress});
    handler->publish(*this);
    assert(done_ || uncomputed_tokens() == 1);
  } catch (const std::exception&) {
    fail_with(std::current_exception());
  }

  void publish(Event event) {
    event.usage = usage;
    event.request = index_;
    channel_->publish(std::move(event));
  }

  // Only the first call counts.
  void finish(Event event) {
    if (done_) return;
    done_ = true;
    event.kind = Event::Kind::Done;
    publish(std::move(event));
  }

  void fail_with(const std::exception_ptr& error) try { std::rethrow_exception(error); } catch (const std::bad_alloc&) {
    finish({.finish = Finish::Failed, .error = kOutOfMemory, .fault = Fault::Memory});
  } catch (const OutOfMemory&) {
    finish({.finish = Finish::Failed, .error = kOutOfMemory, .fault = Fault::Memory});
  } catch (const Unanswerable& own_fault) {
    finish({.finish = Finish::Failed, .error = own_fault.what(), .fault = Fault::Request});
  } catch (const std::exception& other) {
    finish({.finish = Finish::Failed, .error = other.what(), .fault = Fault::Engine});
  }

 private:
  [[nodiscard]] bool needs_every_token() const { return !has_prefilled() && handler->needs_every_token(); }

  std::vector<Token> tokens_;
  std::vector<ContentHash> content_;  // one for each token
  std::shared_ptr<EventChannel> channel_;
  int index_;  // among the channel's requests
  int long_rope_threshold_;
  int computed_prompt_tokens_ = 0;  // after a preemption, some count twice
  std::atomic<bool> has_exception_ = false;
  std::exception_ptr exception_;
  bool done_ = false;
};

}  // namespace ix
