// The thread pool of the builds without OpenMP.
#include "runtime/platform/parallel.h"

#include <gtest/gtest.h>

#include <thread>

namespace ix::parallel_test {

void run_on_pool(int threads, const ThreadPool::Body& body) {
  const CoreLock lock;
  ThreadPool::run(threads, body);
}

TEST(Pool, RunsEachIndexOnceWhateverTheSizeBefore) {
  for (int round = 0; round < 60; ++round) {
    const int threads = 1 + round * 7 % 5;
    std::atomic<int> seen = 0;
    run_on_pool(threads, [&](int index, int count) { seen += count == threads ? 1 << (4 * index) : -1; });
    ASSERT_EQ(seen, 0x11111 >> (4 * (5 - threads)));
  }
}

TEST(Pool, AnotherRegionRunsWhileOneYields) {
  std::atomic<int> other_workers = 0;
  Thread other;
  run_on_pool(2, [&](int index, int /*count*/) {
    if (index == 0) other = Thread([&] { run_on_pool(2, [&](int, int) { ++other_workers; }); });
    while (other_workers < 2) {
      if (index == 0) CoreLock::yield();
      std::this_thread::yield();
    }
  });
  other.join();
  EXPECT_EQ(other_workers, 2);
}

}  // namespace ix::parallel_test
