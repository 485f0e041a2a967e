// The thread team of a step: one parallel region, cut into phases by barriers, with work stealing within a phase.
#pragma once

#include <algorithm>
#include <atomic>
#include <span>
#include <vector>

#include "core/features.h"
#include "runtime/platform/barrier.h"
#include "runtime/platform/parallel.h"
#include "runtime/platform/topology.h"

namespace ix {

// Sees one thread do the tasks of a whole team. What lies between two phases is work that every thread would repeat.
class TaskObserver {
 public:
  virtual ~TaskObserver() = default;

  virtual void begin_phase() = 0;
  virtual void begin_task(int owner) = 0;
  // Against the phase's other tasks, which all have one size unless they tell.
  virtual void set_task_size(double size) = 0;
  // The rest of the task is work that had to wait for other tasks.
  virtual void begin_follow_up() = 0;
  virtual void end_phase() = 0;
};

class ThreadTeam {
 public:
  // A worker takes tasks from so many ranges, its own included. Looking at every worker's counter would cost a large
  // team more than it gains.
  static constexpr int kNeighbours = 8;

  class Worker {
   public:
    const int index, count;

    // One phase over several lists of items, whose sizes are `parts`. All the workers call this, work(part, i) runs
    // once for each item, and all return together. A worker starts on its own range of each part, which holds the
    // weights that it packed and that it prefetches. Then it steals from its neighbours.
    template <class Work>
    void parallel_for_parts(std::span<const int> parts, const Work& work) {
      for (Cursor cursor = begin_phase(parts); claim_next(cursor);) work(cursor.part, cursor.item);
      end_phase();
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

    // At the end of a task that did `amount` of some work: whether that is now complete. The worker then does what
    // follows from it, which is too little to be worth a phase and a barrier.
    bool completes(Countdown& countdown, int amount, int total) {
      if (!countdown.add(amount, total)) return false;
      if (is_observed()) observer_->begin_follow_up();
      return true;
    }

    // For an observer. size() is only called for one.
    template <class Size>
    void tell_task_size(const Size& size) const {
      if (is_observed()) observer_->set_task_size(size());
    }

    // Where the owner's range of so many items starts.
    [[nodiscard]] int range_start(int items, int owner) const {
      return static_cast<int>(int64_t{items} * owner / count);
    }

   private:
    friend ThreadTeam;

    struct Cursor {
      std::span<const int> parts;
      int neighbour = 0;
      size_t part = 0;
      int item = 0;
    };

    Worker(ThreadTeam& team, int own_index, int workers, TaskObserver* observer = nullptr)
        : index(own_index), count(workers), team_(team), observer_(observer) {}

    [[nodiscard]] bool is_observed() const { return kSuitsManyCores && observer_ != nullptr; }

    Cursor begin_phase(std::span<const int> parts) {
      for (int owner = index; owner < (is_observed() ? count : index + 1); ++owner)
        team_.claims_[owner].taken[1 - parity_].store(0, std::memory_order_relaxed);
      if (is_observed()) observer_->begin_phase();
      return {parts};
    }

    bool claim_next(Cursor& cursor) {
      for (; cursor.neighbour < (is_observed() ? count : std::min(count, kNeighbours)); ++cursor.neighbour) {
        const int owner = (index + cursor.neighbour) % count;
        const auto owned = [&](int items) { return range_start(items, owner + 1) - range_start(items, owner); };
        int size = 0;
        for (const int items : cursor.parts) size += owned(items);
        std::atomic<int>& taken = team_.claims_[owner].taken[parity_];
        if (size == 0 || taken.load(std::memory_order_relaxed) >= size) continue;
        int next = taken.fetch_add(1, std::memory_order_relaxed);
        if (next >= size) continue;
        for (cursor.part = 0; next >= owned(cursor.parts[cursor.part]); ++cursor.part)
          next -= owned(cursor.parts[cursor.part]);
        cursor.item = range_start(cursor.parts[cursor.part], owner) + next;
        if (is_observed()) observer_->begin_task(owner);
        return true;
      }
      return false;
    }

    void end_phase() {
      parity_ = 1 - parity_;
      if (is_observed()) return observer_->end_phase();
      team_.barrier_.wait(index, count);
    }

    ThreadTeam& team_;
    TaskObserver* const observer_;
    int parity_ = 0;
  };

  explicit ThreadTeam(int max_threads) : claims_(max_threads), barrier_(max_threads) {}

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

  // The calling thread alone does the tasks that a team of this size would have.
  template <class Body>
  static void run_observed(int threads, TaskObserver& observer, const Body& body) {
    ThreadTeam team(threads);
    Worker worker(team, 0, threads, &observer);
    body(worker);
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

// Whether so many equal tasks leave an eighth or more of the threads' time unused.
inline bool leaves_threads_idle(int tasks, int threads) {
  const int slots = (tasks + threads - 1) / threads * threads;
  return kSuitsManyCores && 8 * (slots - tasks) >= slots;
}

}  // namespace ix
