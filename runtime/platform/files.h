// Files: memory-mapped for reading, and written atomically, so that an interruption leaves no partial file.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <csignal>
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

// FileGuard sets this, to learn of every input. It may throw.
inline void (*before_reading)(const std::filesystem::path&) = nullptr;

inline FileDescriptor open_for_reading(const std::filesystem::path& path, int flags = 0) {
  if (before_reading != nullptr) before_reading(path);
  FileDescriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | flags));
  if (file.get() < 0) fail("cannot open {}: {}; check the path", path.string(), std::strerror(errno));
  return file;
}

// Reads to the end, so pipes work too.
inline std::string read_all(int fd, const std::string& name) {
  std::string text;
  char buffer[1 << 16];
  while (true) {
    const ssize_t got = read(fd, buffer, sizeof buffer);
    if (got == 0) return text;
    if (got < 0 && errno == EINTR) throw Interrupted();
    if (got < 0) fail("cannot read {}: {}; check the path", name, std::strerror(errno));
    text.append(buffer, got);
  }
}

inline std::string read_file(const std::filesystem::path& path) {
  return read_all(open_for_reading(path).get(), path.string());
}

// `ok` is the outcome of a call that has just set errno.
inline void check_writing(bool ok, const std::filesystem::path& path) {
  if (!ok) fail("cannot write {}: {}; check the folder and its free space", path.string(), std::strerror(errno));
}

inline FileDescriptor open_log_file(const std::filesystem::path& path) {
  FileDescriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  check_writing(file.get() >= 0, path);
  return file;
}

inline bool is_writable(const std::filesystem::path& path) { return access(path.c_str(), W_OK) == 0; }

// False if it failed, with errno set.
inline bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

inline std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

// A power cut can undo a rename until the folder is synced. Some file systems cannot sync one, and a folder may be
// writable but not readable; nothing more can be done there.
inline void sync_folder_of(const std::filesystem::path& file) {
  const FileDescriptor folder(open(folder_of(file).c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder.get() >= 0) check_writing(fsync(folder.get()) == 0 || errno == EINVAL || errno == ENOTSUP, file);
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

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

  static std::string stamp_of(const struct stat& status) {
    return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  }

 private:
  std::string name_;
  FileDescriptor file_;
  std::span<const uint8_t> bytes_;
  std::string stamp_;
};

// Removes AtomicFile's temporary files, named .NAME.PID.partial, that killed processes left behind: those of `path`,
// and those of any GGUF file in its folder.
inline void remove_stale_temp_files(const std::filesystem::path& path) {
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(path), ignored)) {
    if (entry.path().extension() != ".partial") continue;
    const std::string hidden_name = entry.path().stem().stem().string();
    if (!hidden_name.starts_with('.')) continue;
    if (hidden_name.substr(1) != path.filename().string() && !hidden_name.ends_with(".gguf")) continue;
    const std::string number = entry.path().stem().extension().string();
    pid_t writer = 0;
    if (!number.empty()) std::from_chars(number.data() + 1, number.data() + number.size(), writer);
    if (writer <= 0 || kill(writer, 0) == 0 || errno != ESRCH) continue;
    // The writer may be on another machine or in another container. Then it holds the lock.
    const FileDescriptor temp_file(open(entry.path().c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (temp_file.get() >= 0 && flock(temp_file.get(), LOCK_EX | LOCK_NB) == 0) unlink(entry.path().c_str());
  }
}

// A file that appears under its name only on commit(). Until then it is unnamed (O_TMPFILE), so it is gone however the
// process ends. Where the file system cannot do that, as on NFS, it is a hidden temporary file in the same folder,
// which the destructor or else the next writer removes.
class AtomicFile {
 public:
  // With `One`, the caller holds a lock. The temporary name is then fixed, so the files of killed runs do not pile up.
  enum class Writers { Many, One };

  explicit AtomicFile(std::filesystem::path path, Writers writers = Writers::Many)
      : path_(std::move(path)),
        temp_path_(path_.parent_path() /
                   fmt::format(".{}.{}.partial", path_.filename().string(), writers == Writers::One ? 0 : getpid())) {
    struct stat old = {};
    if (stat(path_.c_str(), &old) == 0 && !S_ISREG(old.st_mode))
      fail("cannot write {}: it is not a regular file; name another", path_.string());
    is_unnamed_ = open_unnamed();
    if (!is_unnamed_) {
      if (writers == Writers::Many) remove_stale_temp_files(path_);
      unlink(temp_path_.c_str());
      file_ = FileDescriptor(open(temp_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      check(file_.get() >= 0);
    }
    flock(file_.get(), LOCK_EX | LOCK_NB);  // for remove_stale_temp_files()
  }
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile() { unlink(temp_path_.c_str()); }

  void write(std::string_view bytes) { check(write_all(file_.get(), bytes)); }
  void write(const void* data, size_t size) { write({static_cast<const char*>(data), size}); }

  void set_permissions(std::filesystem::perms mode) { check(fchmod(file_.get(), static_cast<mode_t>(mode)) == 0); }

  void commit() {
    check(fsync(file_.get()) == 0);
    commit_unsynced();
    sync_folder_of(path_);
  }

  // Skips fsync. It is for files whose readers detect the damage of a power cut themselves, as by a checksum.
  void commit_unsynced() {
    if (is_unnamed_) {  // a link cannot replace a file, so it takes a rename too
      unlink(temp_path_.c_str());
      check(linkat(AT_FDCWD, descriptor_path().c_str(), AT_FDCWD, temp_path_.c_str(), AT_SYMLINK_FOLLOW) == 0);
    }
    check(rename(temp_path_.c_str(), path_.c_str()) == 0);
  }

 private:
  bool open_unnamed() {
#ifdef __linux__
    file_ = FileDescriptor(open(folder_of(path_).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
#endif
    return file_.get() >= 0 && access(descriptor_path().c_str(), F_OK) == 0;
  }

  [[nodiscard]] std::string descriptor_path() const { return fmt::format("/proc/self/fd/{}", file_.get()); }

  void check(bool ok) const { check_writing(ok, path_); }

  std::filesystem::path path_, temp_path_;
  FileDescriptor file_;
  bool is_unnamed_ = false;
};

}  // namespace ix
