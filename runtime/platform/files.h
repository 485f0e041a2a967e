// Files: mapped for reading, and written so that an interruption leaves nothing that looks whole.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"

namespace ix {

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (fd_ >= 0) close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }

 private:
  int fd_;
};

inline FileDescriptor open_for_reading(const std::filesystem::path& path, int flags = 0) {
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (file.get() < 0) fail("cannot open {}: {}; check the path", path.string(), std::strerror(errno));
  return file;
}

// Reads to the end, so pipes work too.
inline std::string read_all(int fd, const std::string& name) {
  std::string text;
  char buffer[1 << 16];
  for (ssize_t got = 0; (got = read(fd, buffer, sizeof buffer)) != 0; text.append(buffer, got)) {
    if (got < 0 && errno == EINTR) throw Interrupted();
    if (got < 0) fail("cannot read {}: {}; check the path", name, std::strerror(errno));
  }
  return text;
}

inline std::string read_file(const std::filesystem::path& path) {
  return read_all(open_for_reading(path).get(), path.string());
}

// `ok` is the outcome of a call that has just set errno.
inline void check_writing(bool ok, const std::filesystem::path& path) {
  if (!ok) fail("cannot write {}: {}; check the folder and its free space", path.string(), std::strerror(errno));
}

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path)
      : name_(path.string()), file_(open_for_reading(path, O_NONBLOCK)) {  // a named pipe would block
    struct stat status = {};
    if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode))
      fail("{} is not a regular file; check the path", path.string());
    stamp_ = stamp_of(status);
    if (status.st_size == 0) return;
    void* start = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file_.get(), 0);
    if (start == MAP_FAILED) fail("cannot map {}: {}; check the memory limits", path.string(), std::strerror(errno));
    bytes_ = {static_cast<const uint8_t*>(start), static_cast<size_t>(status.st_size)};
  }
  MappedFile(MappedFile&& other) noexcept
      : name_(std::move(other.name_)),
        file_(std::move(other.file_)),
        bytes_(std::exchange(other.bytes_, {})),
        stamp_(std::move(other.stamp_)) {}
  ~MappedFile() {
    if (!bytes_.empty()) munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size());
  }

  [[nodiscard]] std::span<const uint8_t> bytes() const { return bytes_; }
  // Changes when the file is written or replaced.
  [[nodiscard]] const std::string& stamp() const { return stamp_; }

  // Whether it was written in place since it was mapped. Replacing or deleting it leaves the mapping as it was.
  [[nodiscard]] bool has_changed() const {
    struct stat status = {};
    return fstat(file_.get(), &status) != 0 || stamp_of(status) != stamp_;
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  static std::string stamp_of(const struct stat& status) {
    return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }

  std::string name_;
  FileDescriptor file_;
  std::span<const uint8_t> bytes_;
  std::string stamp_;
};

// Appears under its name only on commit(). Until then it is a hidden neighbour, removed by the destructor.
class AtomicFile {
 public:
  // One writer, which holds a lock, uses one name for its drafts, so those of killed runs do not pile up.
  enum class Writers { Many, One };

  explicit AtomicFile(std::filesystem::path path, Writers writers = Writers::Many)
      : path_(std::move(path)),
        draft_(path_.parent_path() /
               fmt::format(".{}.{}.partial", path_.filename().string(), writers == Writers::One ? 0 : getpid())),
        file_(open(draft_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666)) {
    check(file_.get() >= 0);
  }
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile() { unlink(draft_.c_str()); }

  void write(const void* data, size_t size) {
    for (const auto* at = static_cast<const char*>(data); size > 0;) {
      const ssize_t written = ::write(file_.get(), at, size);
      if (written < 0 && errno == EINTR) continue;
      check(written > 0);
      at += written, size -= written;
    }
  }
  void write(std::string_view text) { write(text.data(), text.size()); }

  void set_permissions(std::filesystem::perms mode) { check(fchmod(file_.get(), static_cast<mode_t>(mode)) == 0); }

  void commit() {
    check(fsync(file_.get()) == 0);
    commit_unsynced();
  }
  // For a file whose reader notices what a power cut does to it.
  void commit_unsynced() { check(rename(draft_.c_str(), path_.c_str()) == 0); }

 private:
  void check(bool ok) const { check_writing(ok, path_); }

  std::filesystem::path path_, draft_;
  FileDescriptor file_;
};

}  // namespace ix
