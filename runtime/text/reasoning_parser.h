// The reasoning parser: separates a model's reasoning (<think>...</think>) from its content while both stream in.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/strings.h"
#include "runtime/text/notation.h"
#include "runtime/text/text_run.h"

namespace ix {

struct ReasoningTags {
  std::string_view open = "<think>";
  std::string_view close = "</think>";
  // The whitespace that the model was trained with around the tags.
  std::string_view before_open = {};
  std::string_view before_close = "\n";
  std::string_view after_close = "\n\n";
  std::string_view label = {};  // a word that follows the opening tag

  static ReasoningTags used_by(std::string_view template_source) {
    const auto has = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
    if (has("<|channel>thought")) return {"<|channel>", "<channel|>", "", "\n", "", "thought"};  // Gemma 4
    if (has("[THINK]")) return {"[THINK]", "[/THINK]", "", "", ""};
    // GLM-4.7, Kimi, and DeepSeek from V3.2 on.
    const bool has_no_blanks = has("</arg_key><arg_value>") || has("<|im_middle|>") || has(kDsmlToken);
    if (has_no_blanks) return {.before_close = "", .after_close = ""};
    if (has("<arg_key>")) return {.before_open = "\n", .before_close = "", .after_close = "\n"};  // GLM-4.5
    if (has("<|observation|>")) return {.before_open = "\n", .after_close = "\n"};                // GLM-4 and GLM-Z1
    if (has("truncate_history_thinking")) return {.after_close = "\n"};                           // Nemotron 3
    return {};
  }

  [[nodiscard]] std::string opening() const { return std::string(open).append(label); }

  // Whether the prompt ends in the opening tag. Some templates write it themselves, to force reasoning.
  [[nodiscard]] bool left_open(std::span<const TextRun> prompt) const {
    if (prompt.empty() || !prompt.back().trusted) return false;
    return without_trailing_blanks(prompt.back().text).ends_with(opening());
  }
};

struct ParsedText {
  std::string reasoning;
  std::string content;
};

// Reasoning can only come first: a tag further into the output is content. The tags and the whitespace around them are
// dropped. The result does not depend on how the text is split into pushes.
class ReasoningParser {
 public:
  ReasoningParser(ReasoningTags tags, bool opened)
      : tags_(tags), state_(opened ? State::Reasoning : State::Undecided) {}

  [[nodiscard]] bool in_reasoning() const { return state_ == State::Reasoning; }

  // For reasoning that began in the prompt, where leading whitespace separates two words.
  void keep_leading_whitespace() { after_tag_ = false; }

  // Returns the text that no later push can change.
  ParsedText push(std::string_view text) {
    buffer_ += text;
    ParsedText parsed;
    if (state_ == State::Undecided) detect_opening_tag();
    if (state_ == State::Reasoning) parsed.reasoning = take_reasoning();
    if (state_ == State::Content) parsed.content = take(buffer_.size());
    return parsed;
  }

  ParsedText flush() {
    leading_whitespace_ = 0;
    std::string rest = take(buffer_.size());
    if (state_ == State::Reasoning) return {std::string(without_trailing_blanks(rest)), ""};
    return {"", std::move(rest)};
  }

 private:
  enum class State { Undecided, Reasoning, Content };

  void detect_opening_tag() {
    leading_whitespace_ = std::min(buffer_.find_first_not_of(kBlanks, leading_whitespace_), buffer_.size());
    const std::string_view text = std::string_view(buffer_).substr(leading_whitespace_);
    if (text.starts_with(tags_.open)) {
      consume_tag(leading_whitespace_ + tags_.open.size(), State::Reasoning);
      pending_label_ = tags_.label;
    } else if (!tags_.open.starts_with(text)) {
      state_ = State::Content;
    }
  }

  // Holds back what may turn out to be the closing tag, and the whitespace before it.
  std::string take_reasoning() {
    if (buffer_.size() < pending_label_.size() && pending_label_.starts_with(buffer_)) return "";
    if (buffer_.starts_with(pending_label_)) buffer_.erase(0, pending_label_.size());
    pending_label_ = {};
    const std::string_view text = std::string_view(buffer_).substr(leading_whitespace_);
    size_t end = 0;
    while (!tags_.close.starts_with(text.substr(end, tags_.close.size()))) ++end;
    const bool closed = text.substr(end).starts_with(tags_.close);
    const size_t trimmed_size = without_trailing_blanks(text.substr(0, end)).size();
    const size_t size = trimmed_size > 0 ? leading_whitespace_ + trimmed_size : 0;
    std::string reasoning = take(size);
    leading_whitespace_ = leading_whitespace_ + end - size;
    if (closed) consume_tag(leading_whitespace_ + tags_.close.size(), State::Content);
    return reasoning;
  }

  void consume_tag(size_t end, State next) {
    buffer_.erase(0, end);
    state_ = next;
    after_tag_ = true;
    leading_whitespace_ = 0;
  }

  std::string take(size_t size) {
    std::string text = buffer_.substr(0, size);
    buffer_.erase(0, size);
    if (after_tag_) text.erase(0, text.find_first_not_of(kBlanks));
    after_tag_ &= text.empty();
    return text;
  }

  ReasoningTags tags_;
  State state_;
  bool after_tag_ = state_ == State::Reasoning;  // only whitespace has followed the last tag
  std::string buffer_;
  // The bytes of whitespace that start `buffer_`. They are scanned only once, since a model may write any number.
  size_t leading_whitespace_ = 0;
  std::string_view pending_label_;
};

}  // namespace ix
