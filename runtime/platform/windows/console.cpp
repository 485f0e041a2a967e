// The standard streams on Windows: a console, a pipe or a file.
#include <fcntl.h>

#include <cstdio>
#include <cstdlib>
#include <thread>

#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"

namespace ix::os {
namespace {

std::optional<DWORD> console_mode(int stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode) != FALSE ? std::optional(mode) : std::nullopt;
}

// The console outlives the process, so it must be left as it was found.
struct ConsoleSettings {
  UINT code_page = 0;  // 0 if it was not changed
  std::optional<DWORD> modes[3];
} found_console;

// A program that was started without this stream has -2 for its handle.
bool has_stream(int stream) { return _get_osfhandle(stream) != -1 && _get_osfhandle(stream) != -2; }

}  // namespace

void prepare_standard_streams() {
  for (const int stream : {kStandardInput, kStandardOutput, kStandardError}) {
    _setmode(stream, _O_BINARY);
    found_console.modes[stream] = console_mode(stream);
  }
  for (const int stream : {kStandardOutput, kStandardError}) {
    const std::optional<DWORD> mode = found_console.modes[stream];
    if (!mode) continue;
    SetConsoleMode(handle_of(stream), *mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    if (found_console.code_page == 0) found_console.code_page = GetConsoleOutputCP();
    SetConsoleOutputCP(CP_UTF8);
  }
  // Unbuffered, a character's bytes may reach the console one by one, and not every console joins them.
  std::setvbuf(stdout, nullptr, _IOFBF, 1 << 16);
  std::atexit([] {
    std::fflush(stdout);
    restore_console();
  });
}

void restore_console() {
  if (found_console.code_page != 0) SetConsoleOutputCP(found_console.code_page);
  for (const int stream : {kStandardInput, kStandardOutput, kStandardError})
    if (const std::optional<DWORD> mode = found_console.modes[stream]) SetConsoleMode(handle_of(stream), *mode);
}

// _isatty() also takes NUL for one.
bool write_standard_output(std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
}

bool is_terminal(int stream) { return console_mode(stream).has_value(); }

bool is_terminal_with_escapes(int stream) {
  const char* kind = std::getenv("TERM");
  return (console_mode(stream).value_or(0) & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0 &&
         (kind == nullptr || std::string_view(kind) != "dumb");
}

TerminalSize terminal_size(int stream) {
  CONSOLE_SCREEN_BUFFER_INFO screen = {};
  if (GetConsoleScreenBufferInfo(handle_of(stream), &screen) == FALSE) return {};
  return {screen.dwSize.X, screen.srWindow.Bottom - screen.srWindow.Top + 1};
}

void write_standard_error(std::string_view text) { write(kStandardError, text.data(), text.size()); }

// The C library reports a pipe that is being closed as EINVAL, and nothing else can go wrong with one.
bool is_broken_pipe(std::error_code /*failure*/) { return GetFileType(handle_of(kStandardOutput)) == FILE_TYPE_PIPE; }

bool input_is_closed() { return !has_stream(kStandardInput); }

// A pipe cannot be waited for. Peeking fails at its end, and for a file, which never makes a reader wait.
bool wait_for_input(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  for (DWORD bytes = 0; PeekNamedPipe(handle_of(kStandardInput), nullptr, 0, nullptr, &bytes, nullptr) != FALSE;) {
    if (bytes > 0) break;
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return true;
}

void make_input_blocking() {}  // it always is

// ReadFile() on a console loses all but ASCII before Windows 11. Ctrl-Z at the start of a line ends the input.
ptrdiff_t read_console(void* out, size_t size) {
  static std::string unread;
  if (unread.empty()) {
    std::wstring line(kMaxConsoleLine, L'\0');
    DWORD got = 0;
    SetLastError(ERROR_SUCCESS);
    const BOOL was_read = ReadConsoleW(handle_of(kStandardInput), line.data(), kMaxConsoleLine, &got, nullptr);
    if (!succeeded(was_read != FALSE && GetLastError() != ERROR_OPERATION_ABORTED)) return -1;
    line.resize(got);
    if (!line.starts_with(L'\x1A')) unread = to_utf8(line);
  }
  size = unread.copy(static_cast<char*>(out), size);
  unread.erase(0, size);
  return static_cast<ptrdiff_t>(size);
}

}  // namespace ix::os
