// A barrier for the threads of one parallel region.
#pragma once

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

#include "runtime/platform/cpu.h"
#include "runtime/platform/os.h"

namespace ix {

// Tells which of several threads completes some work. It starts again once one has.
class alignas(128) Countdown {
 public:
  // Whoever gets true sees all that the others wrote before their calls.
  bool add(int amount, int total) {
    if (done_.fetch_add(amount) + amount < total) return false;
    done_.store(0, std::memory_order_relaxed);
    return true;
  }

 private:
  std::atomic<int> done_ = 0;
};

// Spins, since a phase's threads finish within microseconds of each other, and sleeps if one of them does not.
class Barrier {
 public:
  explicit Barrier(int max_threads) : groups_((max_threads + kGroupSize - 1) / kGroupSize) {}

  void wait(int index, int threads) {
    const uint32_t round = round_.load();
    if (is_last(index, threads)) {
      round_.fetch_add(1);
      if (sleepers_.load() > 0) os::futex_wake_all(round_);
      return;
    }
    for (int spins = 1; round_.load(std::memory_order_acquire) == round; ++spins) {
      if (spins > kSpinsBeforeSleep) {
        ++sleepers_;
        os::futex_wait(round_, round);
        --sleepers_;
      } else if (spins % kSpinsBeforeYield == 0) {
        std::this_thread::yield();  // the thread that we wait for may need this core
      } else {
        spin_pause();
      }
    }
  }

 private:
  static constexpr int kSpinsBeforeYield = 512, kSpinsBeforeSleep = 32768;  // about 10 µs and 1 ms
  static constexpr int kGroupSize = 8;

  // Additions to one counter take turns, each for a transfer between cores. So neighbours meet first, and the last of
  // each group goes on: 64 threads make 16 transfers in a row.
  bool is_last(int index, int threads) {
    const int group = index / kGroupSize;
    if (!groups_[group].add(1, std::min(kGroupSize, threads - group * kGroupSize))) return false;
    return threads <= kGroupSize || all_groups_.add(1, (threads + kGroupSize - 1) / kGroupSize);
  }

  std::vector<Countdown> groups_;
  Countdown all_groups_;
  alignas(128) std::atomic<uint32_t> round_ = 0;
  std::atomic<int> sleepers_ = 0;
};

}  // namespace ix
