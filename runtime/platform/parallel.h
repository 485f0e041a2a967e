// Runs one function on several threads, as an OpenMP parallel region. WebAssembly has no OpenMP, and uses a pool.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <functional>
#include <thread>

#include "runtime/platform/cpu.h"

namespace ix {

// A process-wide ticket lock on the cores. Workers spin at barriers, so two models that ran at once would both crawl.
class CoreLock {
 public:
  CoreLock() { wait_for_turn(next_ticket_++); }
  CoreLock(const CoreLock&) = delete;
  ~CoreLock() { release(); }

  // For one thread of a long parallel region, while the others wait for it: lets those who want the cores go first.
  static void yield() {
    if (next_ticket_ == now_serving_ + 1) return;
    const uint32_t ticket = next_ticket_++;
    release();
    wait_for_turn(ticket);
  }

 private:
  static void wait_for_turn(uint32_t ticket) {
    for (uint32_t serving = now_serving_; serving != ticket; serving = now_serving_) futex_wait(now_serving_, serving);
  }

  static void release() {
    const uint32_t serving = ++now_serving_;
    if (next_ticket_ != serving) futex_wake_all(now_serving_);
  }

  static inline std::atomic<uint32_t> next_ticket_ = 0, now_serving_ = 0;
};

#ifdef _OPENMP
// body(index, count) must not throw. There may be fewer threads than were asked for.
template <class Body>
void run_in_parallel(int threads, const Body& body) {
  const CoreLock lock;
#pragma omp parallel num_threads(threads)
  body(omp_get_thread_num(), omp_get_num_threads());
}
#else
inline void run_in_parallel(int threads, const std::function<void(int index, int count)>& body) {
  static std::atomic<uint32_t> round = 0, busy = 0;
  static const std::function<void(int, int)>* work = nullptr;
  static int count = 0, helpers = 0;
  const CoreLock lock;
  for (; helpers + 1 < threads; ++helpers)
    std::thread([index = helpers + 1, seen = round.load()]() mutable {
      for (;; ++seen) {
        while (round == seen) futex_wait(round, seen);
        if (index < count) (*work)(index, count);
        if (--busy == 0) futex_wake_all(busy);
      }
    }).detach();
  work = &body;
  count = threads;
  busy = helpers;
  ++round;
  futex_wake_all(round);
  body(0, threads);
  for (uint32_t left = busy; left != 0; left = busy) futex_wait(busy, left);
}
#endif

}  // namespace ix
