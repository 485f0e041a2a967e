// What a front asks of the engine (a Request), and what it hears back (Events, through an EventChannel).
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/logits_processor.h"
#include "core/token.h"
#include "runtime/engine/engine_options.h"
#include "runtime/engine/prompt.h"
#include "runtime/engine/sampling/sampling_options.h"

namespace ix {

// What a request wants from the model.
enum class OutputKind {
  Generate,  // sampled tokens
  Score,     // the logprobs of the prompt's tokens, so none of it comes from the prefix cache; then as Generate
  Embed,     // the prompt's pooled hidden states; from a reranker, one logit
  Logits,    // the raw logits that follow the prompt
};

struct Request {
  SegmentedPrompt prompt;
  OutputKind output_kind = OutputKind::Generate;
  std::vector<float> adapter_scales = {};  // one for each LoRA adapter; empty: those that they were loaded with
  int second_text = INT32_MAX;             // where the second of a pair of texts starts, for BERT's token types

  // For Generate and Score.
  int max_tokens = -1;               // -1: until an end token or the end of the context
  int max_draft_tokens = INT32_MAX;  // in one step, within the engine's own limit
  std::vector<Token> end_tokens = {};
  SamplingOptions sampling = {};
  std::shared_ptr<LogitsProcessor> constraint = nullptr;
  int top_logprobs = -1;  // from 0 up, each token comes with its logprob and so many of the highest others

  // For Logits: the tokens whose logits are wanted, in order. Empty means the whole vocabulary.
  std::vector<Token> logit_tokens = {};

  // For the prefix cache.
  int reusable_prefix = -1;   // how many of the prompt's tokens the next prompt is likely to share; -1: all
  uint64_t cache_salt = 0;    // requests with different salts share no cached prefix
  bool saves_to_disk = true;  // its pages may go to the disk cache
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;  // the model's own, before any sampling option or constraint
};

// The logprobs at one position.
struct Logprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;  // the highest first
};

enum class Finish { EndToken, MaxTokens, ContextFull, Cancelled, Failed };

// Why a request failed: the model or the engine, what the request asked for, or a lack of memory.
enum class Fault { Engine, Request, Memory };

inline constexpr const char* kOutOfMemory = "out of memory; ask for less at a time, or allow the program more";

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;     // of the prompt: taken from the prefix cache, not computed
  int prefilled_tokens = 0;  // of the prompt so far, the cached ones included
  int generated_tokens = 0;
  int draft_tokens = 0;
  int accepted_tokens = 0;  // of the draft tokens
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

struct Event {
  enum class Kind {
    Progress,  // another chunk of the prompt was prefilled
    Token,
    Done,  // always the last event of a request
  };
  Kind kind = Kind::Progress;
  Token token = 0;  // for Kind::Token, and for Done with Finish::EndToken: an end token is never a Token event
  Finish finish = Finish::EndToken;
  std::string error = {};  // with Finish::Failed
  Fault fault = Fault::Engine;
  Usage usage = {};
  // Of the token. With Score, the Progress that ends the prefill has those of all prompt tokens but the first.
  std::vector<Logprobs> logprobs = {};
  std::vector<float> embedding = {};  // for Done with OutputKind::Embed
  std::vector<float> logits = {};     // for Done with OutputKind::Logits
  int request = 0;                    // which of those that were submitted together
};

// The channel between the engine thread and the one that submitted some requests.
class EventChannel {
 public:
  // Where the engine has no thread, `step` is called instead of waiting.
  explicit EventChannel(size_t requests, std::function<void()> step = nullptr)
      : cancelled_(requests), step_(std::move(step)) {}

  // Returns nothing if no event comes in time.
  std::optional<Event> next(std::chrono::milliseconds timeout) {
    if (step_ && events_.empty()) {
      if (timeout.count() > 0) step_();
      timeout = {};  // no other thread could publish an event
    }
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, timeout, [&] { return !events_.empty(); })) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  [[nodiscard]] size_t unread_events() const {
    const std::lock_guard lock(mutex_);
    return events_.size();
  }

  // The work stops within one step, and a Done event follows.
  void cancel(size_t request) { cancelled_[request] = true; }
  void cancel() { std::fill(cancelled_.begin(), cancelled_.end(), true); }
  [[nodiscard]] bool cancelled(size_t request = 0) const { return cancelled_[request]; }

  void publish(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    arrived_.notify_one();
  }

 private:
  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Event> events_;
  std::vector<std::atomic<bool>> cancelled_;
  std::function<void()> step_;
};

}  // namespace ix
