// Large allocations, and the paging of mapped files.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "core/error.h"
#include "runtime/platform/os.h"

namespace ix {

struct OutOfMemory : Error {
  using Error::Error;
};

// Zeroed memory that costs nothing until it is touched, in huge pages where the system has them.
class Memory {
 public:
  Memory() = default;
  explicit Memory(size_t bytes, bool huge_pages = true) : size_(bytes + kHugePage) {
    start_ = os::allocate(size_);
    // Under `ulimit -d`, what a large request has freed may still be the heap's, and count against the limit.
    is_on_heap_ = start_ == nullptr;
    if (is_on_heap_) start_ = std::calloc(size_, 1);
    if (start_ == nullptr)
      fail<OutOfMemory>("cannot allocate {} MiB: {}; use a smaller model or context", bytes >> 20,
                        std::strerror(errno));
    os::set_huge_pages(data(), bytes, huge_pages);
  }
  Memory(Memory&& other) noexcept { *this = std::move(other); }
  Memory& operator=(Memory&& other) noexcept {
    std::swap(start_, other.start_);
    std::swap(size_, other.size_);
    std::swap(is_on_heap_, other.is_on_heap_);
    return *this;
  }
  ~Memory() {
    if (is_on_heap_) {
      std::free(start_);
    } else if (start_ != nullptr) {
      os::deallocate(start_, size_);
    }
  }

  // Aligned to a huge page.
  [[nodiscard]] uint8_t* data() const {
    return static_cast<uint8_t*>(start_) + -reinterpret_cast<uintptr_t>(start_) % kHugePage;
  }
  [[nodiscard]] size_t size() const { return start_ == nullptr ? 0 : size_ - kHugePage; }

 private:
  static constexpr size_t kHugePage = sizeof(void*) < 8 ? 64 : size_t{2} << 20;  // WebAssembly has none
  void* start_ = nullptr;
  size_t size_ = 0;
  bool is_on_heap_ = false;
};

// Maps a file's pages in one call, which is quicker than a fault for each.
inline void load_file_pages(std::span<const uint8_t> bytes) { os::advise(bytes, os::Paging::Load); }

// Only for mapped files: the pages stay readable, but leave the resident set.
inline void release_file_pages(std::span<const uint8_t> bytes) { os::advise(bytes, os::Paging::Release); }

inline void lock_pages(std::span<const uint8_t> bytes) {
  if (!os::lock_pages(bytes))
    fail("cannot lock the weights in memory: {}; raise `ulimit -l` or drop --mlock", std::strerror(errno));
}

}  // namespace ix
