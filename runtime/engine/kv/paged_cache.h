// The paged KV cache and its prefix cache index. A page is what vLLM calls a KV block. Pages are allocated on demand,
// shared by reference count, and stay cached after their last use until LRU eviction takes them.
#pragma once

#include <algorithm>
#include <cassert>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/engine/kv/cache_scope.h"
#include "runtime/engine/kv/page_pool.h"
#include "runtime/engine/prompt.h"

namespace ix {

// A page is either private to one sequence, which may write to it, or in the index, where it never changes.
class PagedCache {
  struct Page;

 public:
  // The serial number of the page before, and the page's own content. Serial numbers are never reused and keys are
  // compared in full, so a hit means that the whole prefix is the same.
  using Key = std::pair<uint64_t, std::vector<ContentHash>>;

  // The page table of one sequence, and the content whose keys and values it holds.
  class Sequence {
   public:
    Sequence() = default;
    explicit Sequence(CacheScope scope) : scope_(scope), root_(scope.id | kScopeBit) {}

    [[nodiscard]] CacheScope scope() const { return scope_; }
    [[nodiscard]] int size() const { return static_cast<int>(content_.size()); }
    [[nodiscard]] std::span<uint8_t* const> table() const { return table_; }
    [[nodiscard]] Content content() const { return content_; }

    // Makes this empty sequence the continuation of the full pages of one in another cache.
    void continue_from(const Sequence& other) { root_ = other.pages_.back()->serial | kOtherCacheBit; }

   private:
    friend PagedCache;
    // These keep a root apart from this cache's serial numbers.
    static constexpr uint64_t kScopeBit = uint64_t{1} << 63, kOtherCacheBit = uint64_t{1} << 62;

    CacheScope scope_;
    uint64_t root_ = kScopeBit;  // stands for the page before the first
    std::vector<ContentHash> content_;
    std::vector<Page*> pages_;
    std::vector<uint8_t*> table_;
  };

  // At most `capacity` pages exist. Once more than `max_evictable` are only cached, eviction comes before growth.
  PagedCache(size_t page_bytes, int page_tokens, int capacity, int max_evictable)
      : page_bytes_(page_bytes),
        page_tokens_(page_tokens),
        capacity_(capacity),
        max_evictable_(max_evictable),
        memory_(page_bytes) {}

  CopyObserver on_copy;

  // In the next four, the sequence holds a prefix of `content`.

  // Completes the sequence's last page with a cached one. False on a miss.
  bool reuse_page(Sequence& sequence, Content content) {
    const std::optional<Key> key = next_key(sequence, content);
    const auto entry = key ? index_.find(*key) : index_.end();
    if (entry == index_.end()) return false;
    const size_t index = sequence.size() / page_tokens_;
    ref(entry->second);
    if (index < sequence.pages_.size()) {
      replace(sequence, index, entry->second);
    } else {
      append(sequence, entry->second);
    }
    sequence.content_.resize(index * page_tokens_);
    sequence.content_.insert(sequence.content_.end(), key->second.begin(), key->second.end());
    return true;
  }

  // Adds a full page whose bytes `load(memory)` brings from elsewhere, unless that returns false.
  template <class Load>
  bool load_page(Sequence& sequence, Content content, const Load& load) {
    assert(room(sequence) == 0);
    Page* page = allocate();
    if (page == nullptr) return false;
    if (!load(page->memory)) {
      unref(page);
      return false;
    }
    append(sequence, page);
    extend(sequence, content.subspan(sequence.size(), page_tokens_));
    return true;
  }

  // Starts the sequence's next page with a copy of the cached one that matches furthest. Call it after a miss.
  void reuse_partial_page(Sequence& sequence, Content content) {
    if (room(sequence) > 0) return;
    content = content.subspan(sequence.size(), std::min<size_t>(page_tokens_, content.size() - sequence.size()));
    const auto [cached, matched] = longest_match(key_of(sequence, sequence.pages_.size(), content));
    if (matched == 0) return;
    Page* page = copy_on_write(cached, matched);
    if (page == nullptr) return;
    append(sequence, page);
    content = content.first(matched);
    sequence.content_.insert(sequence.content_.end(), content.begin(), content.end());
  }

  // The key of the page that the sequence completes next; nothing if `content` ends before that page does.
  [[nodiscard]] std::optional<Key> next_key(const Sequence& sequence, Content content) const {
    const size_t index = sequence.size() / page_tokens_;
    if (content.size() < (index + 1) * page_tokens_) return std::nullopt;
    return key_of(sequence, index, content.subspan(index * page_tokens_, page_tokens_));
  }

  // Another reference to each of a sequence's full pages.
  Sequence share(const Sequence& sequence) {
    Sequence copy(sequence.scope_);
    while (reuse_page(copy, sequence.content_)) continue;
    return copy;
  }

  // Makes room for the model to write `count` more tokens. False if every page is in use.
  [[nodiscard]] bool reserve(Sequence& sequence, int count) {
    while (room(sequence) < count) {
      Page* page = allocate();
      if (page == nullptr) return false;
      append(sequence, page);
    }
    assert(std::all_of(sequence.pages_.begin() + sequence.size() / page_tokens_, sequence.pages_.end(), is_private));
    return true;
  }

  // Records what the model has written. Full pages enter the index at once.
  void extend(Sequence& sequence, Content content) {
    assert(std::ssize(content) <= room(sequence));
    const size_t first = sequence.size() / page_tokens_;
    sequence.content_.insert(sequence.content_.end(), content.begin(), content.end());
    for (size_t page = first; page < sequence.content_.size() / page_tokens_; ++page) add_to_index(sequence, page);
  }

