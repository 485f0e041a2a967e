// Files on Windows. Each is opened so that others may read, write, rename and delete it, as they can on POSIX.
#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <thread>

#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"

namespace ix::os {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr size_t kMaxTransferBytes = size_t{1} << 30;

// Commands that were written for another system keep working.
const wchar_t* native_name(const Path& path) { return path == "/dev/null" ? L"NUL" : path.c_str(); }

// With FILE_FLAG_BACKUP_SEMANTICS a folder opens too.
HANDLE open_existing(const Path& path, DWORD access, DWORD flags = 0) {
  return CreateFileW(native_name(path), access, kShareAll, nullptr, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS | flags,
                     nullptr);
}

int to_descriptor(HANDLE handle, int flags = 0) {
  if (!succeeded(handle != INVALID_HANDLE_VALUE)) return -1;
  const int file = _open_osfhandle(reinterpret_cast<intptr_t>(handle), flags | _O_BINARY | _O_NOINHERIT);
  if (file < 0) CloseHandle(handle);
  return file;
}

int create(const Path& path, DWORD access, DWORD disposition, int flags) {
  return to_descriptor(CreateFileW(native_name(path), access, kShareAll, nullptr, disposition, 0, nullptr), flags);
}

bool is_folder(HANDLE file) {
  FILE_STANDARD_INFO info = {};
  return GetFileInformationByHandleEx(file, FileStandardInfo, &info, sizeof info) != FALSE && info.Directory != FALSE;
}

// Windows counts steps of 100 ns from the year 1601.
int64_t unix_nanoseconds(LARGE_INTEGER time) {
  constexpr int64_t kUnixEpoch = 116'444'736'000'000'000;
  return std::clamp<int64_t>(time.QuadPart - kUnixEpoch, 0, INT64_MAX / 100) * 100;
}

std::optional<FileVersion> version_of(HANDLE file) {
  FILE_STANDARD_INFO sizes = {};
  FILE_BASIC_INFO times = {};
  if (!succeeded(GetFileInformationByHandleEx(file, FileStandardInfo, &sizes, sizeof sizes)) ||
      !succeeded(GetFileInformationByHandleEx(file, FileBasicInfo, &times, sizeof times)))
    return std::nullopt;
  const int64_t modified = unix_nanoseconds(times.LastWriteTime);
  return FileVersion{.size = static_cast<uint64_t>(sizes.EndOfFile.QuadPart),
                     .modified = {modified / 1'000'000'000, static_cast<long>(modified % 1'000'000'000)},
                     .changed_nanoseconds = unix_nanoseconds(times.ChangeTime)};
}

std::optional<FileStatus> status_of(HANDLE file) {
  if (file == nullptr || file == INVALID_HANDLE_VALUE) return std::nullopt;
  if (GetFileType(file) != FILE_TYPE_DISK) return FileStatus{};
  BY_HANDLE_FILE_INFORMATION info = {};
  const std::optional<FileVersion> version = version_of(file);
  if (!version || !succeeded(GetFileInformationByHandle(file, &info))) return std::nullopt;
  return FileStatus{.is_regular = (info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) == 0,
                    .device = info.dwVolumeSerialNumber,
                    .inode = uint64_t{info.nFileIndexHigh} << 32 | info.nFileIndexLow,
                    .size = uint64_t{info.nFileSizeHigh} << 32 | info.nFileSizeLow,
                    .modified = version->modified};
}

OVERLAPPED at_offset(uint64_t offset) {
  OVERLAPPED position = {};
  position.Offset = static_cast<DWORD>(offset);
  position.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return position;
}

// Unlike MoveFileEx, this replaces a file that is open. Only NTFS has it.
bool rename_over_open_file(const Path& from, const Path& to) {
  constexpr DWORD kReplaceIfExists = 1, kPosixSemantics = 2;
  const OwnedHandle file(open_existing(from, DELETE));
  std::error_code ignored;
  const std::wstring name = std::filesystem::absolute(to, ignored).native();
  std::vector<std::byte> buffer(sizeof(FILE_RENAME_INFO) + sizeof(wchar_t) * name.size());
  auto* info = reinterpret_cast<FILE_RENAME_INFO*>(buffer.data());
  info->Flags = kReplaceIfExists | kPosixSemantics;
  info->FileNameLength = static_cast<DWORD>(sizeof(wchar_t) * name.size());
  std::memcpy(&buffer[offsetof(FILE_RENAME_INFO, FileName)], name.data(), info->FileNameLength);
  return file &&
         SetFileInformationByHandle(file.get(), FileRenameInfoEx, info, static_cast<DWORD>(buffer.size())) != FALSE;
}

// CON, NUL and the others name devices in every folder, and with any extension.
bool is_device_name(std::string_view name) {
  std::string stem(name.substr(0, name.find('.')));
  stem.erase(stem.find_last_not_of(' ') + 1);
  for (char& letter : stem) letter = static_cast<char>(std::toupper(static_cast<uint8_t>(letter)));
  const bool is_port = stem.size() == 4 && (stem.starts_with("COM") || stem.starts_with("LPT")) &&
                       std::isdigit(static_cast<uint8_t>(stem[3])) != 0;
  return is_port || stem == "CON" || stem == "PRN" || stem == "AUX" || stem == "NUL" || stem == "CONIN$" ||
         stem == "CONOUT$";
}

}  // namespace

