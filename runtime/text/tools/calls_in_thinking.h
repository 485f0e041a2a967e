// Finds the calls with which a model ends its answer, having forgotten to close its thinking.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/tools/parser.h"
#include "runtime/text/utf8.h"

namespace ix {

// Models also draft calls while they think. So a call is held back, and is thinking after all if words or the closing
// tag follow it.
class CallsInThinking {
 public:
  CallsInThinking(const ToolSyntax& syntax, ToolSchemas schemas) : syntax_(syntax), schemas_(std::move(schemas)) {}

  // What is certain to be thinking. It reads a character at a time, to stop at the first one that follows a call.
  std::string push(std::string_view valid_utf8) {
    std::string thinking;
    while (!valid_utf8.empty()) {
      const std::string_view character = valid_utf8.substr(0, utf8_length(valid_utf8[0]));
      valid_utf8.remove_prefix(character.size());
      held_ += character;
      if (!parser_) parser_ = std::make_unique<ToolCallParser>(syntax_, schemas_);
      size_t text_size = 0;
      for (const auto& [kind, text] : parser_->push(character)) {
        has_call_ |= kind == AnswerPart::Kind::Call;
        if (kind == AnswerPart::Kind::Text) text_size += text.size();
        if (kind != AnswerPart::Kind::Text || has_call_) continue;
        thinking += text;
        held_.erase(0, std::exchange(text_size, 0));
      }
      if (text_size > 0) thinking += release();
    }
    return thinking;
  }

  // All that is held back, which is thinking.
  std::string release() {
    parser_.reset();
    has_call_ = false;
    return std::exchange(held_, {});
  }

  // At the end of the answer: whether what is held back is calls and nothing else.
  bool ends_in_calls() {
    if (!parser_) return false;
    for (const auto& [kind, text] : parser_->flush(true)) {
      if (kind == AnswerPart::Kind::Text) return false;
      has_call_ |= kind == AnswerPart::Kind::Call;
    }
    return has_call_;
  }

 private:
  const ToolSyntax& syntax_;
  ToolSchemas schemas_;
  std::unique_ptr<ToolCallParser> parser_;
  std::string held_;
  bool has_call_ = false;
};

}  // namespace ix
