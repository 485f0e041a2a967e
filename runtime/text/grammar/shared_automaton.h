// One automaton and its masks, for all the answers that keep to one grammar.
#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "runtime/text/grammar/token_trie.h"

namespace ix::gbnf {

// Where one answer stands.
struct Cursor {
  std::optional<State> state;  // none before its first use. Only whoever holds the automaton may touch it
  std::string unread_text;     // it comes before the tokens
  std::deque<Token> unread_tokens;
  std::atomic<bool> cancelled = false;
};

// One thread holds it at a time, maybe for seconds.
class SharedAutomaton {
 public:
  explicit SharedAutomaton(const Program& program) : program_(program), automaton_(program) {}

  // The automaton, held for one cursor. Its functions throw what Automaton's do.
  class Session {
   public:
    // A hurried session throws Unfinished rather than wait for another, or work for much over a millisecond.
    Session(SharedAutomaton& shared, const std::shared_ptr<Cursor>& cursor, bool hurried)
        : shared_(shared), cursor_(cursor), hurried_(hurried) {
      std::unique_lock lock(shared.mutex_);
      if (!hurried) shared.released_.wait(lock, [&] { return !shared.is_held_ || cursor->cancelled; });
      if (shared.is_held_) throw Unfinished();
      shared.is_held_ = true;
    }

    Session(const Session&) = delete;
    ~Session() {
      const std::lock_guard lock(shared_.mutex_);
      shared_.is_held_ = false;
      shared_.released_.notify_all();
    }

    // Reads what the cursor has not yet read.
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
      for (; !cursor.unread_text.empty(); cursor.unread_text.erase(0, 1)) {
        begin_work();
        cursor.state = automaton.after(*cursor.state, uint8_t(cursor.unread_text[0]));
      }
      for (; !cursor.unread_tokens.empty(); cursor.unread_tokens.pop_front()) {
        begin_work();
        const Token token = cursor.unread_tokens.front();
        cursor.state = automaton.after(*cursor.state, token, trie.piece(token));
      }
      return *cursor.state;
    }

    bool can_end(const TokenTrie& trie) { return shared_.automaton_.can_end(catch_up(trie)); }

    std::shared_ptr<const TokenBits> allowed_tokens(const TokenTrie& trie) {
      catch_up(trie);
      begin_work();
      return shared_.mask_of(*cursor_->state, trie);
    }

   private:
    static constexpr size_t kHurriedSteps = 1 << 18;

    // Making room renumbers every cursor's state.
    void begin_work() {
      if (shared_.automaton_.is_crowded()) {
        if (hurried_) throw Unfinished();
        shared_.make_room();
      }
      shared_.automaton_.renew_budget(hurried_ ? kHurriedSteps : SIZE_MAX, &cursor_->cancelled);
    }

    SharedAutomaton& shared_;
    std::shared_ptr<Cursor> cursor_;
    bool hurried_;
  };

  // A session of the cursor's soon throws Unfinished, whether it works or waits.
  void cancel(Cursor& cursor) {
    const std::lock_guard lock(mutex_);
    cursor.cancelled = true;
    released_.notify_all();
  }

 private:
  static constexpr size_t kMaxMasks = 512;

  void make_room() {
    std::vector<std::shared_ptr<Cursor>> living;
    std::vector<State> kept;
    for (const std::weak_ptr<Cursor>& each : cursors_)
      if (const std::shared_ptr<Cursor> cursor = each.lock()) {
        living.push_back(cursor);
        kept.push_back(*cursor->state);
      }
    automaton_.keep_only(kept);
    masks_.clear();
    for (size_t i = 0; i < kept.size(); ++i) living[i]->state = kept[i];
  }

  std::shared_ptr<const TokenBits> mask_of(State state, const TokenTrie& trie) {
    if (const auto cached = masks_.find(state); cached != masks_.end()) return cached->second;
    const auto bits = std::make_shared<TokenBits>(trie.readable(automaton_, state));
    add_token_terminals(state, *bits);
    for (const Token token : trie.end_tokens()) (automaton_.can_end(state) ? set_bit : clear_bit)(*bits, token);
    if (masks_.size() == kMaxMasks) masks_.clear();
    return masks_[state] = bits;
  }

  void add_token_terminals(State state, TokenBits& bits) const {
    std::set<Token> excepted;
    for (const Item& item : automaton_.items(state)) {
      const Node& node = program_.nodes[item.node];
      if (node.op == Op::Token) set_bit(bits, node.operand);
      if (node.op == Op::OtherToken) excepted.insert(node.operand);
    }
    if (excepted.empty()) return;
    const bool one_is_left_out = excepted.size() == 1 && !has_bit(bits, *excepted.begin());
    std::ranges::fill(bits, ~uint64_t{0});
    if (one_is_left_out) clear_bit(bits, *excepted.begin());
  }

  const Program& program_;
  Automaton automaton_;
  std::unordered_map<State, std::shared_ptr<const TokenBits>> masks_;
  std::vector<std::weak_ptr<Cursor>> cursors_;

  std::mutex mutex_;  // guards only `is_held_`, so nobody waits long for it
  std::condition_variable released_;
  bool is_held_ = false;
};

}  // namespace ix::gbnf
