// The Win32 API, and what the files of this folder share: handles, and errors as errno.
#pragma once

// clang-format off
#include <winsock2.h>  // must come before windows.h
#include <windows.h>
// clang-format on
#include <io.h>

#include <bit>
#include <cerrno>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace ix::os {

// The C library gives handles as numbers.
inline HANDLE as_handle(uintptr_t number) { return std::bit_cast<HANDLE>(number); }
inline HANDLE handle_of(int file) { return as_handle(_get_osfhandle(file)); }

// Closes a handle. Win32 has two values for none.
class OwnedHandle {
 public:
  explicit OwnedHandle(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  OwnedHandle(const OwnedHandle&) = delete;
  ~OwnedHandle() {
    if (handle_ != nullptr) CloseHandle(handle_);
  }

  [[nodiscard]] HANDLE get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  HANDLE handle_;
};

// Sets errno to what POSIX calls this error.
inline void set_errno(DWORD error = GetLastError()) {
  if (error == ERROR_OPERATION_ABORTED) {
    errno = EINTR;
  } else if (error == ERROR_SHARING_VIOLATION || error == ERROR_USER_MAPPED_FILE) {
    errno = EBUSY;
  } else if (error == ERROR_COMMITMENT_LIMIT || error == ERROR_WORKING_SET_QUOTA) {
    errno = ENOMEM;
  } else {
    const std::error_condition known = std::system_category().default_error_condition(static_cast<int>(error));
    errno = known.category() == std::generic_category() ? known.value() : EIO;
  }
}

// For the outcome of a Win32 call.
inline bool succeeded(BOOL outcome) {
  if (outcome == FALSE) set_errno();
  return outcome != FALSE;
}

inline std::string to_utf8(std::wstring_view wide) {
  const int size = static_cast<int>(wide.size());
  std::string text(3 * wide.size(), '\0');
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): `size` goes with it
  text.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), size, text.data(), 3 * size, nullptr, nullptr));
  return text;
}

// A console takes no longer line than the buffer that it is given.
constexpr DWORD kMaxConsoleLine = 1 << 20;

// Defined in console.cpp.
void restore_console();
ptrdiff_t read_console(void* out, size_t size);

}  // namespace ix::os
