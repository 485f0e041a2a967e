// The standard streams, as Linux and macOS have them in common.
#include <fcntl.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/select.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "runtime/platform/os.h"

namespace ix::os {

// A closed stream's descriptor would go to the next file that is opened, and messages would land in that file. The
// stand-in is opened the wrong way round, so that using the stream still fails as it did.
void prepare_standard_streams() {
  for (const int stream : {kStandardInput, kStandardOutput, kStandardError}) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    if (::open(kNullDevice, stream == kStandardInput ? O_WRONLY : O_RDONLY) < 0) ::open("/", O_RDONLY);
  }
}

bool write_standard_output(std::string_view text) {
  static const bool to_terminal = is_terminal(kStandardOutput);
  sigset_t held, previous;
  sigemptyset(&held);
  if (to_terminal) sigaddset(&held, SIGINT);
  pthread_sigmask(SIG_BLOCK, &held, &previous);
  const bool is_written = std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return is_written;
}

bool is_terminal(int stream) { return isatty(stream) != 0; }

bool is_terminal_with_escapes(int stream) {
  const char* kind = std::getenv("TERM");
  return is_terminal(stream) && (kind == nullptr || std::string_view(kind) != "dumb");
}

TerminalSize terminal_size(int stream) {
  winsize size = {};
  if (ioctl(stream, TIOCGWINSZ, &size) != 0 || size.ws_col == 0 || size.ws_row == 0) return {};
  return {size.ws_col, size.ws_row};
}

bool is_broken_pipe(std::error_code failure) { return failure == std::errc::broken_pipe; }

bool input_is_closed() {
  const int mode = fcntl(kStandardInput, F_GETFL);
  return mode < 0 || (mode & O_ACCMODE) == O_WRONLY;
}

// macOS cannot poll a terminal or /dev/null, but it can select them.
bool wait_for_input(std::chrono::milliseconds timeout) {
  fd_set input;
  FD_ZERO(&input);
  FD_SET(kStandardInput, &input);
  timeval limit = {static_cast<time_t>(timeout.count() / 1000),
                   static_cast<suseconds_t>(timeout.count() % 1000 * 1000)};
  return select(kStandardInput + 1, &input, nullptr, nullptr, &limit) > 0;
}

void make_input_blocking() {
  const int mode = fcntl(kStandardInput, F_GETFL);
  if (mode >= 0 && (mode & O_NONBLOCK) != 0) fcntl(kStandardInput, F_SETFL, mode & ~O_NONBLOCK);
}

}  // namespace ix::os
