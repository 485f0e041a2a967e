// Environment variables, and the home and cache folders that they name.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "core/error.h"
#include "runtime/platform/os.h"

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
  for (const std::string& text : os::environment_entries()) {
    const size_t equals = text.find('=');
    if (text.starts_with(prefix) && equals < text.size() - 1) names.emplace_back(text.substr(0, equals));
  }
  return names;
}

inline bool has_home_folder() { return environment({os::kHomeVariable}).has_value(); }

inline std::filesystem::path home_folder() {
  if (const auto home = environment({os::kHomeVariable})) return *home;
  fail("{} is not set, so there is no cache folder; set it, or XDG_CACHE_HOME", os::kHomeVariable);
}

// The part after a leading ~ and a separator, if the path has those.
inline std::optional<std::string> below_home(const std::string& path) {
  const std::string separators = {'/', static_cast<char>(std::filesystem::path::preferred_separator)};
  const bool has_tilde = path.size() >= 2 && path[0] == '~';
  const bool has_separator = has_tilde && separators.find(path[1]) != std::string::npos;
  if (!has_separator) return std::nullopt;
  return path.substr(2);
}

// Expands a leading ~, because the environment files of Docker and systemd do not.
inline std::filesystem::path expanded_path(const std::string& text) {
  const std::optional<std::string> rest = below_home(text);
  return rest ? home_folder() / *rest : std::filesystem::absolute(text);
}

inline std::optional<std::filesystem::path> path_variable(std::initializer_list<const char*> names) {
  const auto text = environment(names);
  return text ? std::optional(expanded_path(*text)) : std::nullopt;
}

// The same on every system, as the hub's client has it.
inline std::filesystem::path user_cache_folder() {
  const auto folder = path_variable({"XDG_CACHE_HOME"});
  return folder ? *folder : home_folder() / ".cache";
}

}  // namespace ix
