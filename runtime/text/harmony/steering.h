// The constraint on a Harmony answer: each header is one that the rules allow, and decides what holds for its message.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtime/text/answer_reader.h"
#include "runtime/text/steering_rules.h"

namespace ix::harmony {

class Steering : public Constraint {
 public:
  // The trie is needed only with a grammar.
  Steering(const Tokenizer& tokenizer, const TokenTrie* trie, const AnswerFormat& format, SteeringRules rules)
      : tokenizer_(tokenizer), trie_(trie), rules_(std::move(rules)), may_call_(format.syntax != nullptr) {
    if (format.harmony == Start::InHeader) {
      offer_headers("");
    } else if (format.harmony == Start::InThinking) {
      message_ = Message::Thinking;
      if (!may_think()) offer_headers(fmt::format("{}{}", kEnd, kAssistant));
    } else if (rules_.must_call) {
      offer_headers(fmt::format("{}{}", kEnd, kAssistant));
    } else {
      begin({Message::Text});
    }
  }

  bool is_ready() override { return !grammar_ || grammar_->is_ready(); }

  void mask(std::span<float> logits) override {
    if (grammar_) return grammar_->mask(logits);
    if (!headers_.empty()) return keep_to_headers(logits);
    if (message_ == Message::Call) return;  // its header goes on
    const std::optional<Token> end = tokenizer_.find(kEnd);
    for (const std::string_view tag : {kStart, kChannel})
      if (const std::optional<Token> token = tokenizer_.find(tag)) redirect(logits, *token, end);
    // An answer is still owed, so a model that would end ends only its thinking.
    if (rules_.must_fit())
      for (const Token token : tokenizer_.end_tokens()) redirect(logits, token, end);
  }

  void accept(Token token) override {
    if (grammar_) return grammar_->accept(token);
    if (!headers_.empty()) return accept_in_header(token);
    if (tokenizer_.text(token) == kEnd) return offer_headers(std::string(kAssistant));
    if (message_ != Message::Thinking) return;
    ++thought_;
    if (!may_think()) offer_headers(fmt::format("{}{}", kEnd, kAssistant));
  }

 private:
  enum class Message { Thinking, Text, Call };

  struct Header {
    Message message;
    std::string text = {};           // after the role; a call's goes only as far as to show that it is one
    std::vector<Token> tokens = {};  // those still to come
  };

  [[nodiscard]] std::vector<Token> spell(std::string_view text) const { return tokenizer_.encode(text, false, true); }
  [[nodiscard]] bool may_think() const { return rules_.thinking_budget < 0 || thought_ < rules_.thinking_budget; }

  void offer_headers(const std::string& before) {
    const auto offer = [&](bool allowed, Message message, const std::string& text) {
      if (allowed) headers_.push_back({message, text, spell(before + text)});
    };
    offer(may_think(), Message::Thinking, "<|channel|>analysis<|message|>");
    offer(!rules_.must_call, Message::Text, "<|channel|>final<|message|>");
    offer(may_call_ && !rules_.must_fit(), Message::Text, "<|channel|>commentary<|message|>");
    offer(may_call_, Message::Call, " to");
    offer(may_call_, Message::Call, "<|channel|>commentary to");
    // Without thinking to choose, a model that only meant to think would be led into this call.
    offer(may_call_ && may_think(), Message::Call, "<|channel|>analysis to");
  }

  void keep_to_headers(std::span<float> logits) const {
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
    if (message_ == Message::Text && rules_.answer) grammar_.emplace(rules_.answer, *trie_);
    if (message_ != Message::Call || !rules_.calls) return;
    grammar_.emplace(rules_.calls, *trie_);
    for (const Token token : spell(std::string(kAssistant) + header.text)) grammar_->accept(token);
  }

  const Tokenizer& tokenizer_;
  const TokenTrie* trie_;
  const SteeringRules rules_;
  const bool may_call_;
  std::vector<Header> headers_;  // that fit so far; none within a message
  Message message_ = Message::Text;
  std::optional<GrammarConstraint> grammar_;  // holds to the end of the answer
  int thought_ = 0;
};

}  // namespace ix::harmony
