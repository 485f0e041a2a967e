// The process's variables, and where its messages go.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <initializer_list>
#include <optional>
#include <string>

namespace ix {

// The first of these variables that is set and not empty.
inline std::optional<std::string> environment(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  return std::nullopt;
}

inline bool messages_can_be_redrawn() { return isatty(STDERR_FILENO) != 0 && environment({"TERM"}) != "dumb"; }

}  // namespace ix
