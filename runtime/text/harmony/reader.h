// Harmony, the format of gpt-oss. An answer is a series of messages, and each one's header says what it is:
//   <|start|>assistant<|channel|>analysis<|message|>thinking<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>arguments<|call|>
//   <|start|>assistant<|channel|>final<|message|>text<|return|>
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/thinking.h"
#include "runtime/text/tools/syntax.h"

namespace ix::harmony {

inline constexpr std::string_view kStart = "<|start|>", kChannel = "<|channel|>", kConstrain = "<|constrain|>",
                                  kMessage = "<|message|>", kEnd = "<|end|>";
inline constexpr std::string_view kAssistant = "<|start|>assistant";
inline constexpr std::string_view kThinkingHeader = "<|channel|>analysis<|message|>";
inline constexpr std::string_view kTextHeader = "<|channel|>final<|message|>";

// Where a prompt leaves off.
enum class Start { InHeader, InThinking, InText };

// Sorts messages into thinking and answer. A call goes into the answer in the one spelling that its parser reads.
class Reader {
 public:
  // Without `calls`, a message to a tool counts as its channel says.
  Reader(Start start, const ToolSyntax* calls) : calls_(calls) {
    if (start == Start::InThinking) state_ = State::Thinking;
    if (start == Start::InText) state_ = State::Text;
  }

  static bool is_tag(std::string_view token) {
    return token == kStart || token == kChannel || token == kConstrain || token == kMessage || token == kEnd;
  }

  [[nodiscard]] bool is_thinking() const { return state_ == State::Thinking; }

  // Only a token is a tag, so a model can write about this format.
  Reply push_tag(std::string_view tag) {
    const bool in_header = state_ == State::FirstHeader || state_ == State::Header;
    if (tag == kMessage) return in_header ? begin_message(std::exchange(header_, {})) : Reply();
    if (tag == kConstrain && !in_header) return {};
    if (tag == kStart || tag == kEnd) header_.clear();
    header_ += tag;
    return {"", std::string(std::exchange(state_, State::Header) == State::Call ? kEnd : "")};
  }

  Reply push(std::string_view text) {
    if (text.empty()) return {};
    if (state_ == State::Call) return {"", std::string(text)};
    if (state_ == State::Thinking) return {thinking_.continued(text), ""};
    if (state_ == State::Text) return {"", text_.continued(text)};
    // No header has a brace, so the model forgot the tag before its arguments.
    if (const size_t brace = text.find('{'); brace != std::string_view::npos && may_be_header()) {
      header_ += text.substr(0, brace);
      if (may_be_header()) return begin_without_tag(text.substr(brace));
      text.remove_prefix(brace);
    }
    header_ += text;
    if (may_be_header()) return {};
    state_ = State::Text;
    return push(std::exchange(header_, {}));
  }

 private:
  enum class State { FirstHeader, Header, Thinking, Text, Call };

  // The messages of one kind, with a blank line between them.
  struct Paragraphs {
    bool has_text = false, needs_break = false;

    std::string continued(std::string_view text) {
      has_text = true;
      return std::string(std::exchange(needs_break, false) ? "\n\n" : "").append(text);
    }
  };

  // A model that skips the header must not lose its answer.
  [[nodiscard]] bool may_be_header() const {
    constexpr size_t kLongestHeader = 1024;
    const size_t start = std::min(header_.find_first_not_of(kBlanks), header_.size());
    const bool names_recipient = std::string_view("to=").starts_with(header_.substr(start, 3));
    return header_.size() <= kLongestHeader && (state_ == State::Header || names_recipient);
  }

  // Models repeat parts of a header at times, and then mean the last.
  static std::string_view word_after(std::string_view header, std::string_view key) {
    const size_t at = header.rfind(key);
    if (at == std::string_view::npos) return {};
    header.remove_prefix(at + key.size());
    return header.substr(0, header.find_first_of(" \t\r\n<>[]{}\"`\\"));
  }

  Reply begin_without_tag(std::string_view text) {
    const std::string opening = begin_message(std::exchange(header_, {})).answer;
    Reply reply = push(text);
    reply.answer.insert(0, opening);
    return reply;
  }

  Reply begin_message(std::string_view header) {
    constexpr std::string_view kNamespace = "functions.";
    constexpr size_t kLongestName = 256;
    std::string_view name = word_after(header, "to=");
    const bool is_call = calls_ != nullptr && name != "assistant" && name != "all";
    if (name.starts_with(kNamespace)) name.remove_prefix(kNamespace.size());
    // If the model forgets the channel's tag, the channel runs into the name.
    const bool has_channel = is_among_names(word_after(header, kChannel), "analysis commentary final");
    for (const std::string_view channel : {"analysis", "commentary"})
      if (!has_channel && name.ends_with(channel) && name != channel && !name.ends_with("_" + std::string(channel)))
        name.remove_suffix(channel.size());
    if (is_call && !name.empty()) {
      state_ = State::Call;
      const auto as_it_is = [](std::string_view text, bool /*is_marker*/) { return text; };
      return {"", calls_->spell(calls_->call, {name.substr(0, kLongestName)}, as_it_is)};
    }
    state_ = word_after(header, kChannel) == "analysis" ? State::Thinking : State::Text;
    Paragraphs& paragraphs = is_thinking() ? thinking_ : text_;
    paragraphs.needs_break = paragraphs.has_text;
    return {};
  }

  const ToolSyntax* calls_;
  State state_ = State::FirstHeader;
  std::string header_;
  Paragraphs thinking_, text_;
};

}  // namespace ix::harmony
