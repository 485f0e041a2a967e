// Keeps an answer inside a GBNF grammar.
#pragma once

#include <memory>
#include <thread>

#include "core/constraint.h"
#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/shared_automaton.h"

namespace ix {

// May be used by several threads at once. The answers that use one Grammar share what is found out about it.
class Grammar {
 public:
  Grammar(std::string_view gbnf, const Tokenizer& tokenizer) : program_(gbnf::compile_program(gbnf, tokenizer)) {}

  [[nodiscard]] gbnf::SharedAutomaton& automaton() const { return automaton_; }

  // For a few bytes. It uses an automaton of its own, and so never waits for another answer's mask.
  [[nodiscard]] bool can_start_with(std::string_view text) const {
    gbnf::Automaton automaton(program_);
    gbnf::State state = automaton.start();
    for (const char byte : text) state = automaton.after(state, uint8_t(byte));
    return state != gbnf::kDead;
  }

 private:
  gbnf::Program program_;
  mutable gbnf::SharedAutomaton automaton_{program_};
};

// Once a masked token was accepted, nothing is allowed any more. Past a limit, mask() throws an Error that names it.
class GrammarConstraint : public Constraint {
 public:
  // `trie` must outlive the constraint. The answer has begun with `text`, whose bytes no token terminal matches.
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie, std::string_view text = "")
      : grammar_(std::move(grammar)), trie_(trie) {
    cursor_->unread_text = text;
  }

  GrammarConstraint(const GrammarConstraint&) = delete;
  ~GrammarConstraint() override {
    if (worker_.joinable()) grammar_->automaton().cancel(*cursor_);
    join_worker();
  }

  // WebAssembly has no thread to spare, so there mask() does all the work.
#ifndef __EMSCRIPTEN__
  bool is_ready() override {
    if (is_working_) return false;
    join_worker();
    if (allowed_ || failure_ || try_to_make_mask(true)) return true;
    is_working_ = true;
    try {
      worker_ = std::thread([this] {
        try_to_make_mask(false);
        is_working_ = false;
      });
    } catch (const std::exception&) {
      is_working_ = false;  // with no thread to be had, mask() does the work
    }
    return !is_working_;
  }
#endif

  // Makes the next mask, however long that takes.
  void prepare() {
    join_worker();
    if (!allowed_ && !failure_) try_to_make_mask(false);
    if (failure_) std::rethrow_exception(failure_);
  }

  void mask(std::span<float> logits) override {
    prepare();
    const size_t known = std::min<size_t>(logits.size(), trie_.size());
    size_t at = 0;
    for (; at + 64 <= known; at += 64) mask_word((*allowed_)[at / 64], &logits[at]);
    for (; at < logits.size(); ++at)
      if (at >= known || !gbnf::has_bit(*allowed_, at)) logits[at] = kBannedLogit;
  }

  // The token is read along with the next mask, since another answer may hold the automaton now.
  void accept(Token token) override {
    join_worker();
    cursor_->unread_tokens.push_back(token);
    allowed_ = nullptr;
  }

  [[nodiscard]] bool can_end() {
    join_worker();
    return Session(grammar_->automaton(), cursor_, false).can_end(trie_);
  }

 private:
  using Session = gbnf::SharedAutomaton::Session;

  void join_worker() {
#ifndef __EMSCRIPTEN__
    if (worker_.joinable()) worker_.join();
#endif
  }

  // Whether there now is a mask, or a failure to report.
  bool try_to_make_mask(bool hurried) noexcept {
    try {
      allowed_ = Session(grammar_->automaton(), cursor_, hurried).allowed_tokens(trie_);
    } catch (const gbnf::Unfinished&) {
      return false;
    } catch (...) {
      failure_ = std::current_exception();
    }
    return true;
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
  // While `is_working_`, these three are the worker's.
  const std::shared_ptr<gbnf::Cursor> cursor_ = std::make_shared<gbnf::Cursor>();
  std::shared_ptr<const TokenBits> allowed_;
  std::exception_ptr failure_;
  std::atomic<bool> is_working_ = false;
  std::thread worker_;
};

}  // namespace ix
