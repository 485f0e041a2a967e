// The logits processor for Harmony output. It allows only the message headers that the rules permit, and the header
// that the model picks decides which grammar or budget applies to the message.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/output_parser.h"
#include "runtime/text/output_rules.h"

namespace ix::harmony {

class ChannelConstraint : public LogitsProcessor {
 public:
  // The trie is needed only with a grammar.
  ChannelConstraint(const Tokenizer& tokenizer, const TokenTrie* trie, const OutputFormat& format, OutputRules rules)
      : variant_(*format.harmony),
        tokenizer_(tokenizer),
        trie_(trie),
        rules_(std::move(rules)),
        has_tools_(format.syntax != nullptr) {
    if (format.harmony_start == Start::InHeader) {
      allow_headers("");
    } else if (format.harmony_start == Start::InReasoning) {
      message_ = Message::Reasoning;
      if (!has_budget()) allow_headers(variant_.next_message());
    } else if (rules_.tool_call_required) {
      allow_headers(variant_.next_message());
    } else {
      begin({Message::Content});
    }
  }

  bool is_ready() override { return !grammar_ || grammar_->is_ready(); }

  void mask(std::span<float> logits) override {
    if (grammar_) return grammar_->mask(logits);
    if (!headers_.empty()) return mask_header(logits);
    if (message_ == Message::ToolCall) return;  // the rest of its header is unconstrained
    const std::optional<Token> end = tokenizer_.find(variant_.end);
    for (const std::string_view tag : {kStart, kChannel})
      if (const std::optional<Token> token = tokenizer_.find(tag)) redirect_logit(logits, *token, end);
    // Content or a tool call is still required, so EOS only ends the reasoning.
    if (rules_.requires_grammar())
      for (const Token token : tokenizer_.end_tokens()) redirect_logit(logits, token, end);
  }

  void accept(Token token) override {
    if (grammar_) return grammar_->accept(token);
    if (!headers_.empty()) return accept_in_header(token);
    if (tokenizer_.text(token) == variant_.end) return allow_headers(std::string(kAssistant));
    if (message_ != Message::Reasoning) return;
    ++reasoning_tokens_;
    if (!has_budget()) allow_headers(variant_.next_message());
  }

 private:
  enum class Message { Reasoning, Content, ToolCall };

  struct Header {
    Message message;
    std::string text = {};           // after the role; for a tool call, only enough to show that it is one
    std::vector<Token> tokens = {};  // those not yet generated
  };

  [[nodiscard]] std::vector<Token> tokenize(std::string_view text) const {
    return tokenizer_.encode(text, false, true);
  }
  [[nodiscard]] bool has_budget() const {
    return rules_.reasoning_budget < 0 || reasoning_tokens_ < rules_.reasoning_budget;
  }

  // `before` is the text that must precede any header.
  void allow_headers(const std::string& before) {
    const auto allow = [&](bool allowed, Message message, const std::string& text) {
      if (allowed) headers_.push_back({message, text, tokenize(before + text)});
    };
    allow(has_budget(), Message::Reasoning, std::string(variant_.reasoning_header));
    allow(!rules_.tool_call_required, Message::Content, std::string(variant_.content_header));
    if (!variant_.has_channels) {
      // Only the whole name tells a tool from "self" and "user".
      for (const std::string& name : rules_.tool_names)
        allow(has_tools_, Message::ToolCall, fmt::format(" to={}{}", name, kMessage));
      return;
    }
    allow(has_tools_ && !rules_.requires_grammar(), Message::Content, "<|channel|>commentary<|message|>");
    allow(has_tools_, Message::ToolCall, " to");
    allow(has_tools_, Message::ToolCall, "<|channel|>commentary to");
    // If reasoning is not allowed, this header would lead a model that only meant to reason into a tool call.
    allow(has_tools_ && has_budget(), Message::ToolCall, "<|channel|>analysis to");
  }

  void mask_header(std::span<float> logits) const {
    std::vector<float> kept;
    kept.reserve(headers_.size());
    for (const Header& header : headers_) kept.push_back(logits[header.tokens[0]]);
    std::ranges::fill(logits, kBannedLogit);
    for (size_t i = 0; i < kept.size(); ++i) logits[headers_[i].tokens[0]] = kept[i];
  }

  void accept_in_header(Token token) {
    std::erase_if(headers_, [&](const Header& header) { return header.tokens[0] != token; });
    for (Header& header : headers_) header.tokens.erase(header.tokens.begin());
    const auto whole = std::ranges::find_if(headers_, [](const Header& header) { return header.tokens.empty(); });
    if (whole == headers_.end()) return;
    begin(*whole);
    headers_.clear();
  }

  void begin(const Header& header) {
    message_ = header.message;
    if (message_ == Message::Content && rules_.content_grammar) grammar_.emplace(rules_.content_grammar, *trie_);
    if (message_ != Message::ToolCall || !rules_.tool_call_grammar) return;
    grammar_.emplace(rules_.tool_call_grammar, *trie_);
    for (const Token token : tokenize(std::string(kAssistant) + header.text)) grammar_->accept(token);
  }

  const Variant& variant_;
  const Tokenizer& tokenizer_;
  const TokenTrie* trie_;
  const OutputRules rules_;
  const bool has_tools_;
  std::vector<Header> headers_;  // those that match the tokens so far; empty inside a message
  Message message_ = Message::Content;
  std::optional<GrammarConstraint> grammar_;  // once set, it applies to the end of the output
  int reasoning_tokens_ = 0;
};

}  // namespace ix::harmony
