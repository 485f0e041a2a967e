// The KV pages: allocated as used, shared by reference count, and kept after use so that no prefix is read twice.
#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "core/token.h"
#include "runtime/engine/cache_scope.h"
#include "runtime/engine/page_pool.h"

namespace ix {

class KvCache {
  struct Page;

 public:
  // A page is known by the one before it and by its own tokens. Serial numbers are never used again.
  using Key = std::pair<uint64_t, std::vector<Token>>;

  // The pages of one sequence, and the tokens whose keys and values they hold.
  class Sequence {
   public:
    Sequence() = default;
    explicit Sequence(CacheScope scope) : scope_(scope), root_(scope.id | kScopeBit) {}

    [[nodiscard]] CacheScope scope() const { return scope_; }
    [[nodiscard]] int size() const { return static_cast<int>(tokens_.size()); }
    [[nodiscard]] std::span<uint8_t* const> table() const { return table_; }
    [[nodiscard]] std::span<const Token> tokens() const { return tokens_; }

    // This empty sequence goes on from the full pages of one in another cache.
    void follow(const Sequence& other) { root_ = other.pages_.back()->serial | kOtherCacheBit; }

   private:
    friend KvCache;
    // They set what a first page follows apart from this cache's serial numbers.
    static constexpr uint64_t kScopeBit = uint64_t{1} << 63, kOtherCacheBit = uint64_t{1} << 62;

    CacheScope scope_;
    uint64_t root_ = kScopeBit;
    std::vector<Token> tokens_;
    std::vector<Page*> pages_;
    std::vector<uint8_t*> table_;
  };

  // At most `capacity` pages exist. Unused ones are recycled before a new one is made, once there are `most_unused`.
  KvCache(size_t page_bytes, int page_tokens, int capacity, int most_unused)
      : page_bytes_(page_bytes),
        page_tokens_(page_tokens),
        capacity_(capacity),
        most_unused_(most_unused),
        memory_(page_bytes) {}

  // In the next four, the sequence holds a start of `tokens`.

  // Completes the sequence's last page with a known one, if there is one.
  bool take_page(Sequence& sequence, std::span<const Token> tokens) {
    const std::optional<Key> key = next_key(sequence, tokens);
    const auto entry = key ? index_.find(*key) : index_.end();
    if (entry == index_.end()) return false;
    const size_t index = sequence.size() / page_tokens_;
    hold(entry->second);
    if (index < sequence.pages_.size()) {
      replace(sequence, index, entry->second);
    } else {
      append(sequence, entry->second);
    }
    sequence.tokens_.resize(index * page_tokens_);
    sequence.tokens_.insert(sequence.tokens_.end(), key->second.begin(), key->second.end());
    return true;
  }

  // Adds a page that `fill(memory)` has from elsewhere, unless that returns false. The sequence ends with a full page.
  template <class Fill>
  bool fill_page(Sequence& sequence, std::span<const Token> tokens, const Fill& fill) {
    Page* page = allocate();
    if (page == nullptr) return false;
    if (!fill(page->memory)) return drop(page), false;
    append(sequence, page);
    extend(sequence, tokens.subspan(sequence.size(), page_tokens_));
    return true;
  }

  // Starts the sequence's next page with the known one that matches furthest. Call it when take_page has failed.
  void take_part(Sequence& sequence, std::span<const Token> tokens) {
    if (sequence.pages_.size() * page_tokens_ != sequence.tokens_.size()) return;
    tokens = tokens.subspan(sequence.size(), std::min<size_t>(page_tokens_, tokens.size() - sequence.size()));
    auto [page, matched] = closest(key_of(sequence, sequence.pages_.size(), tokens));
    if (matched == 0) return;
    hold(page);
    if ((page = writable(page, matched)) == nullptr) return;
    append(sequence, page);
    sequence.tokens_.insert(sequence.tokens_.end(), tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(matched));
  }

  // Of the page that the sequence is to complete next; nothing if the tokens end before that page does.
  [[nodiscard]] std::optional<Key> next_key(const Sequence& sequence, std::span<const Token> tokens) const {
    const size_t index = sequence.size() / page_tokens_;
    if (tokens.size() < (index + 1) * page_tokens_) return std::nullopt;
    return key_of(sequence, index, tokens.subspan(index * page_tokens_, page_tokens_));
  }

  // Another hold on a sequence's full pages, which never change.
  Sequence share(const Sequence& sequence) {
    Sequence copy(sequence.scope_);
    while (take_page(copy, sequence.tokens_)) {
    }
    return copy;
  }

  // Makes room for `count` more tokens. False if every page is in use.
  [[nodiscard]] bool reserve(Sequence& sequence, int count) {
    while (sequence.pages_.size() * page_tokens_ < sequence.tokens_.size() + count) {
      Page* page = allocate();
      if (page == nullptr) return false;
      append(sequence, page);
    }
    return true;
  }

