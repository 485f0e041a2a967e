// The parser for the messages of Harmony and of its variant: see variant.h.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/harmony/variant.h"
#include "runtime/text/reasoning_parser.h"
#include "runtime/text/tools/tool_call_syntax.h"

namespace ix::harmony {

// Where a prompt leaves off.
enum class Start { InHeader, InReasoning, InContent };

// Sorts messages into reasoning and content. A tool call goes into the content, in the one form that ToolCallParser
// reads.
class Parser {
 public:
  // Without a `syntax`, a message to a tool is reasoning or content, as its channel says.
  Parser(const Variant& variant, Start start, const ToolCallSyntax* syntax) : variant_(variant), syntax_(syntax) {
    if (start == Start::InReasoning) state_ = State::Reasoning;
    if (start == Start::InContent) state_ = State::Content;
  }

  [[nodiscard]] bool in_reasoning() const { return state_ == State::Reasoning; }

  // For special tokens only. The same text in ordinary tokens goes to push(), so a model can write about Harmony.
  ParsedText push_tag(std::string_view tag) {
    const bool in_header = state_ == State::FirstHeader || state_ == State::Header;
    if (tag == kMessage) return in_header ? begin_message(std::exchange(header_, {})) : ParsedText();
    if (tag == kConstrain && !in_header) return {};
    if (tag == kStart || tag == variant_.end) header_.clear();
    header_ += tag;
    const bool ends_tool_call = state_ == State::ToolCall;
    state_ = State::Header;
    return {"", std::string(ends_tool_call ? variant_.end : "")};
  }

  ParsedText push(std::string_view text) {
    if (text.empty()) return {};
    if (state_ == State::ToolCall) return {"", std::string(text)};
    if (state_ == State::Reasoning) return {reasoning_.append(text), ""};
    if (state_ == State::Content) return {"", content_.append(text)};
    // The model may leave out <|message|> before a call's body.
    if (const size_t body = text.find(variant_.call_start); body != std::string_view::npos && may_be_header()) {
      header_ += text.substr(0, body);
      if (may_be_header()) return begin_without_tag(text.substr(body));
      text.remove_prefix(body);
    }
    header_ += text;
    if (may_be_header()) return {};
    state_ = State::Content;
    return push(std::exchange(header_, {}));
  }

 private:
  enum class State { FirstHeader, Header, Reasoning, Content, ToolCall };

  // Joins the messages of one kind with blank lines.
  struct Paragraphs {
    bool has_text = false;
    bool needs_break = false;

    std::string append(std::string_view text) {
      has_text = true;
      std::string joined = needs_break ? "\n\n" : "";
      needs_break = false;
      return joined.append(text);
    }
  };

  // False once the buffered text shows that the model skipped the header, so that its content is not lost.
  [[nodiscard]] bool may_be_header() const {
    constexpr size_t kMaxHeaderBytes = 1024;
    const size_t start = std::min(header_.find_first_not_of(kBlanks), header_.size());
    const bool names_recipient = std::string_view("to=").starts_with(header_.substr(start, 3));
    return header_.size() <= kMaxHeaderBytes && (state_ == State::Header || names_recipient);
  }

  // The word after the last `key`: models sometimes repeat parts of a header.
  static std::string_view word_after(std::string_view header, std::string_view key) {
    const size_t at = header.rfind(key);
    if (at == std::string_view::npos) return {};
    header.remove_prefix(at + key.size());
    return header.substr(0, header.find_first_of(" \t\r\n<>[]{}\"`\\"));
  }

  ParsedText begin_without_tag(std::string_view text) {
    const std::string opening = begin_message(std::exchange(header_, {})).content;
    ParsedText parsed = push(text);
    parsed.content.insert(0, opening);
    return parsed;
  }

  ParsedText begin_message(std::string_view header) {
    constexpr size_t kMaxNameBytes = 256;
    const std::string_view name = tool_in(header).substr(0, kMaxNameBytes);
    if (syntax_ != nullptr && !name.empty()) {
      state_ = State::ToolCall;
      const std::string_view form = syntax_->call.substr(0, syntax_->call.find(kMessage) + kMessage.size());
      const auto verbatim = [](std::string_view text, bool /*is_marker*/) { return text; };
      return {"", syntax_->render(form, {name}, verbatim)};
    }
    const bool is_reasoning =
        variant_.has_channels ? word_after(header, kChannel) == "analysis" : word_after(header, "to=") == "self";
    state_ = is_reasoning ? State::Reasoning : State::Content;
    Paragraphs& paragraphs = is_reasoning ? reasoning_ : content_;
    paragraphs.needs_break = paragraphs.has_text;
    return {};
  }

  // The name of the tool that a message goes to; empty if there is none.
  [[nodiscard]] std::string_view tool_in(std::string_view header) const {
    constexpr std::string_view kNamespace = "functions.";
    std::string_view name = word_after(header, "to=");
    if (!variant_.has_channels) return is_among(name, "self user commentary") ? "" : name;
    if (is_among(name, "assistant all")) return {};
    if (name.starts_with(kNamespace)) name.remove_prefix(kNamespace.size());
    // If the model forgets the channel's tag, the channel runs into the name.
    const bool has_channel = is_among(word_after(header, kChannel), "analysis commentary final");
    for (const std::string_view channel : {"analysis", "commentary"})
      if (!has_channel && name.ends_with(channel) && name != channel && !name.ends_with("_" + std::string(channel)))
        name.remove_suffix(channel.size());
    return name;
  }

  const Variant& variant_;
  const ToolCallSyntax* syntax_;
  State state_ = State::FirstHeader;
  std::string header_;
  Paragraphs reasoning_;
  Paragraphs content_;
};

}  // namespace ix::harmony
