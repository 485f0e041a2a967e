// Runs one function on several threads, as an OpenMP parallel region. A build without OpenMP uses a pool.
#pragma once

#ifdef _OPENMP
#include <omp.h>
#endif

#include <algorithm>
#include <functional>

#include "runtime/platform/cpu.h"
#include "runtime/platform/threads.h"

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
    for (uint32_t serving = now_serving_; serving != ticket; serving = now_serving_)
      os::futex_wait(now_serving_, serving);
  }

  static void release() {
    const uint32_t serving = ++now_serving_;
    if (next_ticket_ != serving) os::futex_wake_all(now_serving_);
  }

  static inline std::atomic<uint32_t> next_ticket_ = 0, now_serving_ = 0;
};

// The helpers live as long as the process, and each waits on a word of its own, so that only those in use wake.
class ThreadPool {
 public:
  using Body = std::function<void(int index, int count)>;

  // The caller holds the CoreLock, which guards `idle` too. A region that yields the lock keeps its pool meanwhile, so
  // there may be several. None is ever destroyed, since its helpers still wait at exit.
  static void run(int threads, const Body& body) {
    static ThreadPool* idle = nullptr;
    ThreadPool* pool = idle != nullptr ? std::exchange(idle, idle->next_idle_) : new ThreadPool;
    pool->run_region(threads, body);
    pool->next_idle_ = std::exchange(idle, pool);
  }

 private:
  // A step follows the last within the time to sample a token, and waking a thread takes as long. So it spins first.
  struct alignas(128) Counter {
    static constexpr int kSpins = 1 << 13;  // about 0.2 ms
    std::atomic<uint32_t> value = 0;
    std::atomic<bool> has_sleeper = false;

    void advance() {
      ++value;
      if (has_sleeper) os::futex_wake_all(value);
    }

    void wait_past(uint32_t seen) {
      for (int spins = 0; spins < kSpins && value == seen; ++spins) spin_pause();
      has_sleeper = true;
      while (value == seen) os::futex_wait(value, seen);
      has_sleeper = false;
    }
  };

  void run_region(int threads, const Body& body) {
    threads = std::min(threads, 1 + grow_to(threads - 1));
    body_ = &body;
    threads_ = threads;
    const uint32_t all_done = finished_.value + threads - 1;
    for (int helper = 0; helper + 1 < threads; ++helper) started_[helper].advance();
    body(0, threads);
    for (uint32_t done = finished_.value; done != all_done; done = finished_.value) finished_.wait_past(done);
  }

  // Returns how many helpers there are, which is fewer if the system has no more threads.
  int grow_to(int helpers) {
    while (std::ssize(started_) < helpers) {
      Counter& started = started_.emplace_back();
      const int index = static_cast<int>(started_.size());
      if (Thread::try_detached([this, &started, index] { help(started, index); })) continue;
      started_.pop_back();
      break;
    }
    return static_cast<int>(started_.size());
  }

  [[noreturn]] void help(Counter& started, int index) {
    for (uint32_t seen = 0;; ++seen) {
      started.wait_past(seen);
      (*body_)(index, threads_);
      finished_.advance();
    }
  }

  std::deque<Counter> started_;  // one for each helper
  Counter finished_;
  const Body* body_ = nullptr;
  int threads_ = 0;
  ThreadPool* next_idle_ = nullptr;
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
inline void run_in_parallel(int threads, const ThreadPool::Body& body) {
  const CoreLock lock;
  ThreadPool::run(threads, body);
}
#endif

// Calls work(begin, end) for pieces of [0, count), each on whichever thread is free. It must not throw.
template <class Work>
void parallel_for_ranges(int threads, int64_t count, const Work& work) {
  constexpr int64_t kPiece = 16;
  std::atomic<int64_t> next = 0;
  run_in_parallel(threads, [&](int /*index*/, int /*count*/) {
    for (int64_t begin = next.fetch_add(kPiece); begin < count; begin = next.fetch_add(kPiece)) {
      work(begin, std::min(begin + kPiece, count));
    }
  });
}

}  // namespace ix
