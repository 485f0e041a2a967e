// The KV cache manager: all the memory that a sequence has in one model. That is KV pages, and for sliding-window and
// recurrent layers a state (state_cache.h).
//
// With a turbo cache the main pages are sealed blocks, and the block that is being filled lies in open pages, which
// have a PagedCache of their own. An open page depends only on what comes before it, so a sequence can always resume
// from the end of a block.
#pragma once

#include <cassert>
#include <optional>

#include "runtime/engine/kv/paged_cache.h"
#include "runtime/engine/kv/state_cache.h"
#include "runtime/model/batch.h"

namespace ix {

// How much may stay cached that no sequence holds.
struct PrefixCacheLimits {
  int pages = 0, open_pages = 0, checkpoints = StateCache::kMinCheckpoints;
  size_t checkpoint_bytes = SIZE_MAX;
};

// Functions that PagedCache also has mean the same here. Unless a name says otherwise, pages are main pages.
class KvManager {
 public:
  struct Sequence {
    PagedCache::Sequence main, open;
    StateCache::RunningState running_state = {};

    static Sequence in(CacheScope scope) { return {PagedCache::Sequence(scope), PagedCache::Sequence(scope)}; }

    [[nodiscard]] CacheScope scope() const { return main.scope(); }
    [[nodiscard]] int size() const { return main.size() + open.size(); }
  };

  KvManager(const MemoryPlan& plan, const PrefixCacheLimits& limits)
      : plan_(plan), main_(plan.page_bytes, plan.page_tokens, plan.pages, limits.pages) {
    if (plan.open_pages > 0) open_.emplace(plan.open_page_bytes, kPageTokens, plan.open_pages, limits.open_pages);
    if (plan.has_states()) states_.emplace(plan, limits.checkpoints, limits.checkpoint_bytes);
  }

  void observe_copies(const CopyObserver& observer) {
    main_.on_copy = observer;
    if (open_) open_->on_copy = observer;
    if (states_) states_->on_copy = observer;
  }

  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] bool has_states() const { return states_.has_value(); }
  [[nodiscard]] StateCache& states() { return states_.value(); }
  [[nodiscard]] int pages_in_use() const { return main_.pages_in_use(); }
  [[nodiscard]] int open_pages_in_use() const { return open_ ? open_->pages_in_use() : 0; }
  [[nodiscard]] int pages_cached() const { return main_.pages_cached(); }

  // With no more sequences than this, open pages and recurrent states never run out.
  [[nodiscard]] int max_sequences() const {
    return std::min(open_ ? plan_.open_pages / kTurboBlockPages : INT32_MAX,
                    plan_.state_bytes > 0 ? plan_.states : INT32_MAX);
  }

  [[nodiscard]] int missing_pages(const Sequence& sequence, size_t tokens) const {
    return plan_.pages_for(tokens) - static_cast<int>(sequence.main.table().size());
  }

  // A step never goes past the end of a turbo block, or past a planned checkpoint of a recurrent state.
  [[nodiscard]] int max_step_tokens(const Sequence& sequence) const {
    return std::min(open_ ? kTurboBlockTokens - sequence.open.size() : INT32_MAX,
                    states_ ? states_->max_step_tokens(sequence.running_state, sequence.size()) : INT32_MAX);
  }

  // The model's input for the sequence's next tokens, of which the last `drafts` are draft tokens. In a draft model,
  // `earlier_drafts` more lie between the sequence and these tokens, computed but never recorded.
  [[nodiscard]] Span span(const Sequence& sequence, std::span<const Token> tokens, int logits, int drafts,
                          int earlier_drafts = 0) const {
    assert(!tokens.empty() && logits <= std::ssize(tokens) && drafts <= std::ssize(tokens));
    const StateCache::State& state = sequence.running_state.state;
    const int cache_index = sequence.size() + earlier_drafts;
    return {.tokens = tokens,
            .position = cache_index,  // every token of a text advances RoPE by one
            .cache_index = cache_index,
            .pages = open_ ? sequence.open.table() : sequence.main.table(),
            .logits = logits,
            .sealed_blocks = open_ ? sequence.main.table() : std::span<uint8_t* const>(),
            .windows = sequence.running_state.window_table,
            .state = state.recurrent.get(),
            .drafts_to_replay = state.drafts_to_replay + earlier_drafts,
            .unverified_tokens = drafts + earlier_drafts,
            .long_rope = sequence.scope().has_long_rope()};
  }

