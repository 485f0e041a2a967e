// Constrained decoding: the logits processor that masks out the tokens that a GBNF grammar does not allow.
//
// GBNF is parsed (gbnf_parser.h), compiled to a graph over bytes (program.h, analysis.h), and run as a lazy DFA
// (automaton.h). A state's token mask comes from the vocabulary's trie (token_trie.h), and is cached for all the
// sequences that use the grammar (shared_automaton.h). json_schema/ compiles JSON Schema to GBNF.
#pragma once

#include <cassert>
#include <memory>
#include <thread>

#include "core/logits_processor.h"
#include "runtime/text/grammar/analysis.h"
#include "runtime/text/grammar/shared_automaton.h"

namespace ix {

// A compiled grammar. It is thread-safe, and the sequences that use it share its DFA states and token masks.
class Grammar {
 public:
  Grammar(std::string_view gbnf, const Tokenizer& tokenizer) : program_(gbnf::compile_program(gbnf, tokenizer)) {}

  [[nodiscard]] gbnf::SharedAutomaton& automaton() const { return automaton_; }

  // For short texts. It builds an automaton of its own, so that it never waits for another sequence's mask.
  [[nodiscard]] bool can_start_with(std::string_view text) const {
    gbnf::Automaton automaton(program_);
    gbnf::State state = automaton.start();
    for (const char byte : text) state = automaton.advance(state, uint8_t(byte));
    return state != gbnf::kDead;
  }

 private:
  gbnf::Program program_;
  mutable gbnf::SharedAutomaton automaton_{program_};
};

// One sequence's position in a grammar. After it accepts a banned token, it bans all. If the automaton exceeds a limit,
// mask() throws an Error that names the limit.
class GrammarConstraint : public LogitsProcessor {
 public:
  // `trie` must outlive the constraint. The output already starts with `text`, which matches only as bytes.
  GrammarConstraint(std::shared_ptr<const Grammar> grammar, const TokenTrie& trie, std::string_view text = "")
      : grammar_(std::move(grammar)), trie_(trie) {
    cursor_->pending_text = text;
  }

  GrammarConstraint(const GrammarConstraint&) = delete;
  ~GrammarConstraint() override {
    if (worker_.joinable()) grammar_->automaton().cancel(*cursor_);
    join_worker();
  }

  // A mask that is not quick to compute goes to a worker thread, so that the batch does not wait for it. WebAssembly
  // has no thread to spare, so there mask() does all the work.
#ifndef __EMSCRIPTEN__
  bool is_ready() override {
    if (is_working_) return false;
    join_worker();
    if (allowed_ || failure_ || try_compute_mask(true)) return true;
    is_working_ = true;
    try {
      worker_ = std::thread([this] {
        try_compute_mask(false);
        is_working_ = false;
      });
    } catch (const std::exception&) {
      is_working_ = false;  // no thread could be started, so mask() does the work
    }
    return !is_working_;
  }
#endif

  // Computes the next token mask, however long that takes.
  void prepare() {
    join_worker();
    if (!allowed_ && !failure_) try_compute_mask(false);
    if (failure_) std::rethrow_exception(failure_);
    assert(allowed_ != nullptr);
  }

  void mask(std::span<float> logits) override {
    prepare();
    const size_t known = std::min<size_t>(logits.size(), trie_.size());
    size_t at = 0;
    for (; at + 64 <= known; at += 64) mask_word((*allowed_)[at / 64], &logits[at]);
    for (; at < logits.size(); ++at)
      if (at >= known || !gbnf::has_bit(*allowed_, at)) logits[at] = kBannedLogit;
  }

  // The token is queued until the next mask, since another sequence may hold the automaton.
  void accept(Token token) override {
    join_worker();
    cursor_->pending_tokens.push_back(token);
    allowed_ = nullptr;
  }

  [[nodiscard]] bool can_end() {
    join_worker();
    return Lock(grammar_->automaton(), cursor_, false).can_end(trie_);
  }

 private:
  using Lock = gbnf::SharedAutomaton::Lock;

  void join_worker() {
#ifndef __EMSCRIPTEN__
    if (worker_.joinable()) worker_.join();
#endif
  }

  // False if it was interrupted. Otherwise there is a mask, or a failure to report.
  bool try_compute_mask(bool non_blocking) noexcept {
    try {
      allowed_ = Lock(grammar_->automaton(), cursor_, non_blocking).allowed_tokens(trie_);
    } catch (const gbnf::Interrupted&) {
      return false;
    } catch (...) {
      failure_ = std::current_exception();
    }
    return true;
  }

  // Masks 64 logits. It visits the banned ones one by one, or if few are allowed, saves those and fills the rest.
  static void mask_word(uint64_t allowed, float* logits) {
    constexpr int kFewAllowed = 24;
    if (allowed == 0) {
      std::fill_n(logits, 64, kBannedLogit);
      return;
    }
    if (~allowed == 0 || std::popcount(allowed) > kFewAllowed) {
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
  // While `is_working_`, only the worker touches these three.
  const std::shared_ptr<gbnf::Cursor> cursor_ = std::make_shared<gbnf::Cursor>();
  std::shared_ptr<const TokenMask> allowed_;
  std::exception_ptr failure_;
  std::atomic<bool> is_working_ = false;
  std::thread worker_;
};

}  // namespace ix
