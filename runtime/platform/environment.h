// Environment variables, and the home and cache folders that they name.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"

namespace ix {

// The first of these variables that is set and not empty.
inline std::optional<std::string> environment(std::initializer_list<const char*> names) {
  for (const char* name : names)
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  return std::nullopt;
}

inline bool is_set(const std::string& name) { return std::getenv(name.c_str()) != nullptr; }

// Returns the variables' names, and leaves out those whose value is empty.
inline std::vector<std::string> variables_starting_with(std::string_view prefix) {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (text.starts_with(prefix) && equals < text.size() - 1) names.emplace_back(text.substr(0, equals));
  }
  return names;
}

inline std::filesystem::path home_folder() {
  if (const auto home = environment({"HOME"})) return *home;
  fail("HOME is not set, so there is no cache folder; set it, or XDG_CACHE_HOME");
}

// Expands a leading ~, because the environment files of Docker and systemd do not.
inline std::optional<std::filesystem::path> path_variable(std::initializer_list<const char*> names) {
  const auto text = environment(names);
  if (!text) return std::nullopt;
  return text->starts_with("~/") ? home_folder() / text->substr(2) : std::filesystem::absolute(*text);
}

inline std::filesystem::path user_cache_folder() {
  const auto folder = path_variable({"XDG_CACHE_HOME"});
  return folder ? *folder : home_folder() / ".cache";
}

// Whether standard error is a terminal on which a progress line can be rewritten.
inline bool messages_can_be_redrawn() { return isatty(STDERR_FILENO) != 0 && environment({"TERM"}) != "dumb"; }

}  // namespace ix
