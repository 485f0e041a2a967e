// The path that a typed name stands for.
#pragma once

#include <filesystem>
#include <string>

#include "core/strings.h"
#include "runtime/platform/environment.h"

namespace ix {

// As people type it or drop it on a terminal: maybe quoted or with escaped spaces, maybe under ~.
inline std::filesystem::path typed_path(std::string name) {
  if (name.size() > 2 && (name[0] == '"' || name[0] == '\'') && name.back() == name[0])
    name = name.substr(1, name.size() - 2);
  if (below_home(name) && has_home_folder()) name = expanded_path(name).string();
  std::error_code absent;
  const std::string unescaped = replaced(name, "\\ ", " ");
  return !std::filesystem::exists(name, absent) && std::filesystem::exists(unescaped, absent) ? unescaped : name;
}

}  // namespace ix
