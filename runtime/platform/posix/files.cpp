// Files, as Linux, macOS and Emscripten have them in common.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "runtime/platform/os.h"
#include "runtime/platform/posix/file_times.h"

namespace ix::os {
namespace {

int flags_for(OpenFor purpose) {
  // clang-format off
  switch (purpose) {
    case OpenFor::Reading:       return O_RDONLY;
    case OpenFor::ReadingAtOnce: return O_RDONLY | O_NONBLOCK;
    case OpenFor::Logging:       return O_WRONLY | O_CREAT | O_APPEND;
    case OpenFor::Growing:       return O_RDWR | O_CREAT | O_APPEND;
    case OpenFor::Locking:       return O_RDWR | O_CREAT;
    case OpenFor::Creating:      return O_WRONLY | O_CREAT | O_EXCL;
    case OpenFor::Probing:       return O_WRONLY | O_NOFOLLOW | O_NONBLOCK;
  }
  // clang-format on
  return O_RDONLY;
}

FileStatus to_status(const struct stat& file) {
  return {.is_regular = S_ISREG(file.st_mode),
          .device = static_cast<uint64_t>(file.st_dev),
          .inode = file.st_ino,
          .size = static_cast<uint64_t>(file.st_size),
          .modified = modified_time(file)};
}

}  // namespace

int open(const Path& path, OpenFor purpose) { return ::open(path.c_str(), flags_for(purpose) | O_CLOEXEC, 0666); }

void close(int file) { ::close(file); }

ptrdiff_t read(int file, void* out, size_t size) { return ::read(file, out, size); }

ptrdiff_t read_at(int file, void* out, size_t size, uint64_t offset) {
  return pread(file, out, size, static_cast<off_t>(offset));
}

// macOS refuses 2 GiB or more at once.
ptrdiff_t write(int file, const void* data, size_t size) {
  return ::write(file, data, std::min<size_t>(size, 1 << 30));
}

bool truncate(int file, uint64_t size) { return ftruncate(file, static_cast<off_t>(size)) == 0; }

std::optional<FileStatus> status(int file) {
  struct stat found = {};
  return fstat(file, &found) == 0 ? std::optional(to_status(found)) : std::nullopt;
}

std::optional<FileStatus> status(const Path& path) {
  struct stat found = {};
  return stat(path.c_str(), &found) == 0 ? std::optional(to_status(found)) : std::nullopt;
}

std::optional<FileVersion> file_version(int file) {
  struct stat found = {};
  if (fstat(file, &found) != 0) return std::nullopt;
  const timespec changed = changed_time(found);
  return FileVersion{.size = static_cast<uint64_t>(found.st_size),
                     .modified = modified_time(found),
                     .changed_nanoseconds = int64_t{changed.tv_sec} * 1'000'000'000 + changed.tv_nsec};
}

// Some file systems cannot sync a folder, and one may be writable but not readable.
bool sync_folder(const Path& folder) {
  const int opened = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (opened < 0) return true;
  const int failure = sync(opened) ? 0 : errno;
  close(opened);
  errno = failure;
  return failure == 0 || failure == EINVAL || failure == ENOTSUP;
}

bool rename(const Path& from, const Path& to) { return ::rename(from.c_str(), to.c_str()) == 0; }

bool try_lock(int file, bool /*is_lock_file*/) { return flock(file, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }

bool is_writable(const Path& path) { return access(path.c_str(), W_OK) == 0; }

bool make_private(int file) { return fchmod(file, 0600) == 0; }

bool make_private_folder(const Path& folder) {
  struct stat found = {};
  return stat(folder.c_str(), &found) == 0 && found.st_uid == geteuid() && chmod(folder.c_str(), 0700) == 0;
}

bool copy_permissions(const Path& from, int file) {
  struct stat found = {};
  return stat(from.c_str(), &found) == 0 && fchmod(file, found.st_mode & 07777) == 0;
}

bool is_ordinary_path(std::string_view /*relative_path*/) { return true; }

}  // namespace ix::os
