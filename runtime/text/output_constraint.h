// The logits processor for a whole output: enforces the reasoning budget, and then constrained decoding of the content.
//
// If the rules require a grammar, it applies from the first token of content. Otherwise the tool call grammar is lazy:
// content is free until the model writes a trigger, such as <tool_call>.
#pragma once

#include <algorithm>
#include <cassert>
#include <deque>
#include <memory>
#include <vector>

#include "runtime/text/harmony/channel_constraint.h"
#include "runtime/text/output_parser.h"
#include "runtime/text/output_rules.h"

namespace ix {

class OutputConstraint : public LogitsProcessor {
 public:
  // Null if the rules constrain nothing. Throws Error if a grammar's first token mask already exceeds a limit.
  static std::shared_ptr<LogitsProcessor> make(const Tokenizer& tokenizer, const TokenTrie* trie,
                                               const OutputFormat& format, const OutputRules& rules) {
    // The first mask is computed on the caller's thread, and the grammar caches it for all its sequences.
    for (const auto& grammar : {rules.content_grammar, rules.tool_call_grammar})
      if (grammar) GrammarConstraint(grammar, *trie).prepare();
    const bool is_free =
        !rules.content_grammar && !rules.tool_call_grammar && (rules.reasoning_budget < 0 || !format.tags);
    // Other formats forbid tool calls by banning their trigger token. Harmony has no such token.
    if (format.harmony != nullptr && (!is_free || rules.tool_calls_forbidden))
      return std::make_shared<harmony::ChannelConstraint>(tokenizer, trie, format, rules);
    return is_free ? nullptr : std::make_shared<OutputConstraint>(tokenizer, trie, format, rules);
  }

  // The trie is needed only with a grammar.
  OutputConstraint(const Tokenizer& tokenizer, const TokenTrie* trie, const OutputFormat& format, OutputRules rules)
      : tokenizer_(tokenizer),
        trie_(trie),
        format_(format),
        rules_(std::move(rules)),
        tags_(format.tags.value_or(ReasoningTags())),
        reasoning_parser_(tags_, format.starts_in_reasoning),
        after_close_tokens_(tokenize(tags_.after_close)),
        close_tokens_(tokenize(fmt::format("{}{}", tags_.before_close, tags_.close))) {
    assert(trie != nullptr || (!rules_.content_grammar && !rules_.tool_call_grammar));
    if (format.tags && rules_.allows_reasoning && rules_.reasoning_budget != 0)
      open_token_ = tokenizer.find(tags_.open);
    for (const auto& grammar : {rules_.content_grammar, rules_.tool_call_grammar})
      if (grammar && rules_.requires_grammar())
        active_grammars_.push_back(std::make_unique<GrammarConstraint>(grammar, *trie));
    // GLM-4 writes a tool's name in place of the lead.
    const bool starts_with_name =
        rules_.tool_call_required && format.syntax != nullptr && format.syntax->calls_in_metadata;
    if (!active_grammars_.empty() && !starts_with_name)
      std::ranges::copy(tokenize(format.lead), std::back_inserter(forced_tokens_));
    enforce_budget();
  }

  bool is_ready() override {
    if (!forced_tokens_.empty() || in_reasoning()) return true;
    bool all_are_ready = true;
    // Every grammar is asked, because asking starts its work.
    for (const auto& grammar : active_grammars_) all_are_ready &= grammar->is_ready();
    return all_are_ready;
  }

  void mask(std::span<float> logits) override {
    if (!forced_tokens_.empty()) {
      std::ranges::fill(logits, kBannedLogit);
      logits[forced_tokens_.front()] = 0;
    } else if (in_reasoning()) {
      mask_reasoning(logits);
    } else {
      // The model may still choose to reason, whatever the grammar says of that token.
      const float open_logit = open_token_ ? logits[*open_token_] : 0;
      mask_content(logits);
      if (open_token_) logits[*open_token_] = open_logit;
    }
  }

  void accept(Token token) override {
    const bool was_forced = !forced_tokens_.empty();
    const bool was_reasoning = in_reasoning();
    const bool opens_reasoning = !was_forced && open_token_ == token;
    if (was_forced) {
      forced_tokens_.pop_front();
    } else {
      open_token_.reset();
    }
    if (!active_grammars_.empty() && !opens_reasoning && !was_reasoning && !was_forced) return accept_content(token);

    const std::string_view text = format_.text_of(tokenizer_, token);
    const std::string content = format_.tags ? reasoning_parser_.push(text).content : std::string(text);
    if (was_reasoning && in_reasoning()) ++reasoning_tokens_;
    // Models expect the usual whitespace after reasoning, and no grammar allows for it, so it is forced.
    if (was_reasoning && !in_reasoning() && text.ends_with(tags_.close.back()) &&
        (was_forced || !active_grammars_.empty()))
      forced_tokens_.assign(after_close_tokens_.begin(), after_close_tokens_.end());
    enforce_budget();
    if (rules_.tool_call_grammar && active_grammars_.empty() && !content.empty()) check_triggers(token, content);
  }

