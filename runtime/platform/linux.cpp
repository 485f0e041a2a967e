// What Linux adds to posix/.
#include <fcntl.h>
#include <linux/futex.h>
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#ifdef _OPENMP
#include <omp.h>
#endif

#include <climits>
#include <csignal>
#include <cstdio>
#include <thread>

#include "runtime/platform/os.h"
#include "runtime/platform/posix/advise.h"
#include "runtime/platform/procfs.h"

namespace ix::os {
namespace {

std::string path_of_descriptor(int file) { return "/proc/self/fd/" + std::to_string(file); }

// With OMP_PLACES or OMP_PROC_BIND, OpenMP binds the threads, and has narrowed the first to one place before main().
std::vector<int> cpus_of_openmp_places() {
  std::vector<int> cpus;
#ifdef _OPENMP
  for (int place = 0; place < omp_get_num_places(); ++place) {
    const size_t before = cpus.size();
    cpus.resize(before + omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data() + before);
  }
#endif
  return cpus;
}

std::vector<int> allowed_cpus() {
  std::vector<int> cpus = cpus_of_openmp_places();
  if (!cpus.empty()) return cpus;
  if (cpu_set_t allowed; sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
      if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
    return cpus;
  }
  for (unsigned cpu = 0; cpu < std::max(1u, std::thread::hardware_concurrency()); ++cpu) cpus.push_back(int(cpu));
  return cpus;
}

}  // namespace

bool sync(int file) { return fsync(file) == 0; }

// NFS cannot, and without /proc the file could never be named.
int open_unnamed(const Path& folder) {
  const int file = ::open(folder.c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666);
  if (file < 0 || access(path_of_descriptor(file).c_str(), F_OK) == 0) return file;
  close(file);
  return -1;
}

bool give_name(int unnamed_file, const Path& path) {
  return linkat(AT_FDCWD, path_of_descriptor(unnamed_file).c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// The copy shares the flag with `file`, whose mapping does not heed it.
int reopen_uncached(int file) { return fcntl(file, F_SETFL, O_DIRECT) == 0 ? fcntl(file, F_DUPFD_CLOEXEC, 0) : -1; }

void expect_random_reads(int file) { posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM); }

void drop_cached(int file, uint64_t offset, size_t size) {
  posix_fadvise(file, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

void set_huge_pages(void* start, size_t bytes, bool wanted) {
  madvise(start, bytes, wanted ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

// Under `ulimit -d`, what a large request has freed may still be the heap's, and count against the limit.
bool can_allocate(size_t bytes) {
  if (void* probe = allocate(bytes)) {
    deallocate(probe, bytes);
    return true;
  }
  void* volatile on_heap = std::malloc(bytes);  // volatile, or the compiler assumes that it succeeds
  const bool fits = on_heap != nullptr;
  std::free(on_heap);
  return fits;
}

void advise(Bytes mapped, Paging advice) {
  constexpr int kPopulateRead = 22;  // MADV_POPULATE_READ, which the headers before glibc 2.35 lack
  if (advice == Paging::Load) advise_pages(mapped, kPopulateRead);
  if (advice == Paging::Release) advise_pages(mapped, MADV_DONTNEED);
  if (advice == Paging::NoReadahead) advise_pages(mapped, MADV_RANDOM);
}

size_t available_memory() {
  return procfs::available_memory("/", double(sysconf(_SC_PHYS_PAGES)) * double(page_bytes()));
}

// glibc would otherwise come to keep freed blocks of up to 32 MiB, in each of many arenas.
void return_large_blocks() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 2 << 20);
  mallopt(M_TRIM_THRESHOLD, 4 << 20);
  mallopt(M_ARENA_MAX, 2);
#endif
}

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

std::string cpu_name() {
  std::ifstream file("/proc/cpuinfo");
  for (std::string line; std::getline(file, line);)
    if (line.starts_with("model name")) return line.substr(line.find(": ") + 2);
  return "unknown CPU";
}

ArmFeatures arm_features() {
#ifdef __aarch64__
  constexpr unsigned long kI8mm = 1 << 13;  // HWCAP2_I8MM, which the headers before glibc 2.32 lack
  return {.dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, .i8mm = (getauxval(AT_HWCAP2) & kI8mm) != 0};
#else
  return {};
#endif
}

// It is refused if a thread has a signal stack that is too small for the registers, and by kernels before 5.16.
bool request_amx() {
#ifdef __x86_64__
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::vector<LogicalCpu> usable_cpus() { return procfs::describe_cpus(allowed_cpus(), "/"); }

std::optional<double> cpu_quota() { return procfs::cpu_quota("/"); }

void bind_thread(std::span<const int> cpus) {
  if (!cpus_of_openmp_places().empty()) return;
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const int cpu : cpus) CPU_SET(cpu, &set);
  sched_setaffinity(0, sizeof set, &set);
}

void prefer_performance_cores() {}  // the scheduler gives them to whichever threads are busy

// GCC 12's std::atomic::wait can miss a wake-up.
void futex_wait(std::atomic<uint32_t>& word, uint32_t seen) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, nullptr, nullptr, 0);
}

void futex_wake_all(std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

// SIGPIPE is blocked meanwhile, and taken back if the write raised it.
void write_standard_error(std::string_view text) {
  sigset_t broken_pipe, previous;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &previous);
  if (std::fwrite(text.data(), 1, text.size(), stderr) < text.size()) {
    const timespec no_wait = {};
    sigtimedwait(&broken_pipe, nullptr, &no_wait);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace ix::os
