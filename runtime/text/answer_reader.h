// From generated tokens to thinking, text and tool calls, as they stream in.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/harmony/reader.h"
#include "runtime/text/stop_strings.h"
#include "runtime/text/thinking.h"
#include "runtime/text/tokenizer.h"
#include "runtime/text/tools/calls_in_thinking.h"
#include "runtime/text/tools/parser.h"
#include "runtime/text/utf8.h"

namespace ix {

// What an answer may hold besides text. The default is a raw completion's.
struct AnswerFormat {
  std::optional<ThinkingTags> tags = {};
  const ToolSyntax* syntax = nullptr;
  bool opens_thinking = false;
  bool continues = false;    // the prompt ends within the answer
  bool needs_space = false;  // the prompt ends in a word or tag, so a space that starts the answer only separates them
  bool keeps_thinking = false;                 // in the text, tags and all
  std::string_view lead = {};                  // blanks that the model writes before anything else
  std::optional<harmony::Start> harmony = {};  // then `tags` serve only to keep thinking in the text

  // A tag may be a control token, which has no piece.
  [[nodiscard]] std::string_view text_of(const Tokenizer& tokenizer, Token token) const {
    const std::string_view piece = tokenizer.piece(token), text = tokenizer.text(token);
    if (!piece.empty()) return piece;
    return is_tag(text) ? text : "";
  }

  [[nodiscard]] bool is_tag(std::string_view text) const {
    return (tags && (text == tags->open || text == tags->close)) ||
           (syntax != nullptr && std::ranges::count(syntax->markers, text) > 0);
  }

  // Templates drop the thinking of earlier turns, so the next prompt will part from this one where it opens any. -1 if
  // it does not.
  [[nodiscard]] int fork_of(const Tokenizer& tokenizer, std::span<const Token> prompt) const {
    constexpr int kLongestOpening = 8;
    const auto size = static_cast<int>(prompt.size());
    for (int at = size - 1; tags && at >= std::max(0, size - kLongestOpening); --at)
      if (const std::string_view text = tokenizer.text(prompt[at]); text.size() > 2 && tags->open.starts_with(text))
        return at;
    return -1;
  }

  // A control token, if there is one, that starts calls even from within thinking.
  [[nodiscard]] std::optional<Token> call_from_thinking(const Tokenizer& tokenizer) const {
    if (syntax == nullptr || !syntax->ends_thinking) return std::nullopt;
    return tokenizer.find(syntax->openers[0]);
  }
};

struct Fragment {
  enum class Kind { Thinking, Text, Call, Arguments };  // a Call's text is the name
  Kind kind;
  std::string text;
};

class AnswerReader {
 public:
  // Stop strings are looked for in the text and in special tokens. Without `parallel_calls`, a second call ends the
  // answer.
  AnswerReader(const Tokenizer& tokenizer, const AnswerFormat& format, const Json& tools = nullptr,
               bool parallel_calls = true, std::vector<std::string> stops = {})
      : tokenizer_(tokenizer), format_(format), stops_(std::move(stops)), parallel_calls_(parallel_calls) {
    if (format.harmony) harmony_.emplace(*format.harmony, format.syntax);
    if (format.tags && !harmony_) splitter_.emplace(*format.tags, format.opens_thinking);
    if (splitter_ && format.continues) splitter_->keep_first_blanks();
    if (format.syntax == nullptr) return;
    const ToolSchemas schemas = schemas_of(tools);
    parser_ = std::make_unique<ToolCallParser>(*format.syntax, schemas);
    if (splitter_) calls_in_thinking_.emplace(*format.syntax, schemas);
  }

  [[nodiscard]] const std::optional<std::string>& stop_string() const { return stops_.found(); }
  [[nodiscard]] bool has_ended() const { return stops_.found() || (calls_ > 1 && !parallel_calls_); }
  [[nodiscard]] int thinking_tokens() const { return thinking_tokens_; }

  std::vector<Fragment> push(Token token) {
    std::string_view text = format_.text_of(tokenizer_, token);
    const bool is_harmony_tag = harmony_ && harmony::Reader::is_tag(tokenizer_.text(token));
    if (!is_harmony_tag) look_for_stop(tokenizer_.text(token), text);
    if (stops_.found()) return std::exchange(ready_, {});
    if (std::exchange(format_.needs_space, false) && text.starts_with(' ')) text.remove_prefix(1);
    if (const std::string_view lead = std::exchange(format_.lead, {}); text.starts_with(lead))
      text.remove_prefix(lead.size());
    const bool was_thinking = is_thinking();
    if (was_thinking && token == format_.call_from_thinking(tokenizer_)) read(characters_.push(format_.tags->close));
    if (is_harmony_tag) {
      read(characters_.flush());
      read(harmony_->push_tag(tokenizer_.text(token)));
    } else {
      read(characters_.push(text));
    }
    if (was_thinking || is_thinking()) ++thinking_tokens_;
    return std::exchange(ready_, {});
  }

