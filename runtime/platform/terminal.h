// Whether a stream is a terminal, and reading its keys one by one.
#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <optional>

#include "runtime/platform/standard_input.h"

namespace ix {

inline bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) != 0; }

// Unbuffered, so that it takes no input that the line editor should get. Returns nothing if no byte comes in time.
inline std::optional<char> read_input_byte(std::chrono::milliseconds timeout) {
  char byte = 0;
  if (wait_for_input(timeout) != InputState::Ready || read(STDIN_FILENO, &byte, 1) != 1) return std::nullopt;
  return byte;
}

}  // namespace ix
