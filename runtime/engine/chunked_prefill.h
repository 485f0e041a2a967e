// The scheduler's chunked prefill: how many prompt tokens each job computes in a step. The budget of a step is a length
// of time, since that is how long the decoding jobs, and Ctrl-C, have to wait.
#pragma once

#include <algorithm>
#include <cmath>
#include <list>
#include <set>
#include <vector>

#include "runtime/engine/job.h"

namespace ix {

// A cost is counted in tokens at the start of a sequence.
struct PrefillOptions {
  static constexpr int kEfficientTokens = 32;  // a smaller chunk loses throughput

  int max_tokens = 512;               // in a step, all jobs together
  int min_tokens = kEfficientTokens;  // in a step, however slow the machine is
  double shared_step_seconds = EngineOptions().shared_step_seconds;
  double attention_cost = 0;    // what each earlier token adds to the cost of a token
  double cost_per_second = 96;  // a cautious start, until a step is timed
  bool is_encoder = false;      // attention is bidirectional, so a prompt cannot be split
  int stages = 1;               // of a pipeline over several ranks, which has that many steps under way
};

class ChunkedPrefill {
 public:
  explicit ChunkedPrefill(const PrefillOptions& options) : options_(options) {}

  // Cuts down the jobs' scheduled tokens, which come in as all that they could compute. A decoding job keeps its one.
  // The shortest prefills go first, so that a question never waits for a book, but the oldest is sure of a fraction
  // of the step, so that it cannot starve.
  void split(std::list<Job>& jobs, const KvManager& kv) const {
    std::vector<Job*> prefills;
    int running = 0;
    for (Job& job : jobs) {
      if (job.running) ++running;
      if (!job.is_away && job.scheduled_tokens > 0 && job.uncomputed_tokens() > 1) prefills.push_back(&job);
    }
    const Job* oldest = prefills.empty() ? nullptr : prefills.front();
    std::ranges::stable_sort(prefills, {}, &Job::uncomputed_tokens);
    if (options_.is_encoder) return take_whole_prompts(prefills, oldest);
    if (kv.has_states()) {
      wait_for_shared_checkpoints(prefills, kv);
      if (oldest != nullptr && oldest->scheduled_tokens == 0) oldest = nullptr;
      std::erase_if(prefills, [](const Job* job) { return job->scheduled_tokens == 0; });
    }

    double budget =
        options_.cost_per_second * (running > 1 ? options_.shared_step_seconds / options_.stages : kLoneStepSeconds);
    double for_oldest = oldest != nullptr ? budget * kOldestFraction : 0;
    int tokens = 0;
    std::set<PagedCache::Key> claimed_pages;
    for (Job* job : prefills) {
      if (job == oldest) for_oldest = 0;
      const double cost = token_cost(*job);
      const double fraction = for_oldest > 0 ? 1 - kOldestFraction : 1;
      const double affordable = std::max((budget - for_oldest) / cost, options_.min_tokens * fraction - tokens);
      const double allowed = std::min(affordable, std::ceil(options_.max_tokens * fraction) - tokens);
      int chunk = static_cast<int>(std::clamp<double>(allowed, 0, job->scheduled_tokens));
      if (kSpansHosts && options_.stages > 1) chunk = std::min(chunk, pipelined_chunk(*job));
      chunk = job->images.fit_chunk(job->sequence.size(), chunk);
      if (tokens + chunk > options_.max_tokens && job != oldest) chunk = 0;
      // Waiting for a shared prefix: one job computes a page, and the others then find it in the prefix cache.
      const std::optional<PagedCache::Key> page = kv.next_key(job->sequence, job->cacheable_content());
      if (chunk > 0 && page && !claimed_pages.insert(*page).second) chunk = 0;
      // An image that cannot be split may need the whole step.
      if (chunk > 0 && tokens + chunk > options_.max_tokens) {
        for (Job* other : prefills) other->scheduled_tokens = other == job ? chunk : 0;
        return;
      }
      job->scheduled_tokens = chunk;
      budget -= chunk * cost;
      tokens += chunk;
    }
    assert(tokens <= options_.max_tokens);
  }

  // Learns the machine's speed from a step, before its jobs' sequences are extended.
  void measure(std::span<Job* const> jobs, double seconds) {
    double cost = 0;
    int batched_tokens = 0;
    for (const Job* job : jobs) {
      cost += job->scheduled_tokens * token_cost(*job);
      if (job->scheduled_tokens > 1) batched_tokens += job->scheduled_tokens;
    }
    if (batched_tokens >= PrefillOptions::kEfficientTokens && seconds > 0) options_.cost_per_second = cost / seconds;
  }

 private:
  static constexpr double kLoneStepSeconds = 1;  // for a job that holds up no other
  static constexpr double kOldestFraction = 0.25;

  [[nodiscard]] double token_cost(const Job& job) const { return 1 + job.sequence.size() * options_.attention_cost; }

  // Stages are idle while the first chunk fills the pipeline and the last one leaves it. That stays a small part.
  [[nodiscard]] int pipelined_chunk(const Job& job) const {
    constexpr int kChunksPerStage = 16, kMinTokens = 48;
    const int tokens = job.size() - job.usage.cached_tokens;
    return std::max({tokens / (kChunksPerStage * (options_.stages - 1)), kMinTokens, options_.min_tokens});
  }

  // The oldest runs however long it is.
  void take_whole_prompts(std::span<Job* const> prefills, const Job* oldest) const {
    int tokens = oldest != nullptr ? oldest->scheduled_tokens : 0;
    for (Job* job : prefills) {
      if (job == oldest) continue;
      tokens += job->scheduled_tokens;
      if (tokens > options_.max_tokens) job->scheduled_tokens = 0;
    }
  }

  // With recurrent or sliding-window layers, pages are of no use to another job without a checkpoint. So of the jobs
  // that share a prefix, the first leaves one at its end, and the others wait for it.
  static void wait_for_shared_checkpoints(std::span<Job* const> prefills, const KvManager& kv) {
    for (size_t i = 1; i < prefills.size(); ++i)
      for (Job* leader : prefills.first(i)) {
        const int shared = leader->scheduled_tokens > 0 ? shared_prefix(*leader, *prefills[i]) : 0;
        if (shared == 0) continue;
        leader->sequence.running_state.planned[shared].is_shared = true;
        leader->scheduled_tokens = std::min(leader->scheduled_tokens, kv.max_step_tokens(leader->sequence));
        prefills[i]->scheduled_tokens = 0;
        break;
      }
  }

  // The length of the whole pages that two jobs share, or 0 unless those include one that neither has computed.
  static int shared_prefix(const Job& a, const Job& b) {
    const Content first = a.cacheable_content(), second = b.cacheable_content();
    const int start = std::max(a.sequence.size(), b.sequence.size()) / kPageTokens * kPageTokens;
    const int end = start + kPageTokens;
    if (a.sequence.scope() != b.sequence.scope() || end > std::min(std::ssize(first), std::ssize(second))) return 0;
    // Most pairs differ in that page, which spares comparing a long prefix.
    if (common_prefix(first.subspan(start, kPageTokens), second.subspan(start)) < kPageTokens) return 0;
    const int common = common_prefix(first, second);
    return common < end ? 0 : common / kPageTokens * kPageTokens;
  }

  PrefillOptions options_;
};

}  // namespace ix
