// Whether a stream is a terminal, and its keys one by one.
#pragma once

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

}  // namespace ix
