// What a cache on disk needs: free space, locks between processes, and append-only files that outlive a run.
#pragma once

#include <sys/file.h>

#include <filesystem>
#include <string_view>
#include <system_error>

#include "runtime/platform/files.h"

namespace ix {

// The folder of `file` must exist.
inline void require_free_space(const std::filesystem::path& file, uint64_t bytes) {
  const std::filesystem::path folder = std::filesystem::absolute(file).parent_path();
  const uint64_t available = std::filesystem::space(folder).available;
  if (available < bytes)
    fail("{} needs {} MB and has {} MB free; make room there, or use another disk", folder.string(),
         bytes / 1'000'000 + 1, available / 1'000'000);
}

inline void make_folders(const std::filesystem::path& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) fail("cannot create {}: {}; check the folder's permissions", path.string(), error.message());
}

// Only this user can look inside. A folder of somebody else's is refused.
inline void make_private_folder(const std::filesystem::path& path) {
  make_folders(path);
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || status.st_uid != geteuid() || chmod(path.c_str(), 0700) != 0)
    fail("{} belongs to another user; choose another folder", path.string());
}

// Creates the file and its folders if need be.
inline FileDescriptor open_for_appending(const std::filesystem::path& path) {
  make_folders(path.parent_path());
  FileDescriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (file.get() < 0) fail("cannot write {}: {}; check the folder's permissions", path.string(), std::strerror(errno));
  return file;
}

// An exclusive flock. It ends with the process, however that ends. A file system without locks counts as unlocked.
class FileLock {
 public:
  // Calls `before_waiting` if another process holds the lock.
  template <class Callback>
  FileLock(const std::filesystem::path& path, Callback before_waiting) : file_(open_for_appending(path)) {
    if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    before_waiting();
    if (flock(file_.get(), LOCK_EX) != 0 && errno == EINTR) throw Interrupted();
  }

 private:
  FileDescriptor file_;
};

// An append-only file. What was written survives the process, so that the next one can resume from there.
class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path)
      : path_(std::move(path)), file_(open_for_appending(path_)), size_(std::filesystem::file_size(path_)) {}

  [[nodiscard]] const uint64_t& size() const { return size_; }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t written = write(file_.get(), bytes.data(), bytes.size());
      check(written > 0);
      bytes.remove_prefix(written);
      size_ += written;
    }
  }

  // False if another process has the lock. A file system without locks counts as unlocked.
  bool try_lock() {
    if (flock(file_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
    size_ = std::filesystem::file_size(path_);
    return true;
  }

  void truncate(uint64_t size) {
    check(ftruncate(file_.get(), static_cast<off_t>(size)) == 0);
    size_ = size;
  }

  void sync() { check(fsync(file_.get()) == 0); }

  void commit_as(const std::filesystem::path& path) {
    sync();
    check(rename(path_.c_str(), path.c_str()) == 0);
    sync_folder_of(path);
  }

 private:
  void check(bool ok) const { check_writing(ok, path_); }

  std::filesystem::path path_;
  FileDescriptor file_;
  uint64_t size_;
};

}  // namespace ix
