// What is on the other end of standard input.
#pragma once

#include <poll.h>
#include <unistd.h>

#include <chrono>
#include <string>

#include "runtime/platform/files.h"

namespace ix {

inline bool input_is_terminal() { return isatty(STDIN_FILENO) != 0; }

// A file that somebody has begun to read, as in `while read line; do ...; done < list`.
inline bool input_is_partly_read() { return lseek(STDIN_FILENO, 0, SEEK_CUR) > 0; }

enum class InputState { Ready, Silent, Closed };  // Ready: bytes or the end have come

inline InputState wait_for_input(std::chrono::milliseconds patience) {
  pollfd input = {STDIN_FILENO, POLLIN, 0};
  if (poll(&input, 1, static_cast<int>(patience.count())) <= 0) return InputState::Silent;
  const bool write_only = (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY;  // as nohup leaves it
  return (input.revents & POLLNVAL) != 0 || write_only ? InputState::Closed : InputState::Ready;
}

inline std::string read_standard_input() { return read_all(STDIN_FILENO, "standard input"); }

}  // namespace ix
