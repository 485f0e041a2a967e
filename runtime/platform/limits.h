// What the kernel says about this process in /proc and /sys. Where a file is absent, there is no limit.
#pragma once

#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

namespace ix {

// Elsewhere there are no such files, and WebAssembly is spared 130 KB of streams and locales.
#ifdef __linux__
constexpr bool kHasLimitFiles = true;
#else
constexpr bool kHasLimitFiles = false;
#endif

// The file's first word, or the one after `key`, if it is a number.
inline std::optional<double> read_number(const std::filesystem::path& path, const std::string& key = "") {
  if (!kHasLimitFiles) return std::nullopt;
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) continue;
  double number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// The folders of our control group and of its ancestors, whose limits all apply. `root` is for tests.
inline std::vector<std::filesystem::path> control_groups(const std::string& controller,
                                                         const std::filesystem::path& root) {
  std::vector<std::filesystem::path> folders;
  if (!kHasLimitFiles) return folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    std::filesystem::path folder = root / "sys/fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const std::filesystem::path& name : std::filesystem::path(group).relative_path())
      folders.push_back(folder /= name);
  }
  return folders;
}

}  // namespace ix
