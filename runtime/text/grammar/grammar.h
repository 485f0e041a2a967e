// Keeps an answer inside a GBNF grammar.
#pragma once

#include <memory>

#include "core/constraint.h"
#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/token_trie.h"

namespace ix {

// May be used by several threads at once.
class Grammar {
 public:
  Grammar(std::string_view gbnf, const Tokenizer& tokenizer) : program_(gbnf::compile_program(gbnf, tokenizer)) {}

  [[nodiscard]] const gbnf::Program& program() const { return program_; }

 private:
  gbnf::Program program_;
};

// Once the grammar has passed a limit, or a masked token was accepted, nothing is allowed any more.
class GrammarConstraint : public Constraint {
 public:
  // `trie` must outlive the constraint.
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie)
      : grammar_(std::move(grammar)), trie_(trie), automaton_(grammar_->program()) {
    state_ = automaton_.start();
  }

  void mask(std::span<float> logits) override {
    const TokenBits* allowed = nullptr;
    guarded([&] { allowed = &allowed_tokens(); });
    const size_t known = allowed ? std::min<size_t>(logits.size(), trie_.size()) : 0;
    size_t at = 0;
    for (; at + 64 <= known; at += 64) mask_word((*allowed)[at / 64], &logits[at]);
    for (; at < logits.size(); ++at)
      if (at >= known || !gbnf::has_bit(*allowed, at)) logits[at] = kBannedLogit;
  }

  void accept(Token token) override {
    guarded([&] { state_ = automaton_.after(state_, token, trie_.piece(token)); });
  }

  // Advances by bytes, which no token terminal matches. If they do not fit, nothing changes.
  bool accept_text(std::string_view text) {
    gbnf::State reached = state_;
    for (size_t at = 0; at < text.size() && reached != gbnf::kDead; ++at)
      if (!guarded([&] { reached = automaton_.after(reached, uint8_t(text[at])); }, &reached)) return false;
    if (reached != gbnf::kDead) state_ = reached;
    return reached != gbnf::kDead;
  }

  [[nodiscard]] bool can_end() const { return automaton_.can_end(state_); }

 private:
  static constexpr size_t kMaxMasks = 256;

  // Makes room, which renumbers `state_` and `also_kept`, then does the work within the limits.
  template <class Work>
  bool guarded(const Work& work, gbnf::State* also_kept = nullptr) {
    if (state_ == gbnf::kDead) return false;
    try {
      if (automaton_.is_crowded()) {
        std::array kept{state_, also_kept ? *also_kept : state_};
        automaton_.keep_only(kept);
        masks_.clear();
        state_ = kept[0];
        if (also_kept) *also_kept = kept[1];
      }
      automaton_.renew_budget();
      work();
      return true;
    } catch (const std::exception&) {
      state_ = gbnf::kDead;
      return false;
    }
  }

  const TokenBits& allowed_tokens() {
    if (const auto cached = masks_.find(state_); cached != masks_.end()) return cached->second;
    TokenBits bits = trie_.readable(automaton_, state_);
    add_token_terminals(bits);
    for (const Token token : trie_.end_tokens()) (can_end() ? gbnf::set_bit : gbnf::clear_bit)(bits, token);
    if (masks_.size() == kMaxMasks) masks_.clear();
    return masks_[state_] = std::move(bits);
  }

  void add_token_terminals(TokenBits& bits) const {
    std::set<Token> excepted;
    for (const gbnf::Item& item : automaton_.items(state_)) {
      const gbnf::Node& node = grammar_->program().nodes[item.node];
      if (node.op == gbnf::Op::Token) gbnf::set_bit(bits, node.operand);
      if (node.op == gbnf::Op::OtherToken) excepted.insert(node.operand);
    }
    if (excepted.empty()) return;
    const bool one_is_left_out = excepted.size() == 1 && !gbnf::has_bit(bits, *excepted.begin());
    std::ranges::fill(bits, ~uint64_t{0});
    if (one_is_left_out) gbnf::clear_bit(bits, *excepted.begin());
  }

  // Touches the fewer of the allowed and the banned one by one.
  static void mask_word(uint64_t allowed, float* logits) {
    if (allowed == 0) return void(std::fill_n(logits, 64, kBannedLogit));
    if (~allowed == 0 || std::popcount(allowed) > 24) {
      for (uint64_t bits = ~allowed; bits; bits &= bits - 1) logits[std::countr_zero(bits)] = kBannedLogit;
      return;
    }
    float saved[64];
    for (uint64_t bits = allowed; bits; bits &= bits - 1)
      saved[std::countr_zero(bits)] = logits[std::countr_zero(bits)];
    std::fill_n(logits, 64, kBannedLogit);
    for (uint64_t bits = allowed; bits; bits &= bits - 1)
      logits[std::countr_zero(bits)] = saved[std::countr_zero(bits)];
  }

  std::shared_ptr<const Grammar> grammar_;
  const TokenTrie& trie_;
  gbnf::Automaton automaton_;
  gbnf::State state_ = gbnf::kDead;
  std::unordered_map<gbnf::State, TokenBits> masks_;
};

}  // namespace ix
