// Finds the tool calls with which a model ends its output after forgetting to close its reasoning.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/tools/tool_call_parser.h"
#include "runtime/text/utf8.h"

namespace ix {

// Models also sketch tool calls while they reason. So a call is held back, and counts as reasoning after all if text
// or the closing tag follows it.
class ToolCallsInReasoning {
 public:
  ToolCallsInReasoning(const ToolCallSyntax& syntax, ToolSchemas schemas)
      : syntax_(syntax), schemas_(std::move(schemas)) {}

  // Returns what is certain to be reasoning. Parses a character at a time, to stop at the first one after a call.
  std::string push(std::string_view valid_utf8) {
    std::string reasoning;
    while (!valid_utf8.empty()) {
      const std::string_view character = valid_utf8.substr(0, utf8_length(valid_utf8[0]));
      valid_utf8.remove_prefix(character.size());
      buffer_ += character;
      if (!parser_) parser_ = std::make_unique<ToolCallParser>(syntax_, schemas_);
      size_t content_size = 0;
      for (const auto& [kind, text] : parser_->push(character)) {
        has_call_ |= kind == OutputDelta::Kind::ToolCall;
        if (kind != OutputDelta::Kind::Content) continue;
        if (has_call_) {
          content_size += text.size();
        } else {
          reasoning += text;
          buffer_.erase(0, text.size());
        }
      }
      if (content_size > 0) reasoning += release();  // text followed a call
    }
    return reasoning;
  }

  // Gives up and returns all the text that is held back.
  std::string release() {
    parser_.reset();
    has_call_ = false;
    return std::exchange(buffer_, {});
  }

  // At the end of the output: whether the text that is held back is tool calls and nothing else.
  bool ends_in_calls() {
    if (!parser_) return false;
    for (const auto& [kind, text] : parser_->flush(true)) {
      if (kind == OutputDelta::Kind::Content) return false;
      has_call_ |= kind == OutputDelta::Kind::ToolCall;
    }
    return has_call_;
  }

 private:
  const ToolCallSyntax& syntax_;
  ToolSchemas schemas_;
  std::unique_ptr<ToolCallParser> parser_;
  std::string buffer_;
  bool has_call_ = false;
};

}  // namespace ix