  // Records tokens that the model has written. Full pages become known at once.
  void extend(Sequence& sequence, std::span<const Token> tokens) {
    const size_t first = sequence.size() / page_tokens_;
    sequence.tokens_.insert(sequence.tokens_.end(), tokens.begin(), tokens.end());
    for (size_t page = first; page < sequence.tokens_.size() / page_tokens_; ++page) publish(sequence, page);
  }

  void release(Sequence& sequence) {
    if (sequence.size() % page_tokens_ != 0) publish(sequence, sequence.size() / page_tokens_);
    // Last first: a prefix then outlives what follows it.
    std::for_each(sequence.pages_.rbegin(), sequence.pages_.rend(), [&](Page* page) { drop(page); });
    sequence = Sequence(sequence.scope_);
  }

  [[nodiscard]] int pages_in_use() const { return static_cast<int>(pages_.size() - unused_.size() - free_.size()); }
  [[nodiscard]] int pages_kept() const { return static_cast<int>(unused_.size()); }

 private:
  using Index = std::map<Key, Page*>;

  struct Page {
    uint8_t* memory = nullptr;
    int users = 0;
    uint64_t serial = 0;  // 0 unless it is in the index
    Index::iterator entry;
    std::list<Page*>::iterator place;  // in unused_
  };

  static Key key_of(const Sequence& sequence, size_t page, std::span<const Token> tokens) {
    return {page == 0 ? sequence.root_ : sequence.pages_[page - 1]->serial, {tokens.begin(), tokens.end()}};
  }

  static void append(Sequence& sequence, Page* page) {
    sequence.pages_.push_back(page);
    sequence.table_.push_back(page->memory);
  }

  // In sorted order, the longest common prefix is with a neighbour.
  [[nodiscard]] std::pair<Page*, size_t> closest(const Key& key) const {
    std::pair<Page*, size_t> best = {nullptr, 0};
    const auto consider = [&](const Index::value_type& entry) {
      const std::vector<Token>&own = key.second, &other = entry.first.second;
      const size_t common = std::mismatch(own.begin(), own.end(), other.begin(), other.end()).first - own.begin();
      if (entry.first.first == key.first && common > best.second) best = {entry.second, common};
    };
    const auto after = index_.lower_bound(key);
    if (after != index_.begin()) consider(*std::prev(after));
    if (after != index_.end()) consider(*after);
    return best;
  }

  // Trades a held page for one with the same first tokens that nobody else can see. Null if there is no room.
  Page* writable(Page* page, size_t matched) {
    const bool alone = page->users == 1;
    Page* copy = alone && page->entry->first.second.size() == matched ? nullptr : allocate();
    if (copy == nullptr && alone) {
      forget(page);
      return page;
    }
    if (copy != nullptr) std::memcpy(copy->memory, page->memory, page_bytes_);
    drop(page);
    return copy;
  }

  void publish(Sequence& sequence, size_t index) {
    const auto tokens = std::span(sequence.tokens_).subspan(index * page_tokens_);
    Page* page = sequence.pages_[index];
    const auto [entry, added] =
        index_.emplace(key_of(sequence, index, tokens.first(std::min<size_t>(page_tokens_, tokens.size()))), page);
    if (added) {
      page->entry = entry, page->serial = ++serials_;
      return;
    }
    // Another sequence computed the same page, to the bit.
    hold(entry->second);
    replace(sequence, index, entry->second);
  }

  void replace(Sequence& sequence, size_t index, Page* held) {
    drop(std::exchange(sequence.pages_[index], held));
    sequence.table_[index] = held->memory;
  }

  void forget(Page* page) {
    index_.erase(page->entry);
    page->serial = 0;
  }

  void hold(Page* page) {
    if (page->users++ == 0) unused_.erase(page->place);
  }

  void drop(Page* page) {
    if (--page->users > 0) return;
    if (page->serial == 0) return free_.push_back(page);
    page->place = unused_.insert(unused_.end(), page);
  }

  Page* allocate() {
    const bool may_grow = free_.empty() && pages_.size() < capacity_ && unused_.size() <= most_unused_;
    if (uint8_t* memory = may_grow ? memory_.add() : nullptr) {
      free_.push_back(&pages_.emplace_back());
      pages_.back().memory = memory;
    }
    if (free_.empty() && unused_.empty()) return nullptr;
    if (free_.empty()) {
      forget(unused_.front());
      free_.push_back(unused_.front());
      unused_.pop_front();
    }
    Page* page = free_.back();
    free_.pop_back();
    page->users = 1;
    return page;
  }

  const size_t page_bytes_, page_tokens_, capacity_, most_unused_;
  PageMemory memory_;
  std::deque<Page> pages_;
  std::vector<Page*> free_;
  std::list<Page*> unused_;  // known but not held, the longest unused first
  Index index_;
  uint64_t serials_ = 0;
};

}  // namespace ix
