// Allocators of pages of one size, which take memory from the system as it is needed.
#pragma once

#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "core/features.h"
#include "runtime/platform/memory.h"

namespace ix {

// Is told before a page is copied. It may be empty.
using CopyObserver = std::function<void(uint8_t* from, uint8_t* to)>;

inline void copy_page(uint8_t* from, uint8_t* to, size_t bytes, const CopyObserver& observer) {
  if (kSpansHosts && observer) observer(from, to);
  std::memcpy(to, from, bytes);
}

// It only grows, a slab of pages at a time.
class PageMemory {
 public:
  explicit PageMemory(size_t page_bytes) : page_bytes_(page_bytes) {}

  [[nodiscard]] size_t pages() const { return pages_; }

  // Null if the system has no more, or so little that the rest of the program needs it.
  uint8_t* add() {
    constexpr size_t kSlabBytes = size_t{16} << 20;
    constexpr size_t kLeftForRequests = size_t{32} << 20;  // a slab is never given back
    const size_t slab_pages = std::max<size_t>(1, kSlabBytes / page_bytes_), slot = pages_ % slab_pages;
    if (slot == 0) {
      const size_t margin = slabs_.empty() ? kSlabBytes / 4 : kLeftForRequests;  // without a first slab, nothing runs
      if (!os::can_allocate(slab_pages * page_bytes_ + margin)) return nullptr;
      slabs_.emplace_back(slab_pages * page_bytes_);
    }
    ++pages_;
    return slabs_.back().data() + slot * page_bytes_;
  }

 private:
  size_t page_bytes_, pages_ = 0;
  std::vector<Memory> slabs_;
};

// A page goes back to its pool when its last holder lets go. Only for one thread.
using SharedPage = std::shared_ptr<uint8_t>;

// For recurrent states and sliding-window pages, which have no index.
class PagePool {
 public:
  PagePool(size_t bytes, int capacity)
      : page_bytes(bytes), capacity_(capacity), store_(std::make_shared<Store>(Store{PageMemory(bytes), {}})) {}

  const size_t page_bytes;

  // Null if all are held.
  SharedPage allocate() {
    std::vector<uint8_t*>& free = store_->free;
    const bool may_grow = free.empty() && store_->memory.pages() < capacity_;
    if (uint8_t* added = may_grow ? store_->memory.add() : nullptr) free.push_back(added);
    if (free.empty()) return nullptr;
    uint8_t* page = free.back();
    free.pop_back();
    return {page, [store = store_](uint8_t* returned) { store->free.push_back(returned); }};
  }

 private:
  struct Store {
    PageMemory memory;
    std::vector<uint8_t*> free;
  };

  size_t capacity_;
  std::shared_ptr<Store> store_;
};

}  // namespace ix
