// Copes with standard streams that are closed, are full, or have lost their reader.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <string_view>
#include <system_error>

namespace ix {

// A closed stream's descriptor would go to the next file that is opened, and messages would land in that file. The
// stand-in is opened the wrong way round, so that using the stream still fails as it did.
inline void reserve_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) >= 0) continue;
    if (open("/dev/null", stream == STDIN_FILENO ? O_WRONLY : O_RDONLY) < 0) open("/", O_RDONLY);
  }
}

// Never fails, and never raises SIGPIPE: a message that nobody can read must not end the work.
inline void write_standard_error(std::string_view text) {
  sigset_t broken_pipe, previous;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
  if (std::fwrite(text.data(), 1, text.size(), stderr) < text.size()) {
    const timespec no_wait = {};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

// Throws std::system_error if any output was lost.
inline void flush_standard_output() {
  if (std::fflush(stdout) != 0) throw std::system_error(errno, std::generic_category());
  if (std::ferror(stdout) != 0) throw std::system_error(std::make_error_code(std::errc::io_error));
}

}  // namespace ix
