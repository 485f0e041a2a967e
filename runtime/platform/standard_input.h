// Standard input: whether it is a terminal, closed or silent, and reading it whole.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <string>

#include "runtime/platform/files.h"

namespace ix {

inline bool input_is_terminal() { return isatty(STDIN_FILENO) != 0; }

// Whether `path` is another name for standard input, as /dev/stdin is.
inline bool is_standard_input(const std::string& path) {
  struct stat input = {}, named = {};
  if (fstat(STDIN_FILENO, &input) != 0 || stat(path.c_str(), &named) != 0) return false;
  return input.st_dev == named.st_dev && input.st_ino == named.st_ino;
}

// nohup and reserve_closed_streams() leave it open for writing only.
inline bool input_is_closed() {
  const int mode = fcntl(STDIN_FILENO, F_GETFL);
  return mode < 0 || (mode & O_ACCMODE) == O_WRONLY;
}

enum class InputState { Ready, Silent, Closed };  // Ready: bytes or the end have come

inline InputState wait_for_input(std::chrono::milliseconds timeout) {
  if (input_is_closed()) return InputState::Closed;
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  return poll(&input, 1, static_cast<int>(timeout.count())) > 0 ? InputState::Ready : InputState::Silent;
}

// Some parents, Node.js among them, pass on a pipe that does not block, and a read would fail while it is empty.
inline void make_input_blocking() {
  const int mode = fcntl(STDIN_FILENO, F_GETFL);
  if (mode >= 0 && (mode & O_NONBLOCK) != 0) fcntl(STDIN_FILENO, F_SETFL, mode & ~O_NONBLOCK);
}

inline std::string read_standard_input() {
  make_input_blocking();
  return read_all(STDIN_FILENO, "standard input");
}

}  // namespace ix
