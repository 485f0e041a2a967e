// Decides which waiting jobs may start: those for all of whose tokens there are KV pages.
#pragma once

#include <algorithm>
#include <list>

#include "runtime/engine/job.h"

namespace ix {

// Trying a job walks its whole cached prefix, which for many jobs takes longer than a decode step. So one that was
// refused is deferred until it could get another answer.
class Admission {
 public:
  Admission(const MemoryPlan& plan, KvStore& cache, int most_running)
      : plan_(plan), cache_(cache), most_running_(std::min(most_running, cache.most_sequences())) {}

  // A prefill has ended, so the jobs that share its prefix need fewer pages of their own.
  void note_new_prefix() { has_new_prefix_ = true; }

  // How many times a job was tried.
  [[nodiscard]] int64_t attempts() const { return attempts_; }

  // The oldest job always starts.
  void admit(std::list<Job>& jobs) {
    Load load;
    for (const Job& job : jobs)
      if (job.running) add(load, job);
    const bool has_more_room = spare_pages(load) > last_spare_pages_ || load.running < last_running_;
    if (std::exchange(has_new_prefix_, false) || has_more_room)
      for (Job& job : jobs) job.deferred = false;

    for (Job& job : jobs) {
      const bool is_oldest = &job == &jobs.front();
      if (job.running || load.running == most_running_) continue;
      // A job needs a page of its own for its last token, whatever is cached.
      if (!is_oldest && (job.deferred || spare_pages(load) <= 0)) continue;
      take_cached_prefix(job);
      job.running = is_oldest || fits(load, job);
      job.deferred = !job.running;
      if (job.running) {
        add(load, job);
      } else {
        cache_.discard(job.sequence);
      }
    }
    last_spare_pages_ = spare_pages(load);
    last_running_ = load.running;
  }

 private:
  // Of the jobs that run.
  struct Load {
    int running = 0;
    int promised_pages = 0;  // for tokens that they have yet to read
    int window_pages = 0;
  };

  [[nodiscard]] int missing_pages(const Job& job) const {
    return cache_.missing_pages(job.sequence, job.tokens.size());
  }

  [[nodiscard]] int spare_pages(const Load& load) const {
    return plan_.pages - cache_.pages_in_use() - load.promised_pages;
  }

  [[nodiscard]] bool fits(const Load& load, const Job& job) const {
    return missing_pages(job) <= spare_pages(load) &&
           load.window_pages + plan_.window_pages_for(job.tokens.size()) <= plan_.window_pages;
  }

  void add(Load& load, const Job& job) const {
    ++load.running;
    load.promised_pages += missing_pages(job);
    load.window_pages += plan_.window_pages_for(job.tokens.size());
  }

  // With recurrent or windowed layers, pages are of use only up to a checkpoint, which is looked for later.
  void take_cached_prefix(Job& job) {
    ++attempts_;
    while (!cache_.has_states() && cache_.take_page(job.sequence, job.reusable())) {
    }
  }

  const MemoryPlan& plan_;
  KvStore& cache_;
  const int most_running_;
  int last_spare_pages_ = 0, last_running_ = 0;
  bool has_new_prefix_ = false;
  int64_t attempts_ = 0;
};

}  // namespace ix
