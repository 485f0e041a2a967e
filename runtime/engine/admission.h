// The scheduler's admission control: a waiting job starts when there are KV pages for all of its tokens.
#pragma once

#include <algorithm>
#include <list>

#include "runtime/engine/job.h"

namespace ix {

// Trying a job walks its whole cached prefix, which for many jobs takes longer than a decode step. So one that was
// refused is deferred until the answer could be different.
class Admission {
 public:
  Admission(KvManager& kv, int max_running)
      : plan_(kv.plan()), kv_(kv), max_running_(std::min(max_running, kv.max_sequences())) {}

  // A prefill has ended, so the jobs that share its prefix need fewer pages of their own.
  void note_new_prefix() { has_new_prefix_ = true; }

  // How many times a job was tried.
  [[nodiscard]] int64_t attempts() const { return attempts_; }

  // The oldest job starts whether it fits or not, since preemption makes room for it.
  void admit(std::list<Job>& jobs) {
    Load load;
    for (const Job& job : jobs)
      if (job.running) add(load, job);
    if (has_new_prefix_ || spare_pages(load) > last_spare_pages_ || load.running < last_running_)
      for (Job& job : jobs) job.deferred = false;
    has_new_prefix_ = false;

    for (Job& job : jobs) {
      const bool is_oldest = &job == &jobs.front();
      if (job.running || load.running == max_running_) continue;
      // A job needs a page of its own for its last token, whatever is cached.
      if (!is_oldest && (job.deferred || spare_pages(load) <= 0)) continue;
      ++attempts_;
      reuse_cached_pages(job);
      job.running = is_oldest || fits(load, job);
      job.deferred = !job.running;
      if (job.running) {
        add(load, job);
      } else {
        kv_.discard(job.sequence);
      }
    }
    assert(load.running <= max_running_);
    last_spare_pages_ = spare_pages(load);
    last_running_ = load.running;
  }

 private:
  // What the running jobs add up to.
  struct Load {
    int running = 0;
    int promised_pages = 0;  // for tokens that they have yet to compute
    int window_pages = 0;
  };

  [[nodiscard]] int missing_pages(const Job& job) const { return kv_.missing_pages(job.sequence, job.size()); }
  [[nodiscard]] int spare_pages(const Load& load) const {
    return plan_.pages - kv_.pages_in_use() - load.promised_pages;
  }

  [[nodiscard]] bool fits(const Load& load, const Job& job) const {
    return missing_pages(job) <= spare_pages(load) &&
           load.window_pages + plan_.window_pages_for(job.size()) <= plan_.window_pages;
  }

  void add(Load& load, const Job& job) const {
    ++load.running;
    load.promised_pages += missing_pages(job);
    load.window_pages += plan_.window_pages_for(job.size());
  }

  void reuse_cached_pages(Job& job) {
    assert(job.sequence.size() == 0);
    if (kv_.has_states()) return;  // pages are then of use only up to a checkpoint, which PrefixCache looks for
    while (kv_.reuse_page(job.sequence, job.cacheable_content())) continue;
  }

  const MemoryPlan& plan_;
  KvManager& kv_;
  const int max_running_;
  int last_spare_pages_ = 0, last_running_ = 0;
  bool has_new_prefix_ = false;
  int64_t attempts_ = 0;
};

}  // namespace ix
