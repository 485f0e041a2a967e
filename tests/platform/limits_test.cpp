// cgroup limits, NUMA topology and certificate bundles, on a made-up root folder.
#include <gtest/gtest.h>

#include "core/error.h"
#include "runtime/platform/certificates.h"
#include "runtime/platform/procfs.h"
#include "runtime/platform/topology.h"

namespace ix::limits_test {

// A made-up /proc and /sys.
class Limits : public ::testing::Test {
 protected:
  ~Limits() override { std::filesystem::remove_all(root); }

  void write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  }

  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / fmt::format("ix-limits-{}", os::process_id());
};

TEST_F(Limits, TheTightestQuotaOfTheGroupAndItsAncestorsCounts) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(procfs::cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(procfs::cpu_quota(root), 2.5);
}

TEST_F(Limits, ReadsVersionOneGroups) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/x\n3:memory:/docker/x\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  write("sys/fs/cgroup/memory/memory.stat", "cache 3000\ntotal_rss 1000\n");
  EXPECT_EQ(procfs::cpu_quota(root), 0.5);
  EXPECT_EQ(procfs::available_memory(root, 1e9), 4000);
}

TEST_F(Limits, WorkersFillTheMemoryNodesInProportionToTheirCores) {
  // Four cores of two threads each. The nodes alternate, and we may not use the last core.
  for (int cpu = 0; cpu < 8; ++cpu) {
    const std::string folder = fmt::format("sys/devices/system/cpu/cpu{}/", cpu);
    write(folder + "topology/thread_siblings_list", fmt::format("{},{}\n", cpu % 4, cpu % 4 + 4));
    write(folder + fmt::format("node{}/cpulist", cpu % 2), "");
  }
  const Topology topology(procfs::describe_cpus({0, 1, 2, 4, 5}, root));
  EXPECT_EQ(topology.cores(), 3);
  EXPECT_TRUE(topology.is_numa());
  for (int worker = 0; worker < 6; ++worker)
    EXPECT_EQ(topology.cpus_for(worker, 6), (worker < 4 ? std::vector{0, 2, 4} : std::vector{1, 5}));
  EXPECT_FALSE(Topology(procfs::describe_cpus({0, 2, 6}, root)).is_numa());
}

TEST_F(Limits, ThePageCacheCountsAsAvailable) {
  write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 100 kB\nMemAvailable: 8000 kB\n");
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(procfs::available_memory(root, 1e9), 8000 * 1024);
  write("sys/fs/cgroup/memory.max", "1000000\n");
  write("sys/fs/cgroup/memory.stat", "anon 100000\nfile 850000\n");
  EXPECT_EQ(procfs::available_memory(root, 1e9), 900000);
  write("sys/fs/cgroup/memory.high", "600000\n");
  EXPECT_EQ(procfs::available_memory(root, 1e9), 500000);
}

using Certificates = Limits;

TEST_F(Certificates, AreFoundWhereEachSystemKeepsThem) {
  EXPECT_FALSE(system_certificate_bundle(root));
  const char* fedora = "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
  const char* debian_and_arch = "etc/ssl/certs/ca-certificates.crt";
  for (const char* bundle : {fedora, debian_and_arch}) {
    write(bundle, "");
    EXPECT_EQ(system_certificate_bundle(root), root / bundle);
  }
}

}  // namespace ix::limits_test
