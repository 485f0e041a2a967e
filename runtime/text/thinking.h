// Tells a model's thinking from its answer while both stream in.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/strings.h"
#include "runtime/text/text_span.h"

namespace ix {

struct ThinkingTags {
  std::string_view open = "<think>", close = "</think>";
  std::string_view before_open = {}, before_close = "\n", after_close = "\n\n";  // the blanks that the model is used to
  std::string_view label = {};                                                   // a word that follows the opening tag

  static ThinkingTags used_by(std::string_view template_source) {
    const auto has = [&](std::string_view text) { return template_source.find(text) != std::string_view::npos; };
    if (has("<|channel>thought")) return {"<|channel>", "<channel|>", "", "\n", "", "thought"};  // Gemma 4
    if (has("[THINK]")) return {"[THINK]", "[/THINK]", "", "", ""};
    if (has("</arg_key><arg_value>") || has("<|im_middle|>"))
      return {.before_close = "", .after_close = ""};                                             // GLM-4.7 and Kimi
    if (has("<arg_key>")) return {.before_open = "\n", .before_close = "", .after_close = "\n"};  // GLM-4.5
    return {};
  }

  [[nodiscard]] std::string opening() const { return std::string(open).append(label); }

  // Some templates write the opening tag themselves, so that the model has to think.
  [[nodiscard]] bool left_open(std::span<const TextSpan> prompt) const {
    if (prompt.empty() || !prompt.back().trusted) return false;
    return without_trailing_blanks(prompt.back().text).ends_with(opening());
  }
};

struct Reply {
  std::string thinking, answer;
};

// Thinking can only come first: a tag further into the answer is text. The tags and the blanks around them are
// dropped. The result is the same however the text is cut.
class ThinkingSplitter {
 public:
  ThinkingSplitter(ThinkingTags tags, bool opened) : tags_(tags), state_(opened ? State::Thinking : State::Undecided) {}

  [[nodiscard]] bool is_thinking() const { return state_ == State::Thinking; }

  // The thinking began in the prompt, so blanks at its start stand between two words.
  void keep_first_blanks() { after_tag_ = false; }

  // What is certain so far.
  Reply push(std::string_view text) {
    held_ += text;
    Reply certain;
    if (state_ == State::Undecided) decide();
    if (state_ == State::Thinking) certain.thinking = take_thinking();
    if (state_ == State::Answering) certain.answer = take(held_.size());
    return certain;
  }

  Reply flush() {
    blanks_ = 0;
    std::string rest = take(held_.size());
    if (state_ == State::Thinking) return {std::string(without_trailing_blanks(rest)), ""};
    return {"", std::move(rest)};
  }

 private:
  enum class State { Undecided, Thinking, Answering };

  void decide() {
    blanks_ = std::min(held_.find_first_not_of(kBlanks, blanks_), held_.size());
    const std::string_view text = std::string_view(held_).substr(blanks_);
    if (text.starts_with(tags_.open)) {
      pass_tag(blanks_ + tags_.open.size(), State::Thinking);
      label_ = tags_.label;
    } else if (!tags_.open.starts_with(text)) {
      state_ = State::Answering;
    }
  }

  // Holds back what may turn out to be the closing tag, and the blanks before it.
  std::string take_thinking() {
    if (held_.size() < label_.size() && label_.starts_with(held_)) return "";
    if (const std::string_view label = std::exchange(label_, {}); held_.starts_with(label))
      held_.erase(0, label.size());
    const std::string_view text = std::string_view(held_).substr(blanks_);
    size_t end = 0;
    while (!tags_.close.starts_with(text.substr(end, tags_.close.size()))) ++end;
    const bool closed = text.substr(end).starts_with(tags_.close);
    const size_t words = without_trailing_blanks(text.substr(0, end)).size(), size = words > 0 ? blanks_ + words : 0;
    std::string thinking = take(size);
    blanks_ = blanks_ + end - size;
    if (closed) pass_tag(blanks_ + tags_.close.size(), State::Answering);
    return thinking;
  }

  void pass_tag(size_t end, State next) {
    held_.erase(0, end);
    state_ = next, after_tag_ = true, blanks_ = 0;
  }

  std::string take(size_t size) {
    std::string text = held_.substr(0, size);
    held_.erase(0, size);
    if (after_tag_) text.erase(0, text.find_first_not_of(kBlanks));
    after_tag_ &= text.empty();
    return text;
  }

  ThinkingTags tags_;
  State state_;
  bool after_tag_ = state_ == State::Thinking;
  std::string held_;
  size_t blanks_ = 0;       // at the start of `held_`: a model may write them without end, so they are read only once
  std::string_view label_;  // that may still come
};

}  // namespace ix
