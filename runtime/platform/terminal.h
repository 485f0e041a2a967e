// Whether a stream is a terminal, and the keyboard's mode while the program is busy.
#pragma once

#include <termios.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <optional>

#include "runtime/platform/standard_input.h"

namespace ix {

inline bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

// Unbuffered, so that it can take turns with the line editor. Nothing if no byte comes in time.
inline std::optional<char> read_input_byte(std::chrono::milliseconds patience) {
  char byte = 0;
  if (wait_for_input(patience) != InputState::Ready || read(STDIN_FILENO, &byte, 1) != 1) return std::nullopt;
  return byte;
}

// While one exists, what the user types is not shown, and waits unchanged for the next prompt. Ctrl-C still signals.
class QuietKeyboard {
 public:
  QuietKeyboard() : is_terminal_(tcgetattr(STDIN_FILENO, &previous_) == 0) {
    termios quiet = previous_;
    quiet.c_lflag &= ~(ECHO | ICANON);
    if (is_terminal_) tcsetattr(STDIN_FILENO, TCSANOW, &quiet);
  }
  QuietKeyboard(const QuietKeyboard&) = delete;
  ~QuietKeyboard() {
    if (is_terminal_) tcsetattr(STDIN_FILENO, TCSANOW, &previous_);
  }

 private:
  termios previous_ = {};
  bool is_terminal_;
};

}  // namespace ix
