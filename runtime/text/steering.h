// The constraint on a whole answer: thinking is free within its budget, and what follows keeps to a grammar.
#pragma once

#include <algorithm>
#include <deque>
#include <limits>
#include <memory>
#include <vector>

#include "runtime/text/answer_reader.h"
#include "runtime/text/grammar/grammar.h"

namespace ix {

struct SteeringRules {
  bool may_think = false;
  int thinking_budget = -1;                                   // tokens; -1: no limit
  std::vector<std::shared_ptr<const Grammar>> grammars = {};  // the answer is in one of them; with none, it is free
  std::shared_ptr<const Grammar> calls = nullptr;             // for a free answer, from where it starts a tool call
};

class Steering : public Constraint {
 public:
  // Null if the rules leave the model free.
  static std::shared_ptr<Constraint> make(const Tokenizer& tokenizer, const TokenTrie* trie, const AnswerFormat& format,
                                          const SteeringRules& rules) {
    if (rules.grammars.empty() && !rules.calls && (rules.thinking_budget < 0 || !format.tags)) return nullptr;
    return std::make_shared<Steering>(tokenizer, trie, format, rules);
  }

  // The trie is needed only with a grammar.
  Steering(const Tokenizer& tokenizer, const TokenTrie* trie, const AnswerFormat& format, SteeringRules rules)
      : tokenizer_(tokenizer),
        trie_(trie),
        format_(format),
        rules_(std::move(rules)),
        tags_(format.tags.value_or(ThinkingTags())),
        splitter_(tags_, format.opens_thinking),
        blank_line_(spell(tags_.close == ThinkingTags().close ? "\n\n" : "")),
        closing_(spell(fmt::format("{}{}", blank_line_.empty() ? "" : "\n", tags_.close))) {
    if (format.tags && rules_.may_think && rules_.thinking_budget != 0) opening_ = tokenizer.find(tags_.open);
    for (const auto& grammar : rules_.grammars) alive_.push_back(std::make_unique<GrammarConstraint>(grammar, *trie));
    keep_to_budget();
  }

  void mask(std::span<float> logits) override {
    if (!forced_.empty()) {
      std::ranges::fill(logits, kBanned);
      logits[forced_.front()] = 0;
    } else if (is_thinking()) {
      if (!alive_.empty()) postpone_end(logits);
    } else {
      const float opening = opening_ ? logits[*opening_] : 0;
      mask_answer(logits);
      if (opening_) logits[*opening_] = opening;
    }
  }

  void accept(Token token) override {
    const bool opens = std::exchange(opening_, std::nullopt) == token, was_thinking = is_thinking();
    const bool was_forced = !forced_.empty();
    if (was_forced) forced_.pop_front();
    if (!alive_.empty() && !opens && !was_thinking && !was_forced) return accept_answer(token);

    const std::string_view text = format_.text_of(tokenizer_, token);
    const std::string answer = format_.tags ? splitter_.push(text).answer : std::string(text);
    if (was_thinking && is_thinking()) ++thought_;
    // Models expect the usual blank line after their thinking, and no grammar allows for it.
    if (was_thinking && !is_thinking() && text.ends_with(tags_.close.back()) && (was_forced || !alive_.empty()))
      forced_.assign(blank_line_.begin(), blank_line_.end());
    keep_to_budget();
    if (rules_.calls && alive_.empty() && !answer.empty()) watch_for_calls(token, answer);
  }

 private:
  static constexpr float kBanned = -std::numeric_limits<float>::infinity();

  [[nodiscard]] bool is_thinking() const { return splitter_.is_thinking(); }

  // SentencePiece puts a space before a text, which is not wanted in mid-answer.
  [[nodiscard]] std::vector<Token> spell(std::string_view text) const {
    std::vector<Token> tokens = tokenizer_.encode(text, false, true);
    std::erase_if(tokens, [&](Token token) { return tokenizer_.piece(token) == " "; });
    return tokens;
  }

  void keep_to_budget() {
    if (is_thinking() && forced_.empty() && rules_.thinking_budget >= 0 && thought_ >= rules_.thinking_budget)
      forced_.assign(closing_.begin(), closing_.end());
  }

  // An answer is still owed, so a model that would end ends only its thinking.
  void postpone_end(std::span<float> logits) const {
    const std::optional<Token> close = tokenizer_.find(tags_.close);
    for (const Token end : tokenizer_.end_tokens()) {
      if (close) logits[*close] = std::max(logits[*close], logits[end]);
      logits[end] = kBanned;
    }
  }

  // Several grammars stay alive only until the first tokens tell them apart.
  void mask_answer(std::span<float> logits) {
    if (alive_.size() == 1) alive_[0]->mask(logits);
    if (alive_.size() < 2) return;
    masked_.assign(alive_.size(), {logits.begin(), logits.end()});
    std::ranges::fill(logits, kBanned);
    for (size_t i = 0; i < alive_.size(); ++i) {
      alive_[i]->mask(masked_[i]);
      std::ranges::transform(logits, masked_[i], logits.begin(), [](float a, float b) { return std::max(a, b); });
    }
  }

  void accept_answer(Token token) {
    for (size_t i = alive_.size(); i-- > 0 && alive_.size() > 1;)
      if (masked_[i][token] == kBanned) alive_.erase(alive_.begin() + std::ptrdiff_t(i));
    for (const auto& grammar : alive_) grammar->accept(token);
  }

  void watch_for_calls(Token token, const std::string& answer) {
    constexpr size_t kLongestOpener = 64;
    const bool whole = seen_ <= kLongestOpener;
    const size_t before = tail_.size();
    tail_ += answer, seen_ += answer.size();
    for (const std::string_view opener : format_.syntax->openers) {
      const size_t at = tail_.find(opener, before - std::min(before, opener.size() - 1));
      const bool only_first = format_.syntax->untagged && std::ranges::count(format_.syntax->markers, opener) == 0;
      const bool is_first = whole && at == tail_.find_first_not_of(kBlanks);
      if (at == std::string::npos || (only_first && !is_first)) continue;
      auto calls = std::make_unique<GrammarConstraint>(rules_.calls, *trie_);
      if (tokenizer_.piece(token).empty()) {
        calls->accept(token);
      } else if (!calls->accept_text(std::string_view(tail_).substr(at))) {
        continue;
      }
      return alive_.push_back(std::move(calls));
    }
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kLongestOpener));
  }

  const Tokenizer& tokenizer_;
  const TokenTrie* trie_;
  const AnswerFormat format_;
  const SteeringRules rules_;
  const ThinkingTags tags_;
  ThinkingSplitter splitter_;
  const std::vector<Token> blank_line_, closing_;
  std::optional<Token> opening_;  // while thinking may still start
  std::deque<Token> forced_;
  int thought_ = 0;
  std::vector<std::unique_ptr<GrammarConstraint>> alive_;
  std::vector<std::vector<float>> masked_;  // the last logits, as each of several grammars left them
  std::string tail_;                        // of a free answer
  size_t seen_ = 0;
};

}  // namespace ix
