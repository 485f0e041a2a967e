// Runs one function on several threads: OpenMP's, or where there is none, as in WebAssembly, those of a pool.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <functional>
#include <thread>

#include "runtime/platform/cpu.h"

namespace ix {

// Two models in one process take turns with the cores, in the order of asking: spinning at once, both would crawl.
class CoreTurn {
 public:
  CoreTurn() : ticket_(asked_++) {
    for (uint32_t now = 0; (now = served_) != ticket_;) sleep_while(served_, now);
  }
  CoreTurn(const CoreTurn&) = delete;
  ~CoreTurn() {
    ++served_;
    if (asked_ != ticket_ + 1) wake_all(served_);
  }

 private:
  static inline std::atomic<uint32_t> asked_ = 0, served_ = 0;
  uint32_t ticket_;
};

#ifdef _OPENMP
// body(index, count) must not throw. There may be fewer threads than were asked for.
template <class Body>
void run_in_parallel(int threads, const Body& body) {
  const CoreTurn turn;
#pragma omp parallel num_threads(threads)
  body(omp_get_thread_num(), omp_get_num_threads());
}
#else
inline void run_in_parallel(int threads, const std::function<void(int index, int count)>& body) {
  static std::atomic<uint32_t> round = 0, busy = 0;
  static const std::function<void(int, int)>* work = nullptr;
  static int count = 0, helpers = 0;
  const CoreTurn turn;
  for (; helpers + 1 < threads; ++helpers)
    std::thread([index = helpers + 1, seen = round.load()]() mutable {
      for (;; ++seen) {
        while (round == seen) sleep_while(round, seen);
        if (index < count) (*work)(index, count);
        if (--busy == 0) wake_all(busy);
      }
    }).detach();
  work = &body, count = threads, busy = helpers, ++round;
  wake_all(round);
  body(0, threads);
  for (uint32_t left = 0; (left = busy) != 0;) sleep_while(busy, left);
}
#endif

}  // namespace ix
