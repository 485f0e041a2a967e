// What a front asks of the engine, and what it hears back.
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

#include "core/constraint.h"
#include "core/metadata.h"
#include "core/token.h"

namespace ix {

// What the command line and the library give the scheduler, unless they are told otherwise.
inline constexpr int kUsualMostRunning = 64, kUsualMostGuesses = 15;

// The defaults are llama.cpp's.
struct SamplingOptions {
  float temperature = 0.8f;  // 0 or less: the likeliest token
  int top_k = 40;            // 0 or less: off
  float top_p = 0.95f, min_p = 0.05f;
  float repeat_penalty = 1, presence_penalty = 0, frequency_penalty = 0;
  int repeat_last_n = 64;  // -1: the whole sequence
  // OpenAI's meaning of the presence and frequency penalties: they count all the generated tokens, and only those.
  bool penalizes_answer_only = false;
  uint64_t seed = 0;
  std::vector<Token> banned;
  std::vector<std::pair<Token, float>> biases;

  // A key of the wrong type counts as absent, so that a flag can still stand in for it.
  static SamplingOptions of_model(const Metadata& metadata) {
    SamplingOptions own;
    const auto read = [&]<class T>(T& value, const std::string& key) {
      try {
        value = metadata.get<T>("general.sampling." + key, value);
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      }
    };
    read(own.temperature, "temp"), read(own.top_k, "top_k"), read(own.top_p, "top_p"), read(own.min_p, "min_p");
    read(own.repeat_penalty, "penalty_repeat"), read(own.repeat_last_n, "penalty_last_n");
    return own;
  }
};

struct Request {
  std::vector<Token> prompt;
  int max_tokens = -1;  // -1: until an end token or the context's end
  std::vector<Token> end_tokens;
  SamplingOptions sampling;
  std::shared_ptr<Constraint> constraint = nullptr;
  int alternatives = -1;      // from 0 up: each token is scored, and so many of the likeliest with it
  bool score_prompt = false;  // the prompt's too, so none of it can come from the cache
  bool embeds = false;        // nothing is generated, and the last event has the prompt's pooled hidden states
  int fork = -1;              // how many of its tokens the next prompt is likely to share; -1: all
  uint64_t cache_salt = 0;    // requests with different salts share no cached prefix
  bool may_be_saved = true;   // in the disk cache
};

struct Odds {
  Token token = 0;
  float logprob = 0;  // the model's own, before any sampling option or constraint
};

struct Score {
  Odds chosen;
  std::vector<Odds> likeliest;
};

enum class Finish { EndToken, MaxTokens, ContextFull, Cancelled, Failed };

// Why a request failed: the model or the engine, what the request asked for, or a lack of memory.
enum class Fault { Engine, Request, Memory };

inline constexpr const char* kOutOfMemory = "out of memory; ask for less at a time, or allow the program more";

struct Usage {
  int prompt_tokens = 0;
  int cached_tokens = 0;  // of the prompt: taken from the KV cache, not computed
  int read_tokens = 0;    // of the prompt so far, the cached ones included
  int generated_tokens = 0;
  int guesses = 0, right_guesses = 0;  // of speculation
  double prompt_seconds = 0, generation_seconds = 0;
};

struct Event {
  enum class Kind { Progress, Token, Done };
  Kind kind = Kind::Progress;  // Progress: another chunk of the prompt was read. Done is always the last event
  Token token = 0;  // for Kind::Token, and for Done with Finish::EndToken: an end token is never a Token event
  Finish finish = Finish::EndToken;
  std::string error = {};  // with Finish::Failed
  Fault fault = Fault::Engine;
  Usage usage = {};
  std::vector<Score> scores = {};  // of the token; in the Progress that ends a scored prompt, of all but its first
  std::vector<float> embedding = {};
  int request = 0;  // which of those that were submitted together
};

// The channel between the engine thread and the one that submitted some requests.
class Generation {
 public:
  // Where the engine has no thread, `step` is called instead of waiting.
  explicit Generation(size_t requests, std::function<void()> step = nullptr)
      : cancelled_(requests), step_(std::move(step)) {}

  // Nothing, if no event comes in time.
  std::optional<Event> next(std::chrono::milliseconds timeout) {
    if (step_ && events_.empty() && std::exchange(timeout, {}).count() > 0) step_();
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
