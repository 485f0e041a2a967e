// The streaming output parser: turns generated tokens into deltas of reasoning, content and tool calls.
//
// Text flows through the reasoning parser (or Harmony's), then the tool call parser, then the stop strings.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/harmony/parser.h"
#include "runtime/text/reasoning_parser.h"
#include "runtime/text/stop_strings.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/tools/tool_call_parser.h"
#include "runtime/text/tools/tool_calls_in_reasoning.h"
#include "runtime/text/utf8.h"

namespace ix {

// What the output may hold besides content, and where the prompt leaves off. The default is a raw completion.
struct OutputFormat {
  std::optional<ReasoningTags> tags = {};
  const ToolCallSyntax* syntax = nullptr;  // null if tool calls are not parsed
  bool starts_in_reasoning = false;
  bool continues = false;           // the prompt ends inside an assistant message
  bool strips_first_space = false;  // the prompt ends in a word or tag, so a leading space is only a separator
  bool inlines_reasoning = false;   // reasoning stays in the content, with its tags
  std::string_view lead = {};       // whitespace that the model writes first, which is dropped
  const harmony::Variant* harmony = nullptr;  // if set, `tags` are used only to inline reasoning
  harmony::Start harmony_start = harmony::Start::InHeader;

  // The token's text for the parsers. A control token has no piece, but they must see one that is a tag.
  [[nodiscard]] std::string_view text_of(const Tokenizer& tokenizer, Token token) const {
    const std::string_view piece = tokenizer.piece(token);
    const std::string_view text = tokenizer.text(token);
    if (!piece.empty()) return piece;
    return is_tag(text) ? text : "";
  }

  [[nodiscard]] bool is_tag(std::string_view text) const {
    return (tags && (text == tags->open || text == tags->close)) ||
           (syntax != nullptr && std::ranges::count(syntax->markers, text) > 0);
  }

  // The index of the token at which the prompt opens reasoning, or -1. Templates drop the reasoning of earlier turns,
  // so the next turn's prompt diverges from this one there, and the prefix cache wants a checkpoint.
  [[nodiscard]] int reasoning_start(const Tokenizer& tokenizer, std::span<const Token> prompt) const {
    constexpr int kMaxOpeningTokens = 8;
    const auto size = static_cast<int>(prompt.size());
    for (int at = size - 1; tags && at >= std::max(0, size - kMaxOpeningTokens); --at)
      if (const std::string_view text = tokenizer.text(prompt[at]); text.size() > 2 && tags->open.starts_with(text))
        return at;
    return -1;
  }

  // The control token, if the syntax has one, that both ends reasoning and starts tool calls.
  [[nodiscard]] std::optional<Token> reasoning_ending_token(const Tokenizer& tokenizer) const {
    if (syntax == nullptr || !syntax->ends_reasoning) return std::nullopt;
    return tokenizer.find(syntax->openers[0]);
  }
};

class OutputParser {
 public:
  // Stop strings match in content and in special tokens. Without `parallel_calls`, a second tool call ends the output.
  OutputParser(const Tokenizer& tokenizer, const OutputFormat& format, const Json& tools = nullptr,
               bool parallel_calls = true, std::vector<std::string> stops = {})
      : tokenizer_(tokenizer), format_(format), stops_(std::move(stops)), parallel_calls_(parallel_calls) {
    if (format.harmony != nullptr) harmony_.emplace(*format.harmony, format.harmony_start, format.syntax);
    if (format.tags && !harmony_) reasoning_parser_.emplace(*format.tags, format.starts_in_reasoning);
    if (reasoning_parser_ && format.continues) reasoning_parser_->keep_leading_whitespace();
    if (format.syntax == nullptr) return;
    const ToolSchemas schemas = schemas_of(tools);
    tool_call_parser_ = std::make_unique<ToolCallParser>(*format.syntax, schemas);
    if (reasoning_parser_) calls_in_reasoning_.emplace(*format.syntax, schemas);
  }

  [[nodiscard]] const std::optional<std::string>& stop_string() const { return stops_.found(); }
  [[nodiscard]] bool has_ended() const { return stops_.found() || (tool_calls_ > 1 && !parallel_calls_); }
  [[nodiscard]] int reasoning_tokens() const { return reasoning_tokens_; }

  std::vector<OutputDelta> push(Token token) {
    std::string_view text = format_.text_of(tokenizer_, token);
    const bool is_harmony_tag = harmony_ && format_.harmony->is_tag(tokenizer_.text(token));
    if (!is_harmony_tag) check_stop_strings(tokenizer_.text(token), text);
    if (stops_.found()) return std::exchange(ready_, {});
    if (format_.strips_first_space && text.starts_with(' ')) text.remove_prefix(1);
    if (text.starts_with(format_.lead)) text.remove_prefix(format_.lead.size());
    format_.strips_first_space = false;  // both apply only to the first token
    format_.lead = {};
    const bool was_reasoning = in_reasoning();
    if (was_reasoning && token == format_.reasoning_ending_token(tokenizer_)) read(utf8_.push(format_.tags->close));
    if (is_harmony_tag) {
      read(utf8_.flush());
      read(harmony_->push_tag(tokenizer_.text(token)));
    } else {
      read(utf8_.push(text));
    }
    if (was_reasoning || in_reasoning()) ++reasoning_tokens_;
    return std::exchange(ready_, {});
  }

