// All of a sequence's KV memory. With a turbo cache that is sealed blocks and then a few open pages, each in a cache of
// its own; otherwise it is pages alone.
//
// An open page depends only on the blocks and pages before it, so a sequence can always go on from a block's end.
#pragma once

#include <optional>

#include "runtime/engine/kv_cache.h"
#include "runtime/model/batch.h"
#include "runtime/model/model.h"

namespace ix {

// Its functions are KvCache's. Pages are counted in the larger kind.
class KvStore {
 public:
  struct Sequence {
    KvCache::Sequence main, open;

    [[nodiscard]] int size() const { return main.size() + open.size(); }
  };

  KvStore(const MemoryPlan& plan, int most_unused, int most_unused_open)
      : plan_(plan), main_(plan.page, plan.page_tokens, plan.pages, most_unused) {
    if (plan.open_pages > 0) open_.emplace(plan.open_page, kPageTokens, plan.open_pages, most_unused_open);
  }

  [[nodiscard]] int page_tokens() const { return plan_.page_tokens; }
  // Open pages then never run out.
  [[nodiscard]] int most_sequences() const { return open_ ? plan_.open_pages / kBlockPages : INT32_MAX; }
  [[nodiscard]] int pages_in_use() const { return main_.pages_in_use(); }
  [[nodiscard]] int open_pages_in_use() const { return open_ ? open_->pages_in_use() : 0; }
  [[nodiscard]] int pages_kept() const { return main_.pages_kept(); }

  [[nodiscard]] int missing_pages(const Sequence& sequence, size_t tokens) const {
    return plan_.pages_for(tokens) - static_cast<int>(sequence.main.table().size());
  }

  // A step never goes past the end of a block.
  [[nodiscard]] int most_in_step(const Sequence& sequence) const {
    return open_ ? kBlockTokens - sequence.open.size() : INT32_MAX;
  }

  [[nodiscard]] Span span(const Sequence& sequence, std::span<const Token> tokens, int logits) const {
    if (!open_) return {tokens, sequence.size(), sequence.main.table(), logits};
    return {tokens, sequence.size(), sequence.open.table(), logits, sequence.main.table()};
  }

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
    if (!open_) return main_.reserve(sequence.main, count);
    return open_->reserve(sequence.open, count) &&
           (count < most_in_step(sequence) || main_.reserve(sequence.main, kBlockTokens));
  }

  void extend(Sequence& sequence, std::span<const Token> tokens) {
    if (!open_) return main_.extend(sequence.main, tokens);
    open_->extend(sequence.open, tokens);
    if (sequence.open.size() < kBlockTokens) return;
    main_.extend(sequence.main, sequence.open.tokens());
    reopen(sequence);
  }

  void release(Sequence& sequence) {
    if (open_) open_->release(sequence.open);
    main_.release(sequence.main);
  }

 private:
  bool reopen(Sequence& sequence) {
    if (!open_) return true;
    open_->release(sequence.open);
    sequence.open.follow(sequence.main);
    return true;
  }

  const MemoryPlan& plan_;
  KvCache main_;
  std::optional<KvCache> open_;
};

}  // namespace ix
