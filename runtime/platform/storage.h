// What a cache on disk needs: free space, locks between processes, and append-only files that outlive a run.
#pragma once

#include <filesystem>
#include <string_view>
#include <system_error>
#include <thread>

#include "runtime/platform/files.h"
#include "runtime/platform/signals.h"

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

// Returns the bytes freed. Windows keeps a file for as long as a program has it mapped.
inline uint64_t remove_model_file(const std::filesystem::path& path) {
  std::error_code absent, error;
  const uint64_t bytes = std::filesystem::file_size(path, absent);
  std::filesystem::remove(path, error);
  if (error) fail("cannot remove {}: {}; stop the program that is using it", path.string(), error.message());
  return absent ? 0 : bytes;
}

// Only this user can look inside. A folder of somebody else's is refused.
inline void make_private_folder(const std::filesystem::path& path) {
  make_folders(path);
  if (!os::make_private_folder(path)) fail("{} belongs to another user; choose another folder", path.string());
}

// Creates the file and its folders if need be.
inline FileDescriptor open_or_create(const std::filesystem::path& path, os::OpenFor purpose) {
  make_folders(path.parent_path());
  FileDescriptor file(os::open(path, purpose));
  if (file.get() < 0) fail("cannot write {}: {}; check the folder's permissions", path.string(), std::strerror(errno));
  return file;
}

// An exclusive lock. It ends with the process, however that ends. A file system without locks counts as unlocked.
class FileLock {
 public:
  // Calls `before_waiting` if another process holds the lock.
  template <class Callback>
  FileLock(const std::filesystem::path& path, Callback before_waiting)
      : file_(open_or_create(path, os::OpenFor::Locking)) {
    if (os::try_lock(file_.get(), true)) return;
    before_waiting();
    while (!os::try_lock(file_.get(), true)) {
      InterruptScope::throw_if_interrupted();
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
  }

 private:
  FileDescriptor file_;
};

// An append-only file. What was written survives the process, so that the next one can resume from there.
class GrowingFile {
 public:
  explicit GrowingFile(std::filesystem::path path)
      : path_(std::move(path)),
        file_(open_or_create(path_, os::OpenFor::Growing)),
        size_(std::filesystem::file_size(path_)) {}

  [[nodiscard]] const uint64_t& size() const { return size_; }

  void append(std::string_view bytes) {
    while (!bytes.empty()) {
      const ptrdiff_t written = os::write(file_.get(), bytes.data(), bytes.size());
      check(written > 0);
      bytes.remove_prefix(written);
      size_ += written;
    }
  }

  // False if another process has the lock. A file system without locks counts as unlocked.
  bool try_lock() {
    if (!os::try_lock(file_.get())) return false;
    size_ = std::filesystem::file_size(path_);
    return true;
  }

  void truncate(uint64_t size) {
    check(os::truncate(file_.get(), size));
    size_ = size;
  }

  void sync() { check(os::sync(file_.get())); }

  void commit_as(const std::filesystem::path& path) {
    sync();
    check(os::rename(path_, path));
    sync_folder_of(path);
  }

 private:
  void check(bool ok) const { check_writing(ok, path_); }

  std::filesystem::path path_;
  FileDescriptor file_;
  uint64_t size_;
};

}  // namespace ix
