// Direct I/O: reads parts of a mapped file without leaving them in the page cache. Experts on disk are read this way.
#pragma once

#include "runtime/platform/files.h"
#include "runtime/platform/memory.h"

namespace ix {

// Releasing the pages alone would shrink the resident set, but leave them in the page cache.
inline void evict_file_pages([[maybe_unused]] const MappedFile& file, std::span<const uint8_t> bytes) {
  release_file_pages(bytes);
#ifdef POSIX_FADV_DONTNEED
  posix_fadvise(file.descriptor(), bytes.data() - file.bytes().data(), std::ssize(bytes), POSIX_FADV_DONTNEED);
#endif
}

inline void disable_readahead(std::span<const uint8_t> bytes) { advise_pages(bytes, MADV_RANDOM); }

class UncachedFile {
 public:
  // Bypassing the cache measured twice as fast. Where the file system cannot, the pages are evicted after each read.
  explicit UncachedFile(const MappedFile& file) : file_(file) {
#ifdef O_DIRECT
    direct_ = fcntl(file.descriptor(), F_SETFL, O_DIRECT) == 0;
#endif
    if (!direct_) posix_fadvise(file.descriptor(), 0, 0, POSIX_FADV_RANDOM);
  }

  // The size of buffer that read() needs, since O_DIRECT reads whole blocks at both ends.
  [[nodiscard]] static size_t room_for(size_t bytes) { return (bytes / kBlock + 2) * kBlock; }

  // Reads the file's part that is mapped at `bytes` into the page-aligned `buffer`, and returns where it starts there.
  const uint8_t* read(std::span<const uint8_t> bytes, uint8_t* buffer) const {
    const size_t offset = bytes.data() - file_.bytes().data(), start = offset / kBlock * kBlock;
    const size_t needed = offset - start + bytes.size(), whole = (needed + kBlock - 1) / kBlock * kBlock;
    for (size_t done = 0; done < needed;) {
      const ssize_t got = pread(file_.descriptor(), buffer + done, whole - done, static_cast<off_t>(start + done));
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
  bool direct_ = false;
};

}  // namespace ix
