// The scheduler, for continuous batching: it decides which jobs run in each step, and how many tokens each computes.
// A decoding job gets one token, and chunked prefill fills the rest of the step. It computes nothing and knows no
// model.
#pragma once

#include <cassert>
#include <list>
#include <vector>

#include "runtime/engine/admission.h"
#include "runtime/engine/chunked_prefill.h"
#include "runtime/engine/kv/prefix_cache.h"

namespace ix {

// What one step does.
struct Schedule {
  std::vector<Job*> jobs;  // the oldest first; each has its scheduled_tokens, and pages for them
  std::vector<Job*> preempted;
};

class Scheduler {
 public:
  Scheduler(KvManager& kv, PrefixCache& prefix_cache, int max_running, const PrefillOptions& prefill)
      : kv_(kv), prefix_cache_(prefix_cache), admission_(kv, max_running), prefill_(prefill), stages_(prefill.stages) {}

  // Both the running and the waiting ones, the oldest first.
  [[nodiscard]] std::list<Job>& jobs() { return jobs_; }
  [[nodiscard]] int64_t admission_attempts() const { return admission_.attempts(); }

  void add(std::list<Job>& arrivals) { jobs_.splice(jobs_.end(), arrivals); }

  // It may have no jobs, as when all are waiting for their grammar masks or their images.
  Schedule schedule() {
    admission_.admit(jobs_);
    const auto deadline = PrefixCache::Clock::now() + kMaxDiskWait;
    for (Job& job : jobs_)
      if (!job.is_away) job.scheduled_tokens = job.running ? reuse_prefix(job, deadline) : 0;
    if (kSpansHosts && stages_ > 1) leave_decodes_for_other_stages();
    prefill_.split(jobs_, kv_);
    const bool can_preempt = std::ranges::none_of(jobs_, &Job::is_away);
    Schedule step;
    for (Job& job : jobs_) {
      if (job.is_away || job.scheduled_tokens == 0) continue;
      // Younger jobs wait too, so that the steps come back and preemption becomes possible.
      if (!can_preempt && !kv_.reserve(job.sequence, job.scheduled_tokens)) break;
      if (reserve_or_preempt(job, step.preempted)) step.jobs.push_back(&job);
    }
    return step;
  }

  // After the model has run the step, in `seconds`. A job may then be done, or back among the waiting.
  void postprocess(const Schedule& step, double seconds) {
    prefill_.measure(step.jobs, seconds);
    for (Job* job : step.jobs) {
      assert(job->running && job->scheduled_tokens <= job->uncomputed_tokens());
      const bool was_prefilling = !job->has_prefilled();
      const int kept = job->scheduled_tokens - job->draft_tokens + job->accepted_tokens;
      kv_.extend(job->sequence, job->content().subspan(job->sequence.size(), kept), job->accepted_tokens);
      job->end_step(seconds);
      if (was_prefilling && job->has_prefilled()) {
        prefix_cache_.save(*job);
        admission_.note_new_prefix();
      }
      if (!job->done() && job->sequence.scope() != job->wanted_scope()) {
        requeue(*job);
        job->enter_scope();
      }
    }
  }

  // Their pages stay in the prefix cache.
  void remove_done_jobs() {
    for (Job& job : jobs_) {
      if (!job.done()) continue;
      prefix_cache_.save(job);
      kv_.release(job.sequence);
    }
    jobs_.remove_if([](const Job& job) { return job.done(); });
    prefix_cache_.release_saved_pages();
  }

 private:
  static constexpr std::chrono::milliseconds kMaxDiskWait{200};  // how long loading from disk may hold up a step

  // Returns how many tokens the job could compute in this step, after what the prefix cache has.
  int reuse_prefix(Job& job, PrefixCache::Clock::time_point deadline) try {
    assert(!job.done() && job.draft_tokens == 0);
    if (!prefix_cache_.reuse_prefix(job, deadline)) return 0;
    assert(job.uncomputed_tokens() > 0);
    job.images.release(job.sequence.size());
    return std::min(job.schedulable_tokens(), kv_.max_step_tokens(job.sequence));
  } catch (const std::exception&) {
    job.fail_with(std::current_exception());
    return 0;
  }

  // The decoding jobs form one micro-batch for each stage, so that no stage is idle.
  void leave_decodes_for_other_stages() {
    const auto decodes = [](const Job& job) { return job.running && job.has_prefilled(); };
    int room = ceil_div(static_cast<int>(std::ranges::count_if(jobs_, decodes)), stages_);
    for (Job& job : jobs_)
      if (!job.is_away && job.scheduled_tokens > 0 && job.is_decoding() && room-- <= 0) job.scheduled_tokens = 0;
  }

  // Preemption is by recomputation. The youngest jobs give their pages up, and at last this one does, so an older job
  // is never touched. They resume from whatever the prefix cache still has. False if this job was preempted.
  bool reserve_or_preempt(Job& job, std::vector<Job*>& preempted) {
    for (auto victim = jobs_.rbegin(); job.running && !kv_.reserve(job.sequence, job.scheduled_tokens); ++victim) {
      if (&*victim == &jobs_.front()) {
        // Nothing is left in the oldest job's way but pages that are being saved, and the system's own limits.
        if (!prefix_cache_.is_saving()) job.fail_with(std::make_exception_ptr(std::bad_alloc()));
        prefix_cache_.wait_for_saves();
      }
      if (!victim->running) continue;
      requeue(*victim);
      preempted.push_back(&*victim);
    }
    return job.running;
  }

  // The job waits for admission again, and keeps its place in the queue.
  void requeue(Job& job) {
    kv_.release(job.sequence);
    job.images.release(job.size());
    job.running = false;
    job.scheduled_tokens = 0;
  }

  KvManager& kv_;
  PrefixCache& prefix_cache_;
  Admission admission_;
  ChunkedPrefill prefill_;
  const int stages_;
  std::list<Job> jobs_;
};

}  // namespace ix
