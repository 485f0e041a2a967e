// What macOS adds to posix/. It needs libSystem alone.
#include <fcntl.h>
#include <mach/mach.h>
#include <malloc/malloc.h>
#include <pthread/qos.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>

#include "runtime/platform/os.h"
#include "runtime/platform/posix/advise.h"

namespace ix::os {
namespace {

// 0 if there is no such value. One of 32 bits fills the low half.
int64_t sysctl_number(const std::string& name) {
  int64_t value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name.c_str(), &value, &size, nullptr, 0) == 0 ? value : 0;
}

std::string sysctl_text(const std::string& name) {
  char text[256] = {};
  size_t size = sizeof text - 1;
  return sysctlbyname(name.c_str(), text, &size, nullptr, 0) == 0 ? text : "";
}

}  // namespace

// fsync() leaves the bytes in the drive's own cache. Network file systems have nothing better.
bool sync(int file) { return fcntl(file, F_FULLFSYNC) == 0 || fsync(file) == 0; }

int open_unnamed(const Path& /*folder*/) {
  errno = ENOTSUP;
  return -1;
}

bool give_name(int /*unnamed_file*/, const Path& /*path*/) {
  errno = ENOTSUP;
  return false;
}

// The copy shares the flag with `file`, whose mapping does not heed it.
int reopen_uncached(int file) { return fcntl(file, F_NOCACHE, 1) == 0 ? fcntl(file, F_DUPFD_CLOEXEC, 0) : -1; }

void expect_random_reads(int file) { fcntl(file, F_RDAHEAD, 0); }

void drop_cached(int /*file*/, uint64_t /*offset*/, size_t /*size*/) {}  // advise() has made them the first to go

void set_huge_pages(void* /*start*/, size_t /*bytes*/, bool /*wanted*/) {}  // Apple silicon has pages of 16 KB only

bool can_allocate(size_t /*bytes*/) { return true; }  // macOS enforces no limit on a process

void advise(Bytes mapped, Paging advice) {
  if (advice == Paging::Load) advise_pages(mapped, MADV_WILLNEED);
  if (advice == Paging::Release) advise_pages(mapped, MADV_DONTNEED);
  if (advice == Paging::NoReadahead) advise_pages(mapped, MADV_RANDOM);
}

// All but what Activity Monitor counts as used: the applications' memory, wired pages and the compressor's.
size_t available_memory() {
  const int64_t physical = sysctl_number("hw.memsize");
  vm_statistics64_data_t pages = {};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  static const mach_port_t host = mach_host_self();
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) != KERN_SUCCESS)
    return physical;
  const int64_t used =
      int64_t{pages.internal_page_count} - pages.purgeable_count + pages.wire_count + pages.compressor_page_count;
  return std::max<int64_t>(physical - used * static_cast<int64_t>(vm_kernel_page_size), 0);
}

void return_large_blocks() {}  // its allocator has no such setting

void return_free_memory() { malloc_zone_pressure_relief(nullptr, 0); }

std::string cpu_name() { return sysctl_text("machdep.cpu.brand_string"); }

bool request_amx() { return false; }

ArmFeatures arm_features() {
  return {.dot = sysctl_number("hw.optional.arm.FEAT_DotProd") != 0,
          .i8mm = sysctl_number("hw.optional.arm.FEAT_I8MM") != 0};
}

// An efficiency core has a fraction of the others' vector speed, and every barrier would wait for it. Threads cannot be
// bound here, so only the number matters.
std::vector<LogicalCpu> usable_cpus() {
  int64_t cores = 0;
  for (int level = 0; level < sysctl_number("hw.nperflevels"); ++level) {
    const std::string prefix = "hw.perflevel" + std::to_string(level);
    if (sysctl_text(prefix + ".name") != "Efficiency") cores += sysctl_number(prefix + ".physicalcpu");
  }
  if (cores == 0) cores = std::max<int64_t>(sysctl_number("hw.physicalcpu"), 1);
  std::vector<LogicalCpu> cpus;
  cpus.reserve(cores);
  for (int core = 0; core < cores; ++core) cpus.push_back({.id = core, .core = core, .node = 0});
  return cpus;
}

std::optional<double> cpu_quota() { return std::nullopt; }

void bind_thread(std::span<const int> /*cpus*/) {}  // there is one node

void prefer_performance_cores() { pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0); }

// libc++ builds these on the kernel's own futex, whose public name only macOS 14.4 has.
void futex_wait(std::atomic<uint32_t>& word, uint32_t seen) { word.wait(seen); }

void futex_wake_all(std::atomic<uint32_t>& word) { word.notify_all(); }

// Standard output may be the same pipe, and is to keep its signal.
void write_standard_error(std::string_view text) {
  fcntl(kStandardError, F_SETNOSIGPIPE, 1);
  std::fwrite(text.data(), 1, text.size(), stderr);
  fcntl(kStandardError, F_SETNOSIGPIPE, 0);
}

}  // namespace ix::os
