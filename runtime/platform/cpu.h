// The processors that we may use, and sleeping on them.
#pragma once

#include <sched.h>
#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <atomic>
#include <climits>
#include <cmath>
#include <set>
#include <string>
#include <thread>

#include "core/error.h"
#include "runtime/platform/limits.h"

namespace ix {

// How many processors' worth of time the control groups allow.
inline std::optional<double> cpu_quota(const std::filesystem::path& root = "/") {
  std::optional<double> least;
  for (const std::filesystem::path& folder : control_groups("cpu", root)) {
    double quota = read_number(folder / "cpu.cfs_quota_us").value_or(0);
    double period = read_number(folder / "cpu.cfs_period_us").value_or(0);
    std::ifstream(folder / "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) least = std::min(least.value_or(quota / period), quota / period);
  }
  return least;
}

// Physical cores within our affinity mask and quota. More threads than the quota allows would stall at every barrier.
inline int default_threads() {
  int cores = static_cast<int>(std::thread::hardware_concurrency());
#ifdef __linux__
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    std::set<double> first_siblings;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
      if (CPU_ISSET(cpu, &allowed))
        first_siblings.insert(
            read_number(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)).value_or(cpu));
    cores = static_cast<int>(first_siblings.size());
  }
#endif
  return std::max(1, static_cast<int>(std::min<double>(cores, std::floor(cpu_quota().value_or(cores)))));
}

inline std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);)
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  return "unknown CPU";
}

inline void spin_pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

// Sleeps unless `word` has changed from `seen`; may wake early. GCC 12's std::atomic::wait can miss a wake-up.
inline void sleep_while(std::atomic<uint32_t>& word, uint32_t seen) {
#ifdef __linux__
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
#else
  word.wait(seen);
#endif
}

inline void wake_all(std::atomic<uint32_t>& word) {
#ifdef __linux__
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
#else
  word.notify_all();
#endif
}

}  // namespace ix
