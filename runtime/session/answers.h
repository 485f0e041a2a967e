// A task's answers while they are generated: detokenizes the engine's events into parts, and tells a Listener.
#pragma once

#include <cassert>
#include <chrono>
#include <memory>
#include <string>
#include <vector>

#include "runtime/session/answer_check.h"
#include "runtime/session/logprob_buffer.h"

namespace ix {

// Counts of tokens.
struct Totals {
  int prompt = 0, cached = 0, generated = 0, reasoning = 0;
};

// For the last event of a request that the engine could not finish.
inline RequestError engine_failure(const Event& done) {
  using Kind = RequestError::Kind;
  if (done.finish == Finish::Cancelled) return {Kind::Engine, "the engine has stopped"};
  if (done.fault == Fault::Request) return {Kind::Invalid, done.error};
  return {done.fault == Fault::Memory ? Kind::OutOfMemory : Kind::Engine, done.error};
}

class Answers {
 public:
  // The choices are in the order of RequestBuilder's requests.
  Answers(const Tokenizer& tokenizer, const Task& task, AnswerCheck check)
      : tokenizer_(tokenizer), check_(std::move(check)), choices_per_prompt_(task.choices) {
    for (const std::vector<Token>& prompt : task.prompts)
      for (int i = 0; i < task.choices; ++i) {
        choices_.push_back({.index = static_cast<int>(choices_.size()), .prompt = prompt});
        parsers_.emplace_back(tokenizer, task.output_format, task.tools, task.parallel_calls, task.stops);
        logprob_buffers_.emplace_back(task.stops);
        line_watchers_.emplace_back(task.line_limits);
      }
  }
  Answers(const Answers&) = delete;
  ~Answers() { cancel(); }

  // The requests are submitted after construction, so that a constructor that throws leaves none of them running.
  void follow(std::shared_ptr<EventChannel> channel) { channel_ = std::move(channel); }

  // For a front that will read no more. Any thread may call it.
  void cancel() {
    if (channel_) channel_->cancel();
  }

  // For a front that keeps what it has: the choices soon finish as if they had reached max_tokens.
  void cut_short() {
    is_cut_short_ = true;
    cancel();
  }

  [[nodiscard]] const std::vector<Choice>& choices() const { return choices_; }
  [[nodiscard]] bool done() const { return finished_ == choices_.size(); }
  [[nodiscard]] size_t unread_events() const { return channel_->unread_events(); }
  [[nodiscard]] std::optional<double> seconds_to_first_token() const { return seconds_to_first_token_; }

  // A prompt counts once, however many choices it has, and as cached only if none of them had to prefill it.
  [[nodiscard]] Totals totals() const {
    Totals totals;
    for (size_t first = 0; first < choices_.size(); first += choices_per_prompt_) {
      const auto size = static_cast<int>(choices_[first].prompt.size());
      int cached = size;
      for (const Choice& choice : std::span(choices_).subspan(first, choices_per_prompt_)) {
        cached = std::min(cached, choice.usage.cached_tokens);
        totals.generated += static_cast<int>(choice.tokens.size());
        totals.reasoning += choice.reasoning_tokens;
      }
      totals.prompt += size;
      totals.cached += cached;
    }
    return totals;
  }

