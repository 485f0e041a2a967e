#include <gtest/gtest.h>

#include "runtime/platform.h"

namespace ix {
namespace {

// A made-up /proc and /sys.
class Limits : public ::testing::Test {
 protected:
  ~Limits() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }

  const std::filesystem::path root = std::filesystem::temp_directory_path() / fmt::format("ix-limits-{}", getpid());
};

TEST_F(Limits, TheTightestQuotaOfTheGroupAndItsAncestorsCounts) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(cpu_quota(root), 2.5);
}

TEST_F(Limits, ReadsVersionOneGroups) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/x\n3:memory:/docker/x\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat", "cache 3000\ntotal_rss 1000\n");
  EXPECT_EQ(cpu_quota(root), 0.5);
  EXPECT_EQ(available_memory(root), 4000);
}

TEST_F(Limits, ThePageCacheCountsAsAvailable) {
  write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 100 kB\nMemAvailable: 8000 kB\n");
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(available_memory(root), 8000 * 1024);
  write("sys/fs/cgroup/memory.max", "1000000\n");
  write("sys/fs/cgroup/memory.stat", "anon 100000\nfile 850000\n");
  EXPECT_EQ(available_memory(root), 900000);
}

}  // namespace
}  // namespace ix
