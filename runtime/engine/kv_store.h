// All of a sequence's KV memory. With a turbo cache that is sealed blocks and then a few open pages, each in a cache of
// its own; otherwise it is pages alone. Windowed and recurrent layers add a state.
//
// An open page depends only on the blocks and pages before it, so a sequence can always go on from a block's end.
#pragma once

#include <optional>

#include "runtime/engine/kv_cache.h"
#include "runtime/engine/state_cache.h"
#include "runtime/model/batch.h"
#include "runtime/model/model.h"

namespace ix {

// How much is kept that no sequence holds.
struct Keeping {
  int pages = 0, open_pages = 0, checkpoints = StateCache::kLeastKept;
  size_t checkpoint_bytes = SIZE_MAX;
};

// Most of its functions are KvCache's. Pages are counted in the larger kind.
class KvStore {
 public:
  struct Sequence {
    KvCache::Sequence main, open;
    StateCache::Live carried = {};

    static Sequence in(CacheScope scope) { return {KvCache::Sequence(scope), KvCache::Sequence(scope)}; }

    [[nodiscard]] CacheScope scope() const { return main.scope(); }
    [[nodiscard]] int size() const { return main.size() + open.size(); }
  };

  KvStore(const MemoryPlan& plan, const Keeping& kept)
      : plan_(plan), main_(plan.page, plan.page_tokens, plan.pages, kept.pages) {
    if (plan.open_pages > 0) open_.emplace(plan.open_page, kPageTokens, plan.open_pages, kept.open_pages);
    if (plan.has_states()) states_.emplace(plan, kept.checkpoints, kept.checkpoint_bytes);
  }

  [[nodiscard]] bool has_states() const { return states_.has_value(); }
  [[nodiscard]] StateCache& states() { return states_.value(); }

  [[nodiscard]] int page_tokens() const { return plan_.page_tokens; }
  // Open pages and recurrent states then never run out.
  [[nodiscard]] int most_sequences() const {
    return std::min(open_ ? plan_.open_pages / kBlockPages : INT32_MAX, plan_.state > 0 ? plan_.states : INT32_MAX);
  }
  [[nodiscard]] int pages_in_use() const { return main_.pages_in_use(); }
  [[nodiscard]] int open_pages_in_use() const { return open_ ? open_->pages_in_use() : 0; }
  [[nodiscard]] int pages_kept() const { return main_.pages_kept(); }

  [[nodiscard]] int missing_pages(const Sequence& sequence, size_t tokens) const {
    return plan_.pages_for(tokens) - static_cast<int>(sequence.main.table().size());
  }

  // A step never goes past the end of a block.
  [[nodiscard]] int most_in_step(const Sequence& sequence) const {
    return std::min(open_ ? kBlockTokens - sequence.open.size() : INT32_MAX,
                    states_ ? states_->most_in_step(sequence.carried, sequence.size()) : INT32_MAX);
  }

  // The last `guesses` of the tokens may be left out of the sequence. So may the `ahead` guesses before them, which
  // earlier steps have read.
  [[nodiscard]] Span span(const Sequence& sequence, std::span<const Token> tokens, int logits, int guesses = 0,
                          int ahead = 0) const {
    const StateCache::State& state = sequence.carried.state;
    return {.tokens = tokens,
            .position = sequence.size() + ahead,
            .pages = open_ ? sequence.open.table() : sequence.main.table(),
            .logits = logits,
            .blocks = open_ ? sequence.main.table() : std::span<uint8_t* const>(),
            .windows = sequence.carried.table,
            .state = state.recurrent.get(),
            .pending = state.pending + ahead,
            .tentative = guesses + ahead,
            .long_rope = sequence.scope().has_long_rope()};
  }