  // Empties the sequence. Its pages stay cached, a partial last one too.
  void release(Sequence& sequence) {
    if (sequence.size() % page_tokens_ != 0) add_to_index(sequence, sequence.size() / page_tokens_);
    // The last page goes first, so that a prefix is evicted only after what follows it.
    std::for_each(sequence.pages_.rbegin(), sequence.pages_.rend(), [&](Page* page) { unref(page); });
    sequence = Sequence(sequence.scope_);
  }

  [[nodiscard]] int pages_in_use() const { return static_cast<int>(pages_.size() - evictable_.size() - free_.size()); }
  [[nodiscard]] int pages_cached() const { return static_cast<int>(evictable_.size()); }

 private:
  using Index = std::map<Key, Page*>;

  struct Page {
    uint8_t* memory = nullptr;
    int ref_count = 0;
    uint64_t serial = 0;  // 0 unless it is in the index
    Index::iterator entry;
    std::list<Page*>::iterator lru_entry;  // in evictable_
  };

  static bool is_private(const Page* page) { return page->ref_count == 1 && page->serial == 0; }

  // How many more tokens the sequence's pages hold.
  [[nodiscard]] int room(const Sequence& sequence) const {
    return static_cast<int>(sequence.pages_.size() * page_tokens_) - sequence.size();
  }

  static Key key_of(const Sequence& sequence, size_t page, Content content) {
    return {page == 0 ? sequence.root_ : sequence.pages_[page - 1]->serial, {content.begin(), content.end()}};
  }

  static void append(Sequence& sequence, Page* page) {
    sequence.pages_.push_back(page);
    sequence.table_.push_back(page->memory);
  }

  void replace(Sequence& sequence, size_t index, Page* page) {
    unref(sequence.pages_[index]);
    sequence.pages_[index] = page;
    sequence.table_[index] = page->memory;
  }

  // The index is sorted, so the longest common prefix is with one of the key's two neighbours.
  [[nodiscard]] std::pair<Page*, size_t> longest_match(const Key& key) const {
    std::pair<Page*, size_t> best = {nullptr, 0};
    const auto consider = [&](const Index::value_type& entry) {
      const auto& [parent, content] = entry.first;
      const size_t common = common_prefix(key.second, content);
      if (parent == key.first && common > best.second) best = {entry.second, common};
    };
    const auto after = index_.lower_bound(key);
    if (after != index_.begin()) consider(*std::prev(after));
    if (after != index_.end()) consider(*after);
    return best;
  }

  // A private page with the first `matched` tokens of a cached one, or null if there is no room. An evictable page is
  // taken out of the index instead of copied if that loses nothing, or if there is no other way.
  Page* copy_on_write(Page* page, size_t matched) {
    ref(page);
    const bool is_unshared = page->ref_count == 1;
    const bool matches_whole = page->entry->first.second.size() == matched;
    Page* copy = is_unshared && matches_whole ? nullptr : allocate();
    if (copy == nullptr && is_unshared) {
      remove_from_index(page);
      return page;
    }
    if (copy != nullptr) copy_page(page->memory, copy->memory, page_bytes_, on_copy);
    unref(page);
    return copy;
  }

  void add_to_index(Sequence& sequence, size_t index) {
    const Content rest = sequence.content().subspan(index * page_tokens_);
    Page* page = sequence.pages_[index];
    assert(is_private(page));
    const auto [entry, is_new] =
        index_.emplace(key_of(sequence, index, rest.first(std::min<size_t>(page_tokens_, rest.size()))), page);
    if (is_new) {
      page->entry = entry;
      page->serial = ++last_serial_;
      return;
    }
    // Another sequence computed the same page, and the two are equal to the bit, so one copy is enough.
    ref(entry->second);
    replace(sequence, index, entry->second);
  }

  void remove_from_index(Page* page) {
    assert(page->serial != 0 && page->ref_count <= 1);
    index_.erase(page->entry);
    page->serial = 0;
  }

  void ref(Page* page) {
    assert(page->serial != 0);  // only pages in the index are shared
    if (page->ref_count == 0) evictable_.erase(page->lru_entry);
    ++page->ref_count;
  }

  void unref(Page* page) {
    assert(page->ref_count > 0);
    --page->ref_count;
    if (page->ref_count > 0) return;
    if (page->serial == 0) return free_.push_back(page);
    page->lru_entry = evictable_.insert(evictable_.end(), page);
  }

  void evict() {
    remove_from_index(evictable_.front());
    free_.push_back(evictable_.front());
    evictable_.pop_front();
  }

  // A private page, or null if every page is in use.
  Page* allocate() {
    const bool may_grow = free_.empty() && pages_.size() < capacity_ && evictable_.size() <= max_evictable_;
    if (uint8_t* memory = may_grow ? memory_.add() : nullptr) {
      free_.push_back(&pages_.emplace_back());
      pages_.back().memory = memory;
    }
    if (free_.empty() && evictable_.empty()) return nullptr;
    if (free_.empty()) evict();
    Page* page = free_.back();
    free_.pop_back();
    assert(page->ref_count == 0 && page->serial == 0);
    page->ref_count = 1;
    return page;
  }

  const size_t page_bytes_, page_tokens_, capacity_, max_evictable_;
  PageMemory memory_;
  std::deque<Page> pages_;
  std::vector<Page*> free_;
  std::list<Page*> evictable_;  // in the index with no reference, the least recently used first
  Index index_;
  uint64_t last_serial_ = 0;
};

}  // namespace ix
