// Direct I/O: reads parts of a mapped file without leaving them in the page cache. Experts on disk are read this way.
#pragma once

#include "runtime/platform/files.h"
#include "runtime/platform/memory.h"

namespace ix {

// Releasing the pages alone would shrink the resident set, but leave them in the page cache.
inline void evict_file_pages(const MappedFile& file, std::span<const uint8_t> bytes) {
  release_file_pages(bytes);
  os::drop_cached(file.descriptor(), bytes.data() - file.bytes().data(), bytes.size());
}

inline void disable_readahead(std::span<const uint8_t> bytes) { os::advise(bytes, os::Paging::NoReadahead); }

class UncachedFile {
 public:
  // Bypassing the cache measured twice as fast. Where the file system cannot, the pages are evicted after each read.
  explicit UncachedFile(const MappedFile& file) : file_(file), direct_(os::reopen_uncached(file.descriptor())) {
    if (!direct_) os::expect_random_reads(file.descriptor());
  }

  // The size of buffer that read() needs, since direct I/O reads whole blocks at both ends.
  [[nodiscard]] static size_t room_for(size_t bytes) { return (bytes / kBlock + 2) * kBlock; }

  // Reads the file's part that is mapped at `bytes` into the page-aligned `buffer`, and returns where it starts there.
  const uint8_t* read(std::span<const uint8_t> bytes, uint8_t* buffer) const {
    const size_t offset = bytes.data() - file_.bytes().data(), start = offset / kBlock * kBlock;
    const size_t needed = offset - start + bytes.size(), whole = (needed + kBlock - 1) / kBlock * kBlock;
    const int descriptor = direct_ ? direct_.get() : file_.descriptor();
    for (size_t done = 0; done < needed;) {
      const ptrdiff_t got = os::read_at(descriptor, buffer + done, whole - done, start + done);
      if (got < 0 && errno == EINTR) continue;
      if (got < 0) fail("cannot read {}: {}; check the disk", file_.name(), std::strerror(errno));
      done += got;
      if (done < needed && (got == 0 || got % kBlock != 0))
        fail("{} has shrunk while it was in use; restore it and start again", file_.name());
    }
    if (!direct_) evict_file_pages(file_, {file_.bytes().data() + start, whole});
    return buffer + (offset - start);
  }

 private:
  static constexpr size_t kBlock = 4096;
  const MappedFile& file_;
  FileDescriptor direct_;
};

}  // namespace ix
