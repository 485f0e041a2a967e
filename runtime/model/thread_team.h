// The thread team of a step: one parallel region, cut into phases by barriers, with work stealing within a phase.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <thread>
#include <vector>

#include "runtime/platform/parallel.h"
#include "runtime/platform/topology.h"

namespace ix {

// Spins, since a phase's threads finish within microseconds of each other, and sleeps if one of them does not.
class Barrier {
 public:
  void wait(int threads) {
    const uint32_t round = round_.load();
    if (arrived_.fetch_add(1) == threads - 1) {
      arrived_.store(0, std::memory_order_relaxed);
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
  alignas(128) std::atomic<int> arrived_ = 0;
  alignas(128) std::atomic<uint32_t> round_ = 0;
  std::atomic<int> sleepers_ = 0;
};

class ThreadTeam {
 public:
  class Worker {
   public:
    const int index, count;

    // One phase over several lists of items, whose sizes are `parts`. All the workers call this, work(part, i) runs
    // once for each item, and all return together. A worker starts on its own range of each part, which holds the
    // weights that it packed and that it prefetches. Then it steals from its neighbours.
    template <class Work>
    void parallel_for_parts(std::span<const int> parts, const Work& work) {
      team_.claims_[index].taken[1 - parity_].store(0, std::memory_order_relaxed);
      for (int neighbour = 0; neighbour < std::min(count, kNeighbours); ++neighbour) {
        const int owner = (index + neighbour) % count;
        const auto owned = [&](int items) { return range_start(items, owner + 1) - range_start(items, owner); };
        int size = 0;
        for (const int items : parts) size += owned(items);
        std::atomic<int>& taken = team_.claims_[owner].taken[parity_];
        while (taken.load(std::memory_order_relaxed) < size) {
          int next = taken.fetch_add(1, std::memory_order_relaxed);
          if (next >= size) break;
          size_t part = 0;
          for (; next >= owned(parts[part]); ++part) next -= owned(parts[part]);
          work(part, range_start(parts[part], owner) + next);
        }
      }
      parity_ = 1 - parity_;
      team_.barrier_.wait(count);
    }

    template <class Work>
    void parallel_for(int items, const Work& work) {
      parallel_for_parts({&items, 1}, [&](size_t /*part*/, int i) { work(i); });
    }

    // One worker runs it, and the others wait.
    template <class Work>
    void single(const Work& work) {
      parallel_for(1, [&](int /*item*/) { work(); });
    }

   private:
    friend ThreadTeam;
    // Looking at every worker's counter would cost a large team more than it gains.
    static constexpr int kNeighbours = 8;

    Worker(ThreadTeam& team, int own_index, int workers) : index(own_index), count(workers), team_(team) {}
    [[nodiscard]] int range_start(int items, int owner) const {
      return static_cast<int>(int64_t{items} * owner / count);
    }

    ThreadTeam& team_;
    int parity_ = 0;
  };

  explicit ThreadTeam(int max_threads) : claims_(max_threads) {}

  // `body` must not throw.
  template <class Body>
  void run(int threads, const Body& body) {
    for (Claims& claims : claims_) claims.taken[0].store(0, std::memory_order_relaxed);
    run_in_parallel(threads, [&](int index, int count) {
      Worker worker(*this, index, count);
      Topology::here().place_worker(index, count);
      body(worker);
    });
  }

 private:
  // How many items have been taken from a worker's range. Phases alternate between two counters, so that one can be
  // reset while no thread reads it.
  struct alignas(128) Claims {
    std::atomic<int> taken[2];
  };

  std::vector<Claims> claims_;
  Barrier barrier_;
};

using Worker = ThreadTeam::Worker;

}  // namespace ix
