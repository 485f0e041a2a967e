// Reads this process's cgroup limits (v1 and v2) from /proc and /sys. Where a file is absent, there is no limit.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace ix {

// Other systems have no such files. Saying so at compile time spares WebAssembly 130 KB of streams and locales.
#ifdef __linux__
constexpr bool kHasProcfs = true;
#else
constexpr bool kHasProcfs = false;
#endif

// The file's first word, or the one after `key`, if it is a number.
inline std::optional<double> read_number(const std::filesystem::path& path, const std::string& key = "") {
  if (!kHasProcfs) return std::nullopt;
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) continue;
  double number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The folders of this process's cgroup and of its ancestors, whose limits all apply. `root` is for tests.
inline std::vector<std::filesystem::path> cgroup_folders(const std::string& controller,
                                                         const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  if (!kHasProcfs) return folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const std::filesystem::path& name : std::filesystem::path(group).relative_path()) {
      folder /= name;
      folders.push_back(folder);
    }
  }
  return folders;
}

}  // namespace ix