  // Moves the sequence on to the longest cached prefix of `content` that it can resume from. reuse_pages(sequence,
  // content) does that for the pages alone. `reusable_prefix` is where a later prompt is likely to diverge.
  template <class ReusePages>
  void reuse_prefix(Sequence& sequence, Content content, int reusable_prefix, const ReusePages& reuse_pages) {
    if (!states_) return reuse_pages(sequence, content);
    // It takes both a checkpoint and all the pages before it, and either may have been evicted without the other.
    StateCache::Match match = states_->match(sequence.scope(), content);
    const int common = match.common;
    while (match.length > sequence.size()) {
      Sequence longer = Sequence::in(sequence.scope());
      reuse_pages(longer, content.first(match.length));
      const int reached = longer.size();
      if (reached == match.length) {
        resume(sequence, std::move(longer), match);
        break;
      }
      discard(longer);
      match = states_->match(sequence.scope(), content.first(reached));
    }
    states_->plan_checkpoints(sequence.running_state, sequence.size(), reusable_prefix, common);
  }

  // The next three move the pages alone, not the state.

  bool reuse_page(Sequence& sequence, Content content) {
    if (!main_.reuse_page(sequence.main, content)) return false;
    open_next_block(sequence);
    return true;
  }

  template <class Load>
  bool load_page(Sequence& sequence, Content content, const Load& load) {
    if (!main_.load_page(sequence.main, content, load)) return false;
    open_next_block(sequence);
    return true;
  }

  void reuse_partial_page(Sequence& sequence, Content content) {
    if (!open_) return main_.reuse_partial_page(sequence.main, content);
    // A block's last token is left to be computed, since only a step seals a block.
    content = content.subspan(sequence.main.size());
    content = content.first(std::min<size_t>(kTurboBlockTokens - 1, content.size()));
    while (open_->reuse_page(sequence.open, content)) continue;
    open_->reuse_partial_page(sequence.open, content);
  }

  [[nodiscard]] std::optional<PagedCache::Key> next_key(const Sequence& sequence, Content content) const {
    if (std::ssize(content) < sequence.size()) return std::nullopt;
    return open_ ? open_->next_key(sequence.open, content.subspan(sequence.main.size()))
                 : main_.next_key(sequence.main, content);
  }

  Sequence share(const Sequence& sequence) { return {main_.share(sequence.main), {}}; }

  [[nodiscard]] bool reserve(Sequence& sequence, int count) {
    if (open_) {
      if (!open_->reserve(sequence.open, count)) return false;
      const bool fills_block = sequence.open.size() + count >= kTurboBlockTokens;
      if (fills_block && !main_.reserve(sequence.main, kTurboBlockTokens)) return false;
    } else if (!main_.reserve(sequence.main, count)) {
      return false;
    }
    return !states_ || states_->reserve(sequence.running_state, sequence.main.table().size());
  }

  // The last `accepted` of these tokens were draft tokens in their span.
  void extend(Sequence& sequence, Content content, int accepted = 0) {
    if (open_) {
      open_->extend(sequence.open, content);
      assert(sequence.open.size() <= kTurboBlockTokens);
    } else {
      main_.extend(sequence.main, content);
    }
    if (sequence.open.size() == kTurboBlockTokens) {
      main_.extend(sequence.main, sequence.open.content());
      open_next_block(sequence);
    }
    if (!states_) return;
    states_->advance(sequence.running_state, sequence.scope(), sequence.size(), accepted,
                     [&] { return content_of(sequence); });
  }

  // Empties the sequence, and keeps its state as a checkpoint.
  void release(Sequence& sequence) {
    if (states_) states_->retire(sequence.running_state, sequence.scope(), content_of(sequence));
    discard(sequence);
  }

  // Empties the sequence, and drops its state. Its pages stay cached.
  void discard(Sequence& sequence) {
    if (open_) open_->release(sequence.open);
    main_.release(sequence.main);
    sequence.running_state = {};
  }

 private:
  static std::vector<ContentHash> content_of(const Sequence& sequence) {
    std::vector<ContentHash> content(sequence.main.content().begin(), sequence.main.content().end());
    content.insert(content.end(), sequence.open.content().begin(), sequence.open.content().end());
    return content;
  }

  // Replaces the sequence with `longer` and the checkpoint at its end, or empties it if that finds no room.
  void resume(Sequence& sequence, Sequence longer, const StateCache::Match& match) {
    longer.running_state.planned = {sequence.running_state.planned.upper_bound(match.length),
                                    sequence.running_state.planned.end()};
    longer.running_state.is_planned = sequence.running_state.is_planned;
    discard(sequence);
    if (!states_->restore(longer.running_state, match)) return discard(longer);
    sequence = std::move(longer);
  }

  void open_next_block(Sequence& sequence) {
    if (!open_) return;
    open_->release(sequence.open);
    sequence.open.continue_from(sequence.main);
  }

  const MemoryPlan& plan_;
  PagedCache main_;
  std::optional<PagedCache> open_;
  std::optional<StateCache> states_;
};

}  // namespace ix
