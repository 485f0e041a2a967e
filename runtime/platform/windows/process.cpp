// The process on Windows, whose console events and exceptions stand in for signals. The program's manifest makes UTF-8
// its code page, so arguments, variables and paths need no converting.
#include <csignal>
#include <cstdlib>

#include "runtime/platform/os.h"
#include "runtime/platform/windows/win32.h"

namespace ix::os {
namespace {

std::atomic<SignalHandler>& handler_of(Signal signal) {
  static std::atomic<SignalHandler> handlers[static_cast<int>(Signal::LostPage) + 1];  // null is SIG_DFL
  return handlers[static_cast<int>(signal)];
}

// It runs on a thread of its own. FALSE lets Windows end the process.
BOOL WINAPI on_console_event(DWORD event) {
  Signal signal = Signal::Hangup;
  if (event == CTRL_C_EVENT) signal = Signal::Interrupt;
  if (event == CTRL_BREAK_EVENT) signal = Signal::Terminate;
  const SignalHandler handler = handler_of(signal);
  if (handler == SIG_DFL) {
    restore_console();
    return FALSE;
  }
  if (handler != SIG_IGN) handler(0);
  // A console ends a waiting read itself.
  if (signal == Signal::Interrupt && !is_terminal(kStandardInput)) CancelIoEx(handle_of(kStandardInput), nullptr);
  // Windows ends the process when this returns, and after five seconds in any case.
  if (signal == Signal::Hangup) Sleep(INFINITE);
  return TRUE;
}

LONG WINAPI on_exception(EXCEPTION_POINTERS* exception) {
  const SignalHandler handler = handler_of(Signal::LostPage);
  if (exception->ExceptionRecord->ExceptionCode == EXCEPTION_IN_PAGE_ERROR && handler != SIG_DFL) handler(0);
  return EXCEPTION_CONTINUE_SEARCH;
}

}  // namespace

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

// One that we may not look at exists.
bool is_running(int process) {
  const OwnedHandle opened(OpenProcess(SYNCHRONIZE, FALSE, process));
  return opened ? WaitForSingleObject(opened.get(), 0) == WAIT_TIMEOUT : GetLastError() != ERROR_INVALID_PARAMETER;
}

std::vector<std::string> environment_entries() {
  std::vector<std::string> entries;
  for (char** entry = _environ; *entry != nullptr; ++entry) entries.emplace_back(*entry);
  return entries;
}

const char* const kHomeVariable = "USERPROFILE";
const char* const kNullDevice = "NUL";
const bool kTlsUsesSystemStore = true;

SignalHandler handle_signal(Signal signal, SignalHandler handler) {
  [[maybe_unused]] static const BOOL hears_console = SetConsoleCtrlHandler(on_console_event, TRUE);
  [[maybe_unused]] static const void* const hears_exceptions = AddVectoredExceptionHandler(0, on_exception);
  return handler_of(signal).exchange(handler);
}

// ExitProcess would run the libraries' clean-ups, which may wait for locks that other threads hold.
void exit_now(int status) {
  restore_console();
  TerminateProcess(GetCurrentProcess(), status);
  std::_Exit(status);
}

}  // namespace ix::os
