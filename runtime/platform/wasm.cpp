// What Emscripten adds to posix/. It has only what the library calls. A mapping there is a copy in the module's memory,
// so there is no paging to steer.
#include <emscripten/threading.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>

#include "runtime/platform/os.h"

namespace ix::os {

bool sync(int /*file*/) { return true; }
int open_unnamed(const Path& /*folder*/) { return -1; }
bool give_name(int /*unnamed_file*/, const Path& /*path*/) { return false; }

int reopen_uncached(int /*file*/) { return -1; }
void expect_random_reads(int /*file*/) {}
void drop_cached(int /*file*/, uint64_t /*offset*/, size_t /*size*/) {}

void set_huge_pages(void* /*start*/, size_t /*bytes*/, bool /*wanted*/) {}
bool can_allocate(size_t /*bytes*/) { return true; }  // a probe would really be allocated
void advise(Bytes /*mapped*/, Paging /*advice*/) {}

size_t available_memory() {
  return static_cast<size_t>(std::min<double>(double(sysconf(_SC_PHYS_PAGES)) * double(page_bytes()), SIZE_MAX));
}

void return_free_memory() {}

std::string cpu_name() { return "unknown CPU"; }

std::vector<LogicalCpu> usable_cpus() {
  std::vector<LogicalCpu> cpus(std::max(emscripten_num_logical_cores(), 1));
  for (int core = 0; LogicalCpu & cpu : cpus) cpu.core = core++;
  return cpus;
}

std::optional<double> cpu_quota() { return std::nullopt; }
void bind_thread(std::span<const int> /*cpus*/) {}
void prefer_performance_cores() {}

void futex_wait(std::atomic<uint32_t>& word, uint32_t seen) { emscripten_futex_wait(&word, seen, INFINITY); }
void futex_wake_all(std::atomic<uint32_t>& word) { emscripten_futex_wake(&word, INT_MAX); }

}  // namespace ix::os