  // Unless the model stopped `by_eos`, it may have had more to write, so only complete tool calls count.
  std::vector<OutputDelta> flush(bool by_eos = false) {
    read_to_end(by_eos);
    return std::exchange(ready_, {});
  }

 private:
  void read_to_end(bool by_eos) {
    if (is_flushed_) return;
    is_flushed_ = true;
    read(utf8_.flush());
    if (reasoning_parser_) read(reasoning_parser_->flush());
    if (calls_in_reasoning_ && in_reasoning()) {
      const bool are_calls = by_eos && calls_in_reasoning_->ends_in_calls();
      const std::string held = calls_in_reasoning_->release();
      route(are_calls ? ParsedText{"", held} : ParsedText{held, ""});
    }
    if (tool_call_parser_) read(tool_call_parser_->flush(by_eos));
    emit(OutputDelta::Kind::Content, stops_.flush());
  }

  // Special tokens never reach the content, so they are matched here, by `name`. `text` is empty for a control token.
  void check_stop_strings(std::string_view name, std::string_view text) {
    std::optional<std::string> stop;
    if (text.empty()) {
      stop = stops_.for_token(name);
    } else if (stops_.has(name) && format_.is_tag(name) && (!in_reasoning() || name == format_.tags->close)) {
      stop = name;
      // The tag may complete the tool call.
      if (tool_call_parser_ && tool_call_parser_->in_call()) read(std::string(text));
    }
    if (stop) {
      read_to_end(false);
      stops_.stop_at(*stop);
    } else if (text.empty() && !in_reasoning() && stops_.contains_token(name)) {
      if (reasoning_parser_) read(reasoning_parser_->flush());
      if (tool_call_parser_) read(tool_call_parser_->flush_whitespace());
      emit(OutputDelta::Kind::Content, stops_.push(name, false));
    }
  }

  [[nodiscard]] bool in_reasoning() const {
    return harmony_ ? harmony_->in_reasoning() : reasoning_parser_ && reasoning_parser_->in_reasoning();
  }

  void read(const std::string& text) {
    if (harmony_) return read(harmony_->push(text));
    read(reasoning_parser_ ? reasoning_parser_->push(text) : ParsedText{"", text});
  }

  void read(ParsedText parsed) {
    if (calls_in_reasoning_) {
      parsed.reasoning = calls_in_reasoning_->push(parsed.reasoning);
      if (!in_reasoning()) parsed.reasoning += calls_in_reasoning_->release();
    }
    route(parsed);
  }

  void route(const ParsedText& parsed) {
    if (format_.inlines_reasoning) {
      inline_reasoning(parsed);
    } else {
      emit(OutputDelta::Kind::Reasoning, parsed.reasoning);
    }
    if (tool_call_parser_) return read(tool_call_parser_->push(parsed.content));
    if (!has_ended()) emit(OutputDelta::Kind::Content, stops_.push(parsed.content));
  }

  void read(const std::vector<OutputDelta>& deltas) {
    for (const auto& [kind, text] : deltas) {
      if (has_ended()) return;
      if (kind == OutputDelta::Kind::Content) {
        emit(kind, stops_.push(text));
      } else if (kind == OutputDelta::Kind::Arguments) {
        emit(kind, text);
      } else {
        emit(OutputDelta::Kind::Content, stops_.flush());
        ++tool_calls_;
        if (tool_calls_ == 1 || parallel_calls_) ready_.push_back({kind, text});
      }
    }
  }

  void inline_reasoning(const ParsedText& parsed) {
    if (!parsed.reasoning.empty() && !inlined_tag_is_open_) {
      emit(OutputDelta::Kind::Content, fmt::format("{}\n", format_.tags->open));
      inlined_tag_is_open_ = true;
    }
    emit(OutputDelta::Kind::Content, parsed.reasoning);
    if (!parsed.content.empty() && inlined_tag_is_open_) {
      emit(OutputDelta::Kind::Content, fmt::format("\n{}\n\n", format_.tags->close));
      inlined_tag_is_open_ = false;
    }
  }

  void emit(OutputDelta::Kind kind, std::string text) {
    if (!text.empty()) ready_.push_back({kind, std::move(text)});
  }

  const Tokenizer& tokenizer_;
  OutputFormat format_;
  Utf8Stream utf8_;
  std::optional<ReasoningParser> reasoning_parser_;
  std::optional<harmony::Parser> harmony_;
  std::unique_ptr<ToolCallParser> tool_call_parser_;
  std::optional<ToolCallsInReasoning> calls_in_reasoning_;
  StopStrings stops_;
  bool parallel_calls_;
  bool inlined_tag_is_open_ = format_.continues && format_.starts_in_reasoning;
  bool is_flushed_ = false;
  int tool_calls_ = 0;
  int reasoning_tokens_ = 0;
  std::vector<OutputDelta> ready_;
};

}  // namespace ix