  // Takes over what is known of a start of `tokens`. take(sequence, some tokens) does so for the pages alone. `fork` is
  // where a later prompt is likely to part from these tokens.
  template <class Take>
  void catch_up(Sequence& sequence, std::span<const Token> tokens, int fork, const Take& take) {
    if (!states_) return take(sequence, tokens);
    StateCache::Match match = states_->match(sequence.scope(), tokens);
    const int common = match.common;
    while (match.position > sequence.size()) {
      Sequence further = Sequence::in(sequence.scope());
      take(further, tokens.first(match.position));
      const int reached = further.size();
      if (reached == match.position) {
        further.carried.marks = {sequence.carried.marks.upper_bound(reached), sequence.carried.marks.end()};
        further.carried.is_planned = sequence.carried.is_planned;
        discard(sequence);
        states_->restore(further.carried, match) ? void(sequence = std::move(further)) : discard(further);
        break;
      }
      discard(further);
      match = states_->match(sequence.scope(), tokens.first(reached));
    }
    states_->plan(sequence.carried, sequence.size(), fork, common);
  }

  // The next three move the pages alone.

  bool take_page(Sequence& sequence, std::span<const Token> tokens) {
    return main_.take_page(sequence.main, tokens) && reopen(sequence);
  }

  template <class Fill>
  bool fill_page(Sequence& sequence, std::span<const Token> tokens, const Fill& fill) {
    return main_.fill_page(sequence.main, tokens, fill) && reopen(sequence);
  }

  // It leaves a block's last token, since only a step seals a block.
  void take_part(Sequence& sequence, std::span<const Token> tokens) {
    if (!open_) return main_.take_part(sequence.main, tokens);
    tokens =
        tokens.subspan(sequence.main.size(), std::min<size_t>(kBlockTokens - 1, tokens.size() - sequence.main.size()));
    while (open_->take_page(sequence.open, tokens)) {
    }
    open_->take_part(sequence.open, tokens);
  }

  [[nodiscard]] std::optional<KvCache::Key> next_key(const Sequence& sequence, std::span<const Token> tokens) const {
    if (std::ssize(tokens) < sequence.size()) return std::nullopt;
    return open_ ? open_->next_key(sequence.open, tokens.subspan(sequence.main.size()))
                 : main_.next_key(sequence.main, tokens);
  }

  Sequence share(const Sequence& sequence) { return {main_.share(sequence.main), {}}; }

  [[nodiscard]] bool reserve(Sequence& sequence, int count) {
    const bool has_pages =
        !open_ ? main_.reserve(sequence.main, count)
               : open_->reserve(sequence.open, count) &&
                     (sequence.open.size() + count < kBlockTokens || main_.reserve(sequence.main, kBlockTokens));
    return has_pages && (!states_ || states_->reserve(sequence.carried, sequence.main.table().size()));
  }

  // The last `guesses` of the tokens were guesses in their span.
  void extend(Sequence& sequence, std::span<const Token> tokens, int guesses = 0) {
    open_ ? open_->extend(sequence.open, tokens) : main_.extend(sequence.main, tokens);
    if (sequence.open.size() == kBlockTokens) main_.extend(sequence.main, sequence.open.tokens()), reopen(sequence);
    if (states_)
      states_->advance(sequence.carried, sequence.scope(), sequence.size(), guesses,
                       [&] { return tokens_of(sequence); });
  }

  void release(Sequence& sequence) {
    if (states_) states_->retire(sequence.carried, sequence.scope(), tokens_of(sequence));
    discard(sequence);
  }

  // Without keeping its state.
  void discard(Sequence& sequence) {
    if (open_) open_->release(sequence.open);
    main_.release(sequence.main);
    sequence.carried = {};
  }

 private:
  static std::vector<Token> tokens_of(const Sequence& sequence) {
    std::vector<Token> tokens(sequence.main.tokens().begin(), sequence.main.tokens().end());
    tokens.insert(tokens.end(), sequence.open.tokens().begin(), sequence.open.tokens().end());
    return tokens;
  }

  bool reopen(Sequence& sequence) {
    if (!open_) return true;
    open_->release(sequence.open);
    sequence.open.follow(sequence.main);
    return true;
  }

  const MemoryPlan& plan_;
  KvCache main_;
  std::optional<KvCache> open_;
  std::optional<StateCache> states_;
};

}  // namespace ix