  // An answer that is cut short may have been about to go on, so its calls count only if they are complete.
  std::vector<Fragment> flush(bool by_end_token = false) {
    read_to_end(by_end_token);
    return std::exchange(ready_, {});
  }

 private:
  void read_to_end(bool by_end_token) {
    if (std::exchange(is_flushed_, true)) return;
    read(characters_.flush());
    if (splitter_) read(splitter_->flush());
    if (calls_in_thinking_ && is_thinking()) {
      const bool are_calls = by_end_token && calls_in_thinking_->ends_in_calls();
      Reply rest;
      (are_calls ? rest.answer : rest.thinking) = calls_in_thinking_->release();
      pass_on(rest);
    }
    if (parser_) read(parser_->flush(by_end_token));
    add(Fragment::Kind::Text, stops_.flush());
  }

  // A special token never reaches the text in which stop strings are looked for. `text` is empty for a control token.
  void look_for_stop(std::string_view name, std::string_view text) {
    std::optional<std::string> stop;
    if (text.empty()) {
      stop = stops_.for_token(name);
    } else if (stops_.has(name) && format_.is_tag(name) && (!is_thinking() || name == format_.tags->close)) {
      stop = name;
      if (parser_ && parser_->in_call()) read(std::string(text));  // it may be what completes the call
    }
    if (stop) {
      read_to_end(false);
      stops_.stop_at(*stop);
    } else if (text.empty() && !is_thinking() && stops_.mentions(name)) {
      if (splitter_) read(splitter_->flush());
      if (parser_) read(parser_->take_blanks());
      add(Fragment::Kind::Text, stops_.push(name, false));
    }
  }

  [[nodiscard]] bool is_thinking() const {
    return harmony_ ? harmony_->is_thinking() : splitter_ && splitter_->is_thinking();
  }

  void read(const std::string& text) {
    read(harmony_ ? harmony_->push(text) : splitter_ ? splitter_->push(text) : Reply{"", text});
  }

  void read(Reply reply) {
    if (calls_in_thinking_) {
      reply.thinking = calls_in_thinking_->push(reply.thinking);
      if (!is_thinking()) reply.thinking += calls_in_thinking_->release();
    }
    pass_on(reply);
  }

  void pass_on(const Reply& reply) {
    if (format_.keeps_thinking) {
      add_as_text(reply);
    } else {
      add(Fragment::Kind::Thinking, reply.thinking);
    }
    read(parser_ ? parser_->push(reply.answer) : std::vector<AnswerPart>{{AnswerPart::Kind::Text, reply.answer}});
  }

  void read(const std::vector<AnswerPart>& parts) {
    for (const auto& [kind, text] : parts) {
      if (has_ended()) return;
      if (kind == AnswerPart::Kind::Text) add(Fragment::Kind::Text, stops_.push(text));
      if (kind == AnswerPart::Kind::Arguments) add(Fragment::Kind::Arguments, text);
      if (kind != AnswerPart::Kind::Call) continue;
      add(Fragment::Kind::Text, stops_.flush());
      if (++calls_ == 1 || parallel_calls_) ready_.push_back({Fragment::Kind::Call, text});
    }
  }

  void add_as_text(const Reply& reply) {
    if (!reply.thinking.empty() && !std::exchange(in_tags_, true))
      add(Fragment::Kind::Text, fmt::format("{}\n", format_.tags->open));
    add(Fragment::Kind::Text, reply.thinking);
    if (!reply.answer.empty() && std::exchange(in_tags_, false))
      add(Fragment::Kind::Text, fmt::format("\n{}\n\n", format_.tags->close));
  }

  void add(Fragment::Kind kind, std::string text) {
    if (!text.empty()) ready_.push_back({kind, std::move(text)});
  }

  const Tokenizer& tokenizer_;
  AnswerFormat format_;
  Utf8Stream characters_;
  std::optional<ThinkingSplitter> splitter_;
  std::optional<harmony::Reader> harmony_;
  std::unique_ptr<ToolCallParser> parser_;
  std::optional<CallsInThinking> calls_in_thinking_;
  StopStrings stops_;
  bool parallel_calls_;
  bool in_tags_ = format_.continues && format_.opens_thinking;
  bool is_flushed_ = false;
  int calls_ = 0, thinking_tokens_ = 0;
  std::vector<Fragment> ready_;
};

}  // namespace ix
