// What a front asks of the engine, and what it hears back.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/token.h"

namespace ix {

// The defaults are llama.cpp's.
struct SamplingOptions {
  float temperature = 0.8f;  // 0 or less: the likeliest token
  int top_k = 40;            // 0 or less: off
  float top_p = 0.95f, min_p = 0.05f;
  float repeat_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
  int repeat_last_n = 64;  // -1: the whole sequence
  uint64_t seed = 0;
  std::vector<Token> banned;
};

struct Request {
  std::vector<Token> prompt;
  int max_tokens = -1;  // -1: until an end token or the context's end
  std::vector<Token> end_tokens;
  SamplingOptions sampling;
};

enum class Finish { EndToken, MaxTokens, ContextFull, Cancelled, Failed };

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  // of the prompt: taken from the KV cache, not computed
  int read_tokens = 0;    // of the prompt so far, the cached ones included
  int generated_tokens = 0;
  double prompt_seconds = 0, generation_seconds = 0;
};

struct Event {
  enum class Kind { Progress, Token, Done };
  Kind kind = Kind::Progress;  // Progress: another chunk of the prompt was read. Done is always the last event
  Token token = 0;  // for Kind::Token, and for Done with Finish::EndToken: an end token is never a Token event
  Finish finish = Finish::EndToken;
  std::string error = {};  // with Finish::Failed
  Usage usage = {};
};

// The channel between the engine thread and the one that submitted a request.
class Generation {
 public:
  // Nothing, if no event comes in time.
  std::optional<Event> next(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, timeout, [&] { return !events_.empty(); })) return std::nullopt;
    Event event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  // The work stops within one step, and a Done event follows.
  void cancel() { cancelled_ = true; }
  [[nodiscard]] bool cancelled() const { return cancelled_; }

  void publish(Event event) {
    const std::lock_guard lock(mutex_);
    events_.push_back(std::move(event));
    arrived_.notify_one();
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Event> events_;
  std::atomic<bool> cancelled_ = false;
};

}  // namespace ix
