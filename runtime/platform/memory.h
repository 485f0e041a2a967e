// Large allocations, the paging of mapped files, and how much memory is available.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "core/error.h"
#include "runtime/platform/cgroups.h"

namespace ix {

struct OutOfMemory : Error {
  using Error::Error;
};

// Zeroed memory that costs nothing until it is touched, in huge pages where the system has them.
class Memory {
 public:
  Memory() = default;
  explicit Memory(size_t bytes, [[maybe_unused]] bool huge_pages = true) : size_(bytes + kHugePage) {
    start_ = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    // Under `ulimit -d`, what a large request has freed may still be the heap's, and count against the limit.
    is_on_heap_ = start_ == MAP_FAILED;
    if (is_on_heap_) start_ = std::calloc(size_, 1);
    if (start_ == nullptr)
      fail<OutOfMemory>("cannot allocate {} MiB: {}; use a smaller model or context", bytes >> 20,
                        std::strerror(errno));
#ifdef MADV_HUGEPAGE
    madvise(data(), bytes, huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#endif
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
      munmap(start_, size_);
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

// Whether the process's limits (`ulimit -d` and `-v`, strict overcommit) allow so much more.
inline bool can_allocate([[maybe_unused]] size_t bytes) {
#ifndef __EMSCRIPTEN__  // there, a mapping is really allocated
  void* probe = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (probe == MAP_FAILED) {
    void* volatile on_heap = std::malloc(bytes);  // volatile, or the compiler assumes that it succeeds
    const bool fits = on_heap != nullptr;
    std::free(on_heap);
    return fits;
  }
  munmap(probe, bytes);
#endif
  return true;
}

// glibc would otherwise come to keep freed blocks of up to 32 MiB, in each of many arenas.
inline void return_large_blocks_to_the_system() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  mallopt(M_ARENA_MAX, 2);
#endif
}

// After much has been freed in small blocks, which the allocator would otherwise keep.
inline void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

inline void advise_pages(std::span<const uint8_t> bytes, int advice) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<uint8_t*>(bytes.data()) - before, before + bytes.size(), advice);
}

// Maps a file's pages in one call, which is quicker than a fault for each.
inline void load_file_pages([[maybe_unused]] std::span<const uint8_t> bytes) {
#ifdef MADV_POPULATE_READ
  advise_pages(bytes, MADV_POPULATE_READ);
#endif
}

// Only for mapped files: the pages stay readable, but leave the resident set.
inline void release_file_pages(std::span<const uint8_t> bytes) { advise_pages(bytes, MADV_DONTNEED); }

inline void lock_pages(std::span<const uint8_t> bytes) {
  if (mlock(bytes.data(), bytes.size()) != 0)
    fail("cannot lock the weights in memory: {}; raise `ulimit -l` or drop --mlock", std::strerror(errno));
}

// The memory that could be used without swapping. The page cache counts as available, inside a cgroup too.
inline size_t available_memory(const std::filesystem::path& root = "/") {
  const double physical = double(sysconf(_SC_PHYS_PAGES)) * double(sysconf(_SC_PAGESIZE));
  double bytes = read_number(root / "proc/meminfo", "MemAvailable:").value_or(physical / 1024) * 1024;
  for (const std::filesystem::path& folder : cgroup_folders("memory", root))
    for (const auto& [limit_file, used_key] :
         {std::pair{"memory.max", "anon"}, {"memory.high", "anon"}, {"memory.limit_in_bytes", "total_rss"}})
      if (const std::optional<double> limit = read_number(folder / limit_file))
        bytes = std::min(bytes, *limit - read_number(folder / "memory.stat", used_key).value_or(0));
  return static_cast<size_t>(std::max(bytes, 0.0));
}

}  // namespace ix
