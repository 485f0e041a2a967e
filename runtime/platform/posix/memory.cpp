// Mappings, as Linux, macOS and Emscripten have them in common.
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/platform/os.h"

namespace ix::os {

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

void* allocate(size_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start == MAP_FAILED ? nullptr : start;
}

void deallocate(void* start, size_t bytes) { munmap(start, bytes); }

const uint8_t* map_file(int file, size_t size) {
  const void* start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0);
  return start == MAP_FAILED ? nullptr : static_cast<const uint8_t*>(start);
}

void unmap_file(Bytes mapping) { munmap(const_cast<uint8_t*>(mapping.data()), mapping.size()); }

bool lock_pages(Bytes bytes) { return mlock(bytes.data(), bytes.size()) == 0; }

}  // namespace ix::os
