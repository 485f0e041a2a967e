// The constraint on a whole answer: thinking is free within its budget, and what follows keeps to a grammar.
#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <vector>

#include "runtime/text/answer_reader.h"
#include "runtime/text/harmony/steering.h"
#include "runtime/text/steering_rules.h"

namespace ix {

class Steering : public Constraint {
 public:
  // Null if the rules leave the model free. Throws Error if a grammar is past a limit from its start.
  static std::shared_ptr<Constraint> make(const Tokenizer& tokenizer, const TokenTrie* trie, const AnswerFormat& format,
                                          const SteeringRules& rules) {
    // The first mask is made on the caller's thread, and the grammar keeps it for all its answers.
    for (const auto& grammar : {rules.answer, rules.calls})
      if (grammar) GrammarConstraint(grammar, *trie).prepare();
    const bool is_free = !rules.answer && !rules.calls && (rules.thinking_budget < 0 || !format.tags);
    // Elsewhere a call is prevented by banning the token that opens it.
    if (format.harmony && (!is_free || rules.must_not_call))
      return std::make_shared<harmony::Steering>(tokenizer, trie, format, rules);
    return is_free ? nullptr : std::make_shared<Steering>(tokenizer, trie, format, rules);
  }

  // The trie is needed only with a grammar.
  Steering(const Tokenizer& tokenizer, const TokenTrie* trie, const AnswerFormat& format, SteeringRules rules)
      : tokenizer_(tokenizer),
        trie_(trie),
        format_(format),
        rules_(std::move(rules)),
        tags_(format.tags.value_or(ThinkingTags())),
        splitter_(tags_, format.opens_thinking),
        after_closing_(spell(tags_.after_close)),
        closing_(spell(fmt::format("{}{}", tags_.before_close, tags_.close))) {
    if (format.tags && rules_.may_think && rules_.thinking_budget != 0) opening_ = tokenizer.find(tags_.open);
    for (const auto& grammar : {rules_.answer, rules_.calls})
      if (grammar && rules_.must_fit()) alive_.push_back(std::make_unique<GrammarConstraint>(grammar, *trie));
    if (!alive_.empty()) std::ranges::copy(spell(format.lead), std::back_inserter(forced_));
    keep_to_budget();
  }

  bool is_ready() override {
    if (!forced_.empty() || is_thinking()) return true;
    bool all_are_ready = true;
    for (const auto& grammar : alive_) all_are_ready &= grammar->is_ready();  // asking starts the work
    return all_are_ready;
  }

  void mask(std::span<float> logits) override {
    if (!forced_.empty()) {
      std::ranges::fill(logits, kBannedLogit);
      logits[forced_.front()] = 0;
    } else if (is_thinking()) {
      leave_only_by_the_tag(logits);
    } else {
      const float opening = opening_ ? logits[*opening_] : 0;
      mask_answer(logits);
      if (opening_) logits[*opening_] = opening;
    }
  }

  void accept(Token token) override {
    const bool was_forced = !forced_.empty(), was_thinking = is_thinking();
    const bool opens = !was_forced && std::exchange(opening_, std::nullopt) == token;
    if (was_forced) forced_.pop_front();
    if (!alive_.empty() && !opens && !was_thinking && !was_forced) return accept_answer(token);

    const std::string_view text = format_.text_of(tokenizer_, token);
    const std::string answer = format_.tags ? splitter_.push(text).answer : std::string(text);
    if (was_thinking && is_thinking()) ++thought_;
    // Models expect the usual blanks after their thinking, and no grammar allows for them.
    if (was_thinking && !is_thinking() && text.ends_with(tags_.close.back()) && (was_forced || !alive_.empty()))
      forced_.assign(after_closing_.begin(), after_closing_.end());
    keep_to_budget();
    if (rules_.calls && alive_.empty() && !answer.empty()) watch_for_calls(token, answer);
  }

 private:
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

  // A model that would start a call, or end while an answer is still owed, ends only its thinking.
  void leave_only_by_the_tag(std::span<float> logits) const {
    const std::optional<Token> close = tokenizer_.find(tags_.close);
    if (const std::optional<Token> call = format_.call_from_thinking(tokenizer_)) redirect(logits, *call, close);
    // A call in unclosed thinking would count, and no grammar has run over it.
    if (!alive_.empty() || rules_.calls)
      for (const Token end : tokenizer_.end_tokens()) redirect(logits, end, close);
  }

  // Several grammars stay alive only until the first tokens tell them apart.
  void mask_answer(std::span<float> logits) {
    if (alive_.size() == 1) alive_[0]->mask(logits);
    if (alive_.size() < 2) return;
    masked_.assign(alive_.size(), {logits.begin(), logits.end()});
    std::ranges::fill(logits, kBannedLogit);
    for (size_t i = 0; i < alive_.size(); ++i) {
      alive_[i]->mask(masked_[i]);
      std::ranges::transform(logits, masked_[i], logits.begin(), [](float a, float b) { return std::max(a, b); });
    }
  }

  void accept_answer(Token token) {
    for (size_t i = alive_.size(); i-- > 0 && alive_.size() > 1;)
      if (masked_[i][token] == kBannedLogit) alive_.erase(alive_.begin() + std::ptrdiff_t(i));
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
      const bool is_control = tokenizer_.piece(token).empty();
      const std::string_view text = is_control ? "" : std::string_view(tail_).substr(at);
      if (!rules_.calls->can_start_with(text)) continue;
      alive_.push_back(std::make_unique<GrammarConstraint>(rules_.calls, *trie_, text));
      if (is_control) alive_.back()->accept(token);
      return;
    }
    tail_.erase(0, tail_.size() - std::min(tail_.size(), kLongestOpener));
  }

  const Tokenizer& tokenizer_;
  const TokenTrie* trie_;
  const AnswerFormat format_;
  const SteeringRules rules_;
  const ThinkingTags tags_;
  ThinkingSplitter splitter_;
  const std::vector<Token> after_closing_, closing_;
  std::optional<Token> opening_;  // while thinking may still start
  std::deque<Token> forced_;
  int thought_ = 0;
  std::vector<std::unique_ptr<GrammarConstraint>> alive_;
  std::vector<std::vector<float>> masked_;  // the last logits, as each of several grammars left them
  std::string tail_;                        // of a free answer
  size_t seen_ = 0;
};

}  // namespace ix