 private:
  [[nodiscard]] bool in_reasoning() const { return reasoning_parser_.in_reasoning(); }

  // Drops the space that SentencePiece puts before a text, which is not wanted in the middle of the output.
  [[nodiscard]] std::vector<Token> tokenize(std::string_view text) const {
    std::vector<Token> tokens = tokenizer_.encode(text, false, true);
    std::erase_if(tokens, [&](Token token) { return tokenizer_.piece(token) == " "; });
    return tokens;
  }

  void enforce_budget() {
    if (in_reasoning() && forced_tokens_.empty() && rules_.reasoning_budget >= 0 &&
        reasoning_tokens_ >= rules_.reasoning_budget)
      forced_tokens_.assign(close_tokens_.begin(), close_tokens_.end());
  }

  // Reasoning may end only by its closing tag. A token that would skip the tag gives its logit to the tag instead.
  void mask_reasoning(std::span<float> logits) const {
    const std::optional<Token> close = tokenizer_.find(tags_.close);
    if (const std::optional<Token> call = format_.reasoning_ending_token(tokenizer_))
      redirect_logit(logits, *call, close);
    // EOS here would leave required content unwritten, or let a tool call count that no grammar has checked.
    if (!active_grammars_.empty() || rules_.tool_call_grammar)
      for (const Token end : tokenizer_.end_tokens()) redirect_logit(logits, end, close);
  }

  // Allows the union of the grammars' masks. Several are active only until the first tokens tell them apart.
  void mask_content(std::span<float> logits) {
    if (active_grammars_.size() == 1) active_grammars_[0]->mask(logits);
    if (active_grammars_.size() < 2) return;
    masked_logits_.assign(active_grammars_.size(), {logits.begin(), logits.end()});
    std::ranges::fill(logits, kBannedLogit);
    for (size_t i = 0; i < active_grammars_.size(); ++i) {
      active_grammars_[i]->mask(masked_logits_[i]);
      std::ranges::transform(logits, masked_logits_[i], logits.begin(),
                             [](float a, float b) { return std::max(a, b); });
    }
  }

  void accept_content(Token token) {
    // Drops the grammars that banned the token.
    for (size_t i = active_grammars_.size(); i-- > 0 && active_grammars_.size() > 1;)
      if (masked_logits_[i][token] == kBannedLogit)
        active_grammars_.erase(active_grammars_.begin() + std::ptrdiff_t(i));
    for (const auto& grammar : active_grammars_) grammar->accept(token);
  }

  // Activates the lazy tool call grammar if `content`, the text of `token`, completes a trigger.
  void check_triggers(Token token, const std::string& content) {
    constexpr size_t kMaxTriggerBytes = 64;
    const bool holds_all_content = content_bytes_ <= kMaxTriggerBytes;
    const size_t before = trigger_buffer_.size();
    trigger_buffer_ += content;
    content_bytes_ += content.size();
    for (const std::string_view trigger : format_.syntax->openers) {
      const size_t at = trigger_buffer_.find(trigger, before - std::min(before, trigger.size() - 1));
      const bool only_first = format_.syntax->untagged && std::ranges::count(format_.syntax->markers, trigger) == 0;
      const bool is_first = holds_all_content && at == trigger_buffer_.find_first_not_of(kBlanks);
      if (at == std::string::npos || (only_first && !is_first)) continue;
      // The grammar matches a control token by its id, and any other trigger by its bytes.
      const bool is_control = tokenizer_.piece(token).empty();
      const std::string_view text = is_control ? "" : std::string_view(trigger_buffer_).substr(at);
      if (!rules_.tool_call_grammar->can_start_with(text)) continue;
      active_grammars_.push_back(std::make_unique<GrammarConstraint>(rules_.tool_call_grammar, *trie_, text));
      if (is_control) active_grammars_.back()->accept(token);
      return;
    }
    trigger_buffer_.erase(0, trigger_buffer_.size() - std::min(trigger_buffer_.size(), kMaxTriggerBytes));
  }

  const Tokenizer& tokenizer_;
  const TokenTrie* trie_;
  const OutputFormat format_;
  const OutputRules rules_;
  const ReasoningTags tags_;
  ReasoningParser reasoning_parser_;
  const std::vector<Token> after_close_tokens_;
  const std::vector<Token> close_tokens_;
  std::optional<Token> open_token_;  // set while reasoning may still start
  std::deque<Token> forced_tokens_;
  int reasoning_tokens_ = 0;
  std::vector<std::unique_ptr<GrammarConstraint>> active_grammars_;
  std::vector<std::vector<float>> masked_logits_;  // the last logits, as each of several grammars masked them
  std::string trigger_buffer_;                     // the end of the unconstrained content
  size_t content_bytes_ = 0;
};

}  // namespace ix