int open(const Path& path, OpenFor purpose) {
  if (path == "/dev/stdin") return _dup(kStandardInput);
  switch (purpose) {
    case OpenFor::Reading:
    case OpenFor::ReadingAtOnce:
      return to_descriptor(open_existing(path, GENERIC_READ));
    case OpenFor::Logging:  // without the right to overwrite, the appends of two processes stay whole
      return create(path, FILE_GENERIC_WRITE & ~FILE_WRITE_DATA, OPEN_ALWAYS, _O_APPEND);
    case OpenFor::Growing:
      return create(path, GENERIC_READ | GENERIC_WRITE, OPEN_ALWAYS, _O_APPEND);
    case OpenFor::Locking:  // Python's filelock deletes the file afterwards, unless somebody is waiting on it
      return to_descriptor(CreateFileW(path.c_str(), GENERIC_READ | GENERIC_WRITE, FILE_SHARE_READ | FILE_SHARE_WRITE,
                                       nullptr, OPEN_ALWAYS, 0, nullptr));
    case OpenFor::Creating:
      return create(path, GENERIC_WRITE | WRITE_DAC, CREATE_NEW, 0);
    case OpenFor::Probing:
      return to_descriptor(open_existing(path, GENERIC_WRITE, FILE_FLAG_OPEN_REPARSE_POINT));
  }
  return -1;
}

void close(int file) { _close(file); }

ptrdiff_t read(int file, void* out, size_t size) {
  if (is_terminal(file)) return read_console(out, size);
  DWORD got = 0;
  if (ReadFile(handle_of(file), out, static_cast<DWORD>(std::min(size, kMaxTransferBytes)), &got, nullptr) != FALSE)
    return got;
  const DWORD error = GetLastError();
  if (error == ERROR_BROKEN_PIPE || error == ERROR_HANDLE_EOF) return 0;
  set_errno(error);
  if (is_folder(handle_of(file))) errno = EISDIR;
  return -1;
}

// Reads on one handle run at once only if it is overlapped, as that of reopen_uncached() is.
ptrdiff_t read_at(int file, void* out, size_t size, uint64_t offset) {
  thread_local const OwnedHandle finished(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  OVERLAPPED position = at_offset(offset);
  position.hEvent = finished.get();
  DWORD got = 0;
  if (ReadFile(handle_of(file), out, static_cast<DWORD>(std::min(size, kMaxTransferBytes)), &got, &position) != FALSE)
    return got;
  if (GetLastError() == ERROR_IO_PENDING && GetOverlappedResult(handle_of(file), &position, &got, TRUE) != FALSE)
    return got;
  if (GetLastError() == ERROR_HANDLE_EOF) return 0;
  set_errno();
  return -1;
}

ptrdiff_t write(int file, const void* data, size_t size) {
  return _write(file, data, static_cast<unsigned>(std::min(size, kMaxTransferBytes)));
}

bool truncate(int file, uint64_t size) {
  FILE_END_OF_FILE_INFO end = {};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  return succeeded(SetFileInformationByHandle(handle_of(file), FileEndOfFileInfo, &end, sizeof end));
}

std::optional<FileVersion> file_version(int file) { return version_of(handle_of(file)); }

std::optional<FileStatus> status(int file) { return status_of(handle_of(file)); }

std::optional<FileStatus> status(const Path& path) {
  const OwnedHandle file(open_existing(path, FILE_READ_ATTRIBUTES));
  return succeeded(static_cast<bool>(file)) ? status_of(file.get()) : std::nullopt;
}

bool sync(int file) { return succeeded(FlushFileBuffers(handle_of(file))); }

bool sync_folder(const Path& /*folder*/) { return true; }  // rename() writes through

// Virus scanners and the indexer open a new file for a moment, and meanwhile it cannot be renamed.
bool rename(const Path& from, const Path& to) {
  constexpr std::chrono::milliseconds kFirstPause(10), kLastPause(640);
  for (auto pause = kFirstPause;; pause *= 2) {
    if (MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != FALSE) return true;
    const DWORD error = GetLastError();
    const bool is_in_use = error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION;
    if (is_in_use && rename_over_open_file(from, to)) return true;
    if (!is_in_use || pause > kLastPause) {
      set_errno(error);
      return false;
    }
    std::this_thread::sleep_for(pause);
  }
}

int open_unnamed(const Path& /*folder*/) {
  errno = ENOTSUP;
  return -1;
}

bool give_name(int /*unnamed_file*/, const Path& /*path*/) {
  errno = ENOTSUP;
  return false;
}

bool try_lock(int file, bool is_lock_file) {
  OVERLAPPED position = at_offset(is_lock_file ? 0 : uint64_t{1} << 62);
  constexpr DWORD kAtOnce = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
  return LockFileEx(handle_of(file), kAtOnce, 0, 1, 0, &position) != FALSE || GetLastError() != ERROR_LOCK_VIOLATION;
}

// For a folder, FILE_WRITE_DATA is the right to add a file.
bool is_writable(const Path& path) { return static_cast<bool>(OwnedHandle(open_existing(path, FILE_WRITE_DATA))); }

int reopen_uncached(int file) {
  return to_descriptor(
      ReOpenFile(handle_of(file), GENERIC_READ, kShareAll, FILE_FLAG_NO_BUFFERING | FILE_FLAG_OVERLAPPED));
}

// Windows has no such calls. It reuses the cached pages that no process has mapped first.
void expect_random_reads(int /*file*/) {}
void drop_cached(int /*file*/, uint64_t /*offset*/, size_t /*size*/) {}

// Windows drops the dots and spaces that end a name, so ".. " is the parent too.
bool is_ordinary_path(std::string_view relative_path) {
  if (relative_path.find_first_of("\\:*?\"<>|") != std::string_view::npos) return false;
  for (size_t start = 0; start < relative_path.size();) {
    const std::string_view name = relative_path.substr(start, relative_path.find('/', start) - start);
    if (name.ends_with('.') || name.ends_with(' ') || is_device_name(name)) return false;
    start += name.size() + 1;
  }
  return true;
}

}  // namespace ix::os
