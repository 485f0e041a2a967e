// A chat's messages, and the prompt that continues them: within the context, and sharing its start with the last one.
#pragma once

#include <algorithm>
#include <ctime>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "runtime/text/chat_template.h"
#include "runtime/text/token_reuse.h"
#include "runtime/text/utf8.h"

namespace ix {

struct Message {
  enum class Role { User, Assistant };
  Role role;
  std::string content, thinking = {};

  bool operator==(const Message&) const = default;
};

struct Transcript {
  std::string system;  // empty: none
  std::vector<Message> messages;

  // As templates and saved chats have them, from message `first` on.
  [[nodiscard]] Json to_json(size_t first = 0) const {
    Json list = Json::array();
    if (!system.empty()) list.push_back({{"role", "system"}, {"content", replace_invalid_bytes(system)}});
    for (const auto& [role, content, thinking] : std::span(messages).subspan(first)) {
      const char* name = role == Message::Role::User ? "user" : "assistant";
      list.push_back({{"role", name}, {"content", replace_invalid_bytes(content)}});
      if (!thinking.empty()) list.back()["reasoning_content"] = thinking;
    }
    return list;
  }
};

struct Prompt {
  std::vector<Token> tokens;
  AnswerFormat answer = {};
};

// A question that is ready to be answered. Until it is accepted, the conversation is as before.
struct Turn {
  Transcript transcript;     // ends with the question
  size_t first_shown = 0;    // the model sees the messages from this one on
  size_t dropped_turns = 0;  // to make room for this one
  Prompt prompt = {};
};

class Conversation {
 public:
  // `max_tokens` is an answer's limit, or -1.
  Conversation(const Tokenizer& tokenizer, const ChatTemplate& format, int context, int max_tokens)
      : tokenizer_(tokenizer),
        format_(format),
        context_(context),
        answer_room_(std::min(context / 4, max_tokens < 0 ? kAmpleAnswer : max_tokens)) {}

  [[nodiscard]] const Transcript& transcript() const { return transcript_; }

  void restart(Transcript transcript) {
    transcript_ = std::move(transcript);
    first_shown_ = 0;
    known_.clear();
  }

  [[nodiscard]] Turn ask(std::string question) const {
    Transcript next = transcript_;
    next.messages.push_back({Message::Role::User, std::move(question)});
    return fit({std::move(next), first_shown_});
  }

  [[nodiscard]] Turn ask_again() const {
    Transcript next = transcript_;
    while (!next.messages.empty() && next.messages.back().role != Message::Role::User) next.messages.pop_back();
    if (next.messages.empty()) fail("there is no question to answer again; type one");
    return fit({std::move(next), first_shown_});
  }

  void accept(Turn turn, Reply reply, std::span<const Token> generated) {
    transcript_ = std::move(turn.transcript);
    transcript_.messages.push_back({Message::Role::Assistant, std::move(reply.answer), std::move(reply.thinking)});
    first_shown_ = turn.first_shown;
    known_ = std::move(turn.prompt.tokens);
    known_.insert(known_.end(), generated.begin(), generated.end());
  }

 private:
  static constexpr int kAmpleAnswer = 4096;

  [[nodiscard]] Prompt render(const Transcript& transcript, size_t first) const {
    const std::vector<TextSpan> spans = format_.render({.messages = transcript.to_json(first), .now = started_});
    if (spans.empty()) fail("{} gives an empty prompt; choose another with --chat-template", format_.name());
    return {tokenizer_.encode(spans, true), format_.answer_format(spans)};
  }

  // Dropping a turn makes the model read all later ones again, so half of the room is freed at once.
  [[nodiscard]] Turn fit(Turn turn) const {
    const std::vector<Message>& messages = turn.transcript.messages;
    const size_t limit = context_ - std::max<size_t>(answer_room_, 1);
    turn.prompt = render(turn.transcript, turn.first_shown);
    turn.prompt.tokens = keep_known_spelling(tokenizer_, known_, turn.prompt.tokens);
    if (turn.prompt.tokens.size() <= limit) return turn;

    std::vector<size_t> starts{turn.first_shown};  // of the turns; the last is the question
    for (size_t at = turn.first_shown + 1; at < messages.size(); ++at)
      if (messages[at].role == Message::Role::User) starts.push_back(at);
    const auto size_from = [&](size_t first) { return render(turn.transcript, first).tokens.size(); };
    const size_t least = starts.size() == 1 ? turn.prompt.tokens.size() : size_from(starts.back());
    if (least >= context_)
      fail("the prompt is too long: {} tokens leave no room in a context of {}; shorten it or raise -c", least,
           context_);
    if (starts.size() == 1) return turn;

    const auto kept = std::partition_point(starts.begin() + 1, starts.end() - 1,
                                           [&](size_t first) { return size_from(first) > (least + limit) / 2; });
    turn.first_shown = *kept;
    turn.dropped_turns = kept - starts.begin();
    turn.prompt = render(turn.transcript, turn.first_shown);
    return turn;
  }

  const Tokenizer& tokenizer_;
  const ChatTemplate& format_;
  size_t context_, answer_room_;
  std::time_t started_ = std::time(nullptr);  // a date that changed at midnight would change the prompt's start
  Transcript transcript_;
  size_t first_shown_ = 0;
  std::vector<Token> known_;  // the last prompt and its answer, as the engine has them
};

}  // namespace ix
