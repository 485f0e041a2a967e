// One lazy DFA and its cache of token masks, shared by all the sequences that use one grammar.
#pragma once

#include <cassert>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/text/grammar/token_trie.h"

namespace ix::gbnf {

// One sequence's position in the automaton.
struct Cursor {
  std::optional<State> state;  // none before its first use; only the holder of the automaton's Lock may touch it
  std::string pending_text;    // consumed before the tokens
  std::deque<Token> pending_tokens;
  std::atomic<bool> cancelled = false;
};

// One thread holds it at a time, maybe for seconds.
class SharedAutomaton {
 public:
  explicit SharedAutomaton(const Program& program) : program_(program), automaton_(program) {}

  // Holds the automaton for one cursor. Its functions throw what Automaton's do.
  class Lock {
   public:
    // If `non_blocking`, it throws Interrupted rather than wait for another holder or work for much over a millisecond.
    Lock(SharedAutomaton& shared, const std::shared_ptr<Cursor>& cursor, bool non_blocking)
        : shared_(shared), cursor_(cursor), non_blocking_(non_blocking) {
      std::unique_lock lock(shared.mutex_);
      if (!non_blocking) shared.released_.wait(lock, [&] { return !shared.is_held_ || cursor->cancelled; });
      if (shared.is_held_) throw Interrupted();
      shared.is_held_ = true;
    }

    Lock(const Lock&) = delete;
    ~Lock() {
      const std::lock_guard lock(shared_.mutex_);
      shared_.is_held_ = false;
      shared_.released_.notify_all();
    }

    // Advances the cursor over its pending input.
    State catch_up(const TokenTrie& trie) {
      Automaton& automaton = shared_.automaton_;
      Cursor& cursor = *cursor_;
      begin_work();
      if (!cursor.state) {
        const State start = automaton.start();
        std::erase_if(shared_.cursors_, [](const std::weak_ptr<Cursor>& other) { return other.expired(); });
        shared_.cursors_.push_back(cursor_);
        cursor.state = start;
      }
      for (; !cursor.pending_text.empty(); cursor.pending_text.erase(0, 1)) {
        begin_work();
        cursor.state = automaton.advance(*cursor.state, uint8_t(cursor.pending_text[0]));
      }
      for (; !cursor.pending_tokens.empty(); cursor.pending_tokens.pop_front()) {
        begin_work();
        const Token token = cursor.pending_tokens.front();
        cursor.state = automaton.advance(*cursor.state, token, trie.piece(token));
      }
      return *cursor.state;
    }

    bool can_end(const TokenTrie& trie) { return shared_.automaton_.can_end(catch_up(trie)); }

    std::shared_ptr<const TokenMask> allowed_tokens(const TokenTrie& trie) {
      catch_up(trie);
      begin_work();
      return shared_.mask_of(*cursor_->state, trie);
    }

   private:
    static constexpr size_t kNonBlockingSteps = 1 << 18;

    // Garbage collection may renumber every cursor's state, so no State may be kept across this call.
    void begin_work() {
      if (shared_.automaton_.needs_compaction()) {
        if (non_blocking_) throw Interrupted();
        shared_.collect_garbage();
      }
      shared_.automaton_.reset_budget(non_blocking_ ? kNonBlockingSteps : SIZE_MAX, &cursor_->cancelled);
    }

    SharedAutomaton& shared_;
    std::shared_ptr<Cursor> cursor_;
    bool non_blocking_;
  };

  // Makes the cursor's Lock throw Interrupted soon, whether it is working or waiting.
  void cancel(Cursor& cursor) {
    const std::lock_guard lock(mutex_);
    cursor.cancelled = true;
    released_.notify_all();
  }

 private:
  static constexpr size_t kMaxMasks = 512;

  void collect_garbage() {
    assert(is_held_);
    std::vector<std::shared_ptr<Cursor>> live_cursors;
    std::vector<State> kept;
    for (const std::weak_ptr<Cursor>& each : cursors_)
      if (const std::shared_ptr<Cursor> cursor = each.lock()) {
        live_cursors.push_back(cursor);
        kept.push_back(*cursor->state);
      }
    automaton_.compact(kept);
    masks_.clear();
    for (size_t i = 0; i < kept.size(); ++i) live_cursors[i]->state = kept[i];
  }

  std::shared_ptr<const TokenMask> mask_of(State state, const TokenTrie& trie) {
    if (const auto cached = masks_.find(state); cached != masks_.end()) return cached->second;
    const auto bits = std::make_shared<TokenMask>(trie.matching_tokens(automaton_, state));
    add_token_terminals(state, *bits);
    const bool can_end = automaton_.can_end(state);
    for (const Token token : trie.end_tokens()) {
      if (can_end) {
        set_bit(*bits, token);
      } else {
        clear_bit(*bits, token);
      }
    }
    if (masks_.size() == kMaxMasks) masks_.clear();
    masks_[state] = bits;
    return bits;
  }

  void add_token_terminals(State state, TokenMask& bits) const {
    std::set<Token> excluded;
    for (const Item& item : automaton_.items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op == Op::Token) set_bit(bits, node.operand);
      if (node.op == Op::NotToken) excluded.insert(node.operand);
    }
    if (excluded.empty()) return;
    // Two different exclusions together allow every token.
    const bool one_is_left_out = excluded.size() == 1 && !has_bit(bits, *excluded.begin());
    std::ranges::fill(bits, ~uint64_t{0});
    if (one_is_left_out) clear_bit(bits, *excluded.begin());
  }

  const Program& program_;
  Automaton automaton_;
  std::unordered_map<State, std::shared_ptr<const TokenMask>> masks_;
  std::vector<std::weak_ptr<Cursor>> cursors_;

  std::mutex mutex_;  // guards only `is_held_`, so nobody waits long for it
  std::condition_variable released_;
  bool is_held_ = false;
};

}  // namespace ix::gbnf
