// Reads Linux's /proc and /sys: this process's cgroup limits (v1 and v2), free memory and the CPUs' topology. Where a
// file is absent, there is no limit. `root` is "/" but in tests.
#pragma once

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>
#include <string>
#include <vector>

#include "runtime/platform/os.h"

namespace ix::procfs {

using Path = std::filesystem::path;

// The file's first word, or the one after `key`, if it is a number.
inline std::optional<double> read_number(const Path& path, const std::string& key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) continue;
  std::string word;
  file >> word;
  char* end = nullptr;
  const double number = std::strtod(word.c_str(), &end);
  return end != word.c_str() ? std::optional(number) : std::nullopt;
}

// The folders of this process's cgroup and of its ancestors, whose limits all apply.
inline std::vector<Path> cgroup_folders(const std::string& controller, const Path& root) {
  std::vector<Path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(memberships, id, ':') &&
                                           std::getline(memberships, controllers, ':') &&
                                           std::getline(memberships, group);) {
    if (!controllers.empty() && (',' + controllers + ',').find(',' + controller + ',') == std::string::npos) continue;
    Path folder = root / "sys/fs/cgroup" / controllers;
    folders.push_back(folder);
    for (const Path& name : Path(group).relative_path()) {
      folder /= name;
      folders.push_back(folder);
    }
  }
  return folders;
}

inline std::optional<double> cpu_quota(const Path& root) {
  std::optional<double> least;
  for (const Path& folder : cgroup_folders("cpu", root)) {
    double quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
    double period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    std::ifstream(folder / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota / period), quota / period);
  }
  return least;
}

// The page cache counts as available, inside a cgroup too.
inline size_t available_memory(const Path& root, double physical_bytes) {
  double bytes = read_number(root / "proc/meminfo", "MemAvailable:").value_or(physical_bytes / 1024) * 1024;
  for (const Path& folder : cgroup_folders("memory", root))
    for (const auto& [limit_file, used_key] :
         {std::pair{"memory.max", "anon"}, {"memory.high", "anon"}, {"memory.limit_in_bytes", "total_rss"}})
      if (const std::optional<double> limit = read_number(folder / limit_file))
        bytes = std::min(bytes, *limit - read_number(folder / "memory.stat", used_key).value_or(0));
  return static_cast<size_t>(std::max(bytes, 0.0));
}

inline int numa_node_of(const Path& cpu_folder) {
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(cpu_folder, absent))
    if (const std::string name = entry.path().filename().string(); name.starts_with("node")) return std::atoi(&name[4]);
  return 0;
}

// A physical core is known by the first of its hardware threads.
inline std::vector<os::LogicalCpu> describe_cpus(const std::vector<int>& ids, const Path& root) {
  std::vector<os::LogicalCpu> cpus;
  for (const int id : ids) {
    const Path folder = root / "sys/devices/system/cpu" / ("cpu" + std::to_string(id));
    const double first_sibling = read_number(folder / "topology/thread_siblings_list").value_or(id);
    cpus.push_back({.id = id, .core = static_cast<int>(first_sibling), .node = numa_node_of(folder)});
  }
  return cpus;
}

}  // namespace ix::procfs
