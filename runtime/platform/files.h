// Files: memory-mapped for reading, and written atomically, so that an interruption leaves no partial file.
#pragma once

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "runtime/platform/os.h"

namespace ix {

// These names work on every system.
inline constexpr const char *kStandardInputPath = "/dev/stdin", *kStandardOutputPath = "/dev/stdout";

inline bool is_same_file(const os::FileStatus& a, const os::FileStatus& b) {
  return a.device == b.device && a.inode == b.inode;
}

// Changes when the file is written or replaced. Download records store it.
inline std::string stamp_of(const os::FileStatus& file) {
  return fmt::format("{} {} {}.{}", file.inode, file.size, file.modified.tv_sec, file.modified.tv_nsec);
}

class FileDescriptor {
 public:
  explicit FileDescriptor(int fd = -1) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (fd_ >= 0) os::close(fd_);
  }

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

// FileGuard sets this, to learn of every input. It may throw.
inline void (*before_reading)(const std::filesystem::path&) = nullptr;

inline FileDescriptor open_for_reading(const std::filesystem::path& path, os::OpenFor purpose = os::OpenFor::Reading) {
  if (before_reading != nullptr) before_reading(path);
  FileDescriptor file(os::open(path, purpose));
  if (!file) fail("cannot open {}: {}; check the path", path.string(), std::strerror(errno));
  return file;
}

// Reads to the end, so pipes work too.
inline std::string read_all(int fd, const std::string& name) {
  std::string text;
  char buffer[1 << 16];
  while (true) {
    const ptrdiff_t got = os::read(fd, buffer, sizeof buffer);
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
  FileDescriptor file(os::open(path, os::OpenFor::Logging));
  check_writing(file.get() >= 0, path);
  return file;
}

// False if it failed, with errno set.
inline bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ptrdiff_t written = os::write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(written);
  }
  return true;
}

inline std::filesystem::path folder_of(const std::filesystem::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

// A power cut can undo a rename until the folder is synced.
inline void sync_folder_of(const std::filesystem::path& file) { check_writing(os::sync_folder(folder_of(file)), file); }

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path)
      : name_(path.string()), file_(open_for_reading(path, os::OpenFor::ReadingAtOnce)) {
    const std::optional<os::FileStatus> status = os::status(file_.get());
    if (!status || !status->is_regular) fail("{} is not a regular file; check the path", name_);
    status_ = *status;
    if (status->size == 0) return;
    const auto size = static_cast<size_t>(status->size);
    const uint8_t* start = os::map_file(file_.get(), size);
    if (start == nullptr) fail("cannot map {}: {}; check the memory limits", name_, std::strerror(errno));
    bytes_ = {start, size};
  }
  MappedFile(MappedFile&& other) noexcept
      : name_(std::move(other.name_)),
        file_(std::move(other.file_)),
        bytes_(std::exchange(other.bytes_, {})),
        status_(other.status_) {}
  ~MappedFile() {
    if (!bytes_.empty()) os::unmap_file(bytes_);
  }

  [[nodiscard]] std::span<const uint8_t> bytes() const { return bytes_; }
  // As it was when it was opened.
  [[nodiscard]] const os::FileStatus& status() const { return status_; }
  [[nodiscard]] std::string stamp() const { return stamp_of(status_); }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }

 private:
  std::string name_;
  FileDescriptor file_;
  std::span<const uint8_t> bytes_;
  os::FileStatus status_;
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
    int writer = 0;
    if (!number.empty()) std::from_chars(number.data() + 1, number.data() + number.size(), writer);
    if (writer <= 0 || os::is_running(writer)) continue;
    // The writer may be on another machine or in another container. Then it holds the lock.
    const FileDescriptor temp_file(os::open(entry.path(), os::OpenFor::Probing));
    if (temp_file && os::try_lock(temp_file.get())) std::filesystem::remove(entry.path(), ignored);
  }
}

// A file that appears under its name only on commit(). Until then it is unnamed (O_TMPFILE), so it is gone however the
// process ends. Where the system cannot do that, as on NFS or Windows, it is a hidden temporary file in the same
// folder, which the destructor or else the next writer removes.
class AtomicFile {
 public:
  // With `One`, the caller holds a lock. The temporary name is then fixed, so the files of killed runs do not pile up.
  enum class Writers { Many, One };

  explicit AtomicFile(std::filesystem::path path, Writers writers = Writers::Many)
      : path_(std::move(path)),
        temp_path_(path_.parent_path() / fmt::format(".{}.{}.partial", path_.filename().string(),
                                                     writers == Writers::One ? 0 : os::process_id())) {
    if (const std::optional<os::FileStatus> old = os::status(path_); old && !old->is_regular)
      fail("cannot write {}: it is not a regular file; name another", path_.string());
    file_ = FileDescriptor(os::open_unnamed(folder_of(path_)));
    is_unnamed_ = static_cast<bool>(file_);
    if (!is_unnamed_) {
      if (writers == Writers::Many) remove_stale_temp_files(path_);
      remove_temp_file();
      file_ = FileDescriptor(os::open(temp_path_, os::OpenFor::Creating));
      check(static_cast<bool>(file_));
    }
    os::try_lock(file_.get());  // for remove_stale_temp_files()
  }
  AtomicFile(const AtomicFile&) = delete;
  ~AtomicFile() { remove_temp_file(); }

  // Writes a file of the user's. One that exists keeps its permissions, and a link to it stays a link.
  static void replace(const std::filesystem::path& path, std::string_view bytes) {
    std::error_code unreadable;  // then writing fails too, and says why
    const bool exists = std::filesystem::exists(path, unreadable);
    AtomicFile file(exists ? std::filesystem::canonical(path) : path);
    if (exists) file.check(os::copy_permissions(path, file.file_.get()));
    file.write(bytes);
    file.commit();
  }

  void write(std::string_view bytes) { check(write_all(file_.get(), bytes)); }
  void write(const void* data, size_t size) { write({static_cast<const char*>(data), size}); }

  void make_private() { check(os::make_private(file_.get())); }

  void commit() {
    check(os::sync(file_.get()));
    commit_unsynced();
    sync_folder_of(path_);
  }

  // Skips fsync. It is for files whose readers detect the damage of a power cut themselves, as by a checksum.
  void commit_unsynced() {
    if (is_unnamed_) {  // a link cannot replace a file, so it takes a rename too
      remove_temp_file();
      check(os::give_name(file_.get(), temp_path_));
    }
    check(os::rename(temp_path_, path_));
    file_ = FileDescriptor();  // Windows settles a file's times when it is closed, and may not replace an open one
  }

 private:
  void remove_temp_file() const {
    std::error_code absent;
    std::filesystem::remove(temp_path_, absent);
  }

  void check(bool ok) const { check_writing(ok, path_); }

  std::filesystem::path path_, temp_path_;
  FileDescriptor file_;
  bool is_unnamed_ = false;
};

}  // namespace ix