  // Waits up to `timeout` for an event, and passes on all that are there. Throws RequestError if an answer fails.
  void poll(Listener& listener, std::chrono::milliseconds timeout) {
    constexpr int kMaxEvents = 256;  // so that it returns even if the engine is the quicker
    for (int i = 0; i < kMaxEvents && !done(); ++i) {
      std::optional<Event> event = channel_->next(std::exchange(timeout, {}));
      if (!event) return;
      // After a stop string, the engine may send a few more tokens before it sees the cancellation.
      if (choices_[event->request].finish_reason == FinishReason::None) take(*event, listener);
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  using FinishReason = Choice::FinishReason;

  void take(Event& event, Listener& listener) {
    Choice& choice = choices_[event.request];
    choice.usage = event.usage;
    if (event.kind == Event::Kind::Progress) {
      if (!event.logprobs.empty()) choice.prompt_logprobs = std::move(event.logprobs);
      return listener.on_prefill(choice);
    }
    if (!seconds_to_first_token_)
      seconds_to_first_token_ = std::chrono::duration<double>(Clock::now() - started_).count();
    if (event.kind == Event::Kind::Token) return take_token(choice, event, listener);

    if (event.finish == Finish::Failed || (event.finish == Finish::Cancelled && !is_cut_short_))
      throw engine_failure(event);
    if (!event.logprobs.empty()) choice.end_token_logprobs = std::move(event.logprobs[0]);
    choice.filled_context = event.finish == Finish::ContextFull;
    finish(choice, event.finish == Finish::EndToken, listener);
  }

  void take_token(Choice& choice, Event& event, Listener& listener) {
    OutputParser& parser = parsers_[choice.index];
    choice.tokens.push_back(event.token);
    const std::vector<OutputDelta> deltas = parser.push(event.token);
    for (Logprobs& logprobs : event.logprobs)
      logprob_buffers_[choice.index].push(std::move(logprobs), tokenizer_.piece_or_name(event.token),
                                          parser.stop_string().has_value(), choice.logprobs);
    add(choice, deltas, listener);
    choice.reasoning_tokens = parser.reasoning_tokens();
    if (!parser.has_ended() && !line_watchers_[choice.index].has_ended()) return;
    channel_->cancel(choice.index);
    finish(choice, false, listener);
  }

  void finish(Choice& choice, bool by_end_token, Listener& listener) {
    assert(!done() && choice.finish_reason == FinishReason::None);
    OutputParser& parser = parsers_[choice.index];
    logprob_buffers_[choice.index].flush(choice.logprobs);
    add(choice, parser.flush(by_end_token), listener);
    if (!by_end_token && !parser.has_ended()) {
      choice.finish_reason = FinishReason::Length;
    } else if (choice.calls > 0) {
      choice.finish_reason = FinishReason::ToolCalls;
    } else {
      choice.finish_reason = parser.stop_string() ? FinishReason::StopString : FinishReason::EndToken;
    }
    choice.stop_string = parser.stop_string().value_or("");
    end_part(choice, listener);
    listener.on_finish(choice);
    ++finished_;
  }

  // The check comes first, since a client may run a tool call as soon as it ends.
  void end_part(const Choice& choice, Listener& listener) const {
    check_(choice);
    if (!choice.parts.empty()) listener.on_part_end(choice, choice.parts.back());
  }

  void add(Choice& choice, const std::vector<OutputDelta>& deltas, Listener& listener) {
    for (auto [kind, text] : deltas) {
      if (kind == OutputDelta::Kind::Content) {
        LineWatcher& lines = line_watchers_[choice.index];
        text.resize(lines.take(text, 1000 * choice.usage.decode_seconds).size());
        if (text.empty() && lines.has_ended()) continue;
      }
      const bool is_call = kind == OutputDelta::Kind::ToolCall;
      const bool changes_kind = choice.parts.empty() || choice.parts.back().kind != kind;
      if (is_call || (changes_kind && kind != OutputDelta::Kind::Arguments)) {
        end_part(choice, listener);
        const size_t logprobs = choice.parts.empty() ? 0 : choice.parts.back().logprobs_end;
        choice.parts.push_back({kind, "", is_call ? text : "", random_id(""), logprobs, logprobs});
        if (is_call) ++choice.calls;
        listener.on_part_start(choice, choice.parts.back());
      }
      if (is_call) continue;
      assert(!choice.parts.empty());  // arguments follow a call
      Part& part = choice.parts.back();
      part.text += text;
      part.logprobs_end = choice.logprobs.size();
      listener.on_part_delta(choice, part, text);
    }
  }

  const Tokenizer& tokenizer_;
  const AnswerCheck check_;
  const size_t choices_per_prompt_;
  std::shared_ptr<EventChannel> channel_;
  std::vector<Choice> choices_;
  std::vector<OutputParser> parsers_;           // one for each choice
  std::vector<LogprobBuffer> logprob_buffers_;  // likewise
  std::vector<LineWatcher> line_watchers_;      // likewise
  size_t finished_ = 0;
  bool is_cut_short_ = false;
  const Clock::time_point started_ = Clock::now();
  std::optional<double> seconds_to_first_token_;
};

}  // namespace ix
