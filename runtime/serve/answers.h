// The one event stream that every dialect translates from: the answers to a task, as they grow.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "runtime/engine/request.h"
#include "runtime/serve/api_error.h"
#include "runtime/serve/shown_scores.h"
#include "runtime/text/answer_reader.h"

namespace ix {

inline std::string random_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

// A stretch of thinking or text, or one call, whose text is its arguments.
struct Part {
  Fragment::Kind kind;
  std::string text = {}, name = {}, id = {};
  size_t first_score = 0, end_score = 0;  // of the choice's: those that came while this grew

  [[nodiscard]] bool is_call() const { return kind == Fragment::Kind::Call; }
};

struct Choice {
  enum class Ending { None, Natural, StopString, Calls, Length };

  int index = 0;
  std::vector<Token> prompt = {}, tokens = {};
  std::vector<Part> parts = {};
  std::vector<Score> prompt_scores = {}, scores = {};
  std::optional<Score> end_score = {};
  Ending ending = Ending::None;
  std::string stop_string = {};
  Usage usage = {};
  int calls = 0, thinking_tokens = 0;

  [[nodiscard]] std::string joined(Fragment::Kind kind) const {
    std::string text;
    for (const Part& part : parts)
      if (part.kind == kind) text += part.text;
    return text;
  }
};

// A part is always the choice's last.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void progressed(const Choice& /*choice*/) {}  // in its prompt
  virtual void opened(const Choice& /*choice*/, const Part& /*part*/) {}
  virtual void grew(const Choice& /*choice*/, const Part& /*part*/, const std::string& /*text*/) {}
  virtual void closed(const Choice& /*choice*/, const Part& /*part*/) {}
  virtual void ended(const Choice& /*choice*/) {}
};

struct Totals {
  int prompt = 0, cached = 0, generated = 0, thinking = 0;
};

// Of a request that the engine could not finish.
inline ApiError engine_failure(const Event& done) {
  if (done.finish == Finish::Cancelled) return {500, "the engine has stopped"};
  return {done.fault == Fault::Request ? 400 : done.fault == Fault::Memory ? 503 : 500, done.error};
}

class Answers {
 public:
  // Throws if a choice's last part, or the whole choice once it has ended, must not be passed as good.
  using Check = std::function<void(const Choice&)>;

  // `per_prompt` neighbouring choices have the same prompt.
  Answers(const Tokenizer& tokenizer, std::vector<Choice> choices, std::vector<AnswerReader> readers, int per_prompt,
          const std::vector<std::string>& stops, Check check)
      : tokenizer_(tokenizer),
        choices_(std::move(choices)),
        readers_(std::move(readers)),
        scores_(choices_.size(), ShownScores(stops)),
        check_(std::move(check)),
        per_prompt_(per_prompt),
        open_(choices_.size()) {}
  Answers(const Answers&) = delete;
  ~Answers() { cancel(); }

  // The last step of making one, so that no failure leaves the engine at work for nobody.
  void follow(std::shared_ptr<Generation> generation) { generation_ = std::move(generation); }

  void cancel() {
    if (generation_) generation_->cancel();
  }
  [[nodiscard]] size_t unread_events() const { return generation_->unread_events(); }
  [[nodiscard]] std::optional<double> seconds_to_first_token() const { return first_token_; }

  [[nodiscard]] const std::vector<Choice>& choices() const { return choices_; }
  [[nodiscard]] bool done() const { return open_ == 0; }

  // A prompt counts once, however many choices it has, and as cached only if none of them had to read it.
  [[nodiscard]] Totals totals() const {
    Totals totals;
    for (size_t first = 0; first < choices_.size(); first += per_prompt_) {
      const auto size = static_cast<int>(choices_[first].prompt.size());
      int cached = size;
      for (const Choice& choice : std::span(choices_).subspan(first, per_prompt_)) {
        cached = std::min(cached, choice.usage.cached_tokens);
        totals.generated += static_cast<int>(choice.tokens.size()), totals.thinking += choice.thinking_tokens;
      }
      totals.prompt += size, totals.cached += cached;
    }
    return totals;
  }

  // Passes on what has happened, after waiting for it if need be. It returns even if the engine is the quicker.
  void pump(Listener& listener, std::chrono::milliseconds timeout) {
    std::optional<Event> event;
    for (int left = 256; left > 0 && !done() && (event = generation_->next(timeout)); --left, timeout = {})
      if (choices_[event->request].ending == Choice::Ending::None) take(*event, listener);
  }

 private:
  void take(Event& event, Listener& listener) {
    Choice& choice = choices_[event.request];
    AnswerReader& reader = readers_[event.request];
    choice.usage = event.usage;
    if (event.kind == Event::Kind::Progress) {
      if (!event.scores.empty()) choice.prompt_scores = std::move(event.scores);
      return listener.progressed(choice);
    }
    if (!first_token_)
      first_token_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
    if (event.kind == Event::Kind::Token) {
      choice.tokens.push_back(event.token);
      const std::vector<Fragment> fragments = reader.push(event.token);
      for (Score& score : event.scores)
        scores_[event.request].push(std::move(score), tokenizer_.piece_or_name(event.token),
                                    reader.stop_string().has_value(), choice.scores);
      add(choice, fragments, listener);
      choice.thinking_tokens = reader.thinking_tokens();
      if (!reader.has_ended()) return;
      generation_->cancel(event.request);
    } else if (event.finish == Finish::Failed || event.finish == Finish::Cancelled) {
      throw engine_failure(event);
    } else if (!event.scores.empty()) {
      choice.end_score = std::move(event.scores[0]);
    }

    scores_[event.request].flush(choice.scores);
    const bool by_end_token = event.kind != Event::Kind::Token && event.finish == Finish::EndToken;
    add(choice, reader.flush(by_end_token), listener);
    using enum Choice::Ending;
    const bool cut = !reader.has_ended() && event.finish != Finish::EndToken;
    choice.ending = cut ? Length : choice.calls > 0 ? Calls : reader.stop_string() ? StopString : Natural;
    choice.stop_string = reader.stop_string().value_or("");
    check_(choice);
    if (!choice.parts.empty()) listener.closed(choice, choice.parts.back());
    listener.ended(choice);
    --open_;
  }

  void add(Choice& choice, const std::vector<Fragment>& fragments, Listener& listener) const {
    for (const auto& [kind, text] : fragments) {
      const bool is_call = kind == Fragment::Kind::Call;
      if (is_call ||
          (kind != Fragment::Kind::Arguments && (choice.parts.empty() || choice.parts.back().kind != kind))) {
        check_(choice);  // a client may run a call as soon as it closes
        if (!choice.parts.empty()) listener.closed(choice, choice.parts.back());
        const size_t scored = choice.parts.empty() ? 0 : choice.parts.back().end_score;
        choice.parts.push_back({kind, "", is_call ? text : "", random_id(""), scored, scored});
        choice.calls += is_call ? 1 : 0;
        listener.opened(choice, choice.parts.back());
      }
      if (is_call) continue;
      choice.parts.back().text += text, choice.parts.back().end_score = choice.scores.size();
      listener.grew(choice, choice.parts.back(), text);
    }
  }

  const Tokenizer& tokenizer_;
  std::shared_ptr<Generation> generation_;
  std::vector<Choice> choices_;
  std::vector<AnswerReader> readers_;
  std::vector<ShownScores> scores_;
  Check check_;
  size_t per_prompt_, open_;
  std::chrono::steady_clock::time_point started_ = std::chrono::steady_clock::now();
  std::optional<double> first_token_;
};

}  // namespace ix
