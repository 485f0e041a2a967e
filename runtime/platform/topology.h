// The CPU topology: the physical cores that this process may use, their NUMA nodes, and the default number of threads.
#pragma once

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "core/heap_sort.h"
#include "runtime/platform/os.h"

namespace ix {

class Topology {
 public:
  explicit Topology(const std::vector<os::LogicalCpu>& cpus) {
    std::set<int> cores;
    for (const os::LogicalCpu& cpu : cpus) {
      cpus_of_node_[cpu.node].push_back(cpu.id);
      if (cores.insert(cpu.core).second) node_of_core_.push_back(cpu.node);
    }
    heap_sort(node_of_core_);
  }

  // This machine's, as the process was started: binding a thread does not change it.
  static const Topology& here() {
    static const Topology topology(os::usable_cpus());
    return topology;
  }

  [[nodiscard]] int cores() const { return static_cast<int>(node_of_core_.size()); }
  [[nodiscard]] bool is_numa() const { return cpus_of_node_.size() > 1; }

  // Neighbouring workers share a node, and the nodes get workers in proportion to their cores.
  [[nodiscard]] const std::vector<int>& cpus_for(int worker, int workers) const {
    return cpus_of_node_.at(node_of_core_[size_t(worker) * node_of_core_.size() / workers]);
  }

  // Keeps the calling thread on the node of the memory that it first touched. The system still picks the core.
  void place_worker(int worker, int workers) const {
    thread_local const std::vector<int>* placed = nullptr;
    if (placed == nullptr) os::prefer_performance_cores();
    const std::vector<int>* wanted = &cpus_for(worker, workers);
    if (is_numa() && placed != wanted) os::bind_thread(*wanted);
    placed = wanted;
  }

 private:
  std::map<int, std::vector<int>> cpus_of_node_;
  std::vector<int> node_of_core_;
};

// More threads than the quota allows would stall at every barrier.
inline int default_threads() {
  const double cores = Topology::here().cores();
  return std::max(1, static_cast<int>(std::min(cores, os::cpu_quota().value_or(cores))));
}

}  // namespace ix
