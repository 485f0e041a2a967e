// The CPU topology: the physical cores that this process may use, their NUMA nodes, and the default number of threads.
#pragma once

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "core/error.h"
#include "core/heap_sort.h"
#include "runtime/platform/cgroups.h"
#include "runtime/platform/parallel.h"

namespace ix {

// How many CPUs' worth of time the cgroups allow.
inline std::optional<double> cpu_quota(const std::filesystem::path& root = "/") {
  std::optional<double> least;
  for (const std::filesystem::path& folder : cgroup_folders("cpu", root)) {
    double quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
    double period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    if (kHasProcfs) std::ifstream(folder / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota / period), quota / period);
  }
  return least;
}

class Topology {
 public:
  // `cpus` are the logical processors that we may run on. `root` is for tests.
  Topology(const std::vector<int>& cpus, const std::filesystem::path& root) {
    std::set<double> first_siblings;  // a physical core is known by the first of its hardware threads
    for (const int cpu : cpus) {
      const std::filesystem::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
      const int node = node_of(folder);
      cpus_of_node_[node].push_back(cpu);
      if (first_siblings.insert(read_number(folder / "topology/thread_siblings_list").value_or(cpu)).second)
        node_of_core_.push_back(node);
    }
    heap_sort(node_of_core_);
  }

  // This machine's, as the process was started: binding a thread does not change it.
  static const Topology& here() {
    static const Topology topology(allowed_cpus(), "/");
    return topology;
  }

  [[nodiscard]] int cores() const { return static_cast<int>(node_of_core_.size()); }
  [[nodiscard]] bool is_numa() const { return cpus_of_node_.size() > 1; }

  // Neighbouring workers share a node, and the nodes get workers in proportion to their cores.
  [[nodiscard]] const std::vector<int>& cpus_for(int worker, int workers) const {
    return cpus_of_node_.at(node_of_core_[size_t(worker) * node_of_core_.size() / workers]);
  }

  // Keeps the calling thread on the node of the memory that it first touched. The system still picks the core.
  void bind_to_numa_node([[maybe_unused]] int worker, [[maybe_unused]] int workers) const {
#ifdef __linux__
    thread_local const std::vector<int>* bound = nullptr;
    if (!is_numa() || omp_get_num_places() > 0 || bound == &cpus_for(worker, workers)) return;
    bound = &cpus_for(worker, workers);
    cpu_set_t set;
    CPU_ZERO(&set);
    for (const int cpu : *bound) CPU_SET(cpu, &set);
    sched_setaffinity(0, sizeof set, &set);
#endif
  }

 private:
  static int node_of(const std::filesystem::path& cpu_folder) {
    std::error_code absent;
    for (const auto& entry : std::filesystem::directory_iterator(cpu_folder, absent))
      if (const std::string name = entry.path().filename(); name.starts_with("node")) return std::atoi(&name[4]);
    return 0;
  }

  static std::vector<int> allowed_cpus() {
    std::vector<int> cpus;
#ifdef __linux__
    // With OMP_PLACES or OMP_PROC_BIND, OpenMP has narrowed this thread's mask to one place before main().
    for (int place = 0; place < omp_get_num_places(); ++place) {
      const size_t before = cpus.size();
      cpus.resize(before + omp_get_place_num_procs(place));
      omp_get_place_proc_ids(place, cpus.data() + before);
    }
    if (!cpus.empty()) return cpus;
    if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
      for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
        if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
      return cpus;
    }
#endif
    for (unsigned cpu = 0; cpu < std::max(1u, std::thread::hardware_concurrency()); ++cpu) cpus.push_back(int(cpu));
    return cpus;
  }

  std::map<int, std::vector<int>> cpus_of_node_;
  std::vector<int> node_of_core_;
};

// More threads than the quota allows would stall at every barrier.
inline int default_threads() {
  const double cores = Topology::here().cores();
  return std::max(1, static_cast<int>(std::min(cores, cpu_quota().value_or(cores))));
}

}  // namespace ix
