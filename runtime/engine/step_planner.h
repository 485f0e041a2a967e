// Decides how many tokens each running job reads in the next step.
#pragma once

#include <algorithm>
#include <cmath>
#include <list>
#include <set>
#include <vector>

#include "runtime/engine/job.h"
#include "runtime/model/batch.h"
#include "runtime/model/model.h"

namespace ix {

class StepPlanner {
 public:
  StepPlanner(const Model& model, int most_tokens, double shared_seconds)
      : shared_seconds_(shared_seconds),
        most_tokens_(most_tokens),
        least_tokens_(model.plan().experts.on_disk() ? kLeastTokensFromDisk : kLeastTokens) {
    double attention = 0;
    for (const LayerConfig& l : model.config.layers) attention += l.query_width() + l.mixed_width();
    const double matrices =
        model.weights().sum_for_a_step(multiply_adds) - multiply_adds(model.weights().output.matrix);
    cost_per_position_ = kAttentionCost * attention / matrices;
  }

  // Cuts down the shares, which come in as what the jobs could read. An answering job keeps its token.
  // Of the rest of the step, the oldest prompt is
  // sure of a part, so that it cannot starve, and the shortest go first, so that a question never waits for a book.
  void plan(std::list<Job>& jobs, const KvStore& store) {
    std::vector<Job*> readers;
    int running = 0;
    for (Job& job : jobs) {
      running += job.running ? 1 : 0;
      if (job.share > 0 && job.unread() > 1) readers.push_back(&job);
    }
    const Job* oldest = readers.empty() ? nullptr : readers.front();
    std::ranges::stable_sort(readers, {}, &Job::unread);

    double left = rate_ * (running > 1 ? shared_seconds_ : kLoneSeconds);
    double promised = left * kOldestPart;
    int tokens = 0;
    std::set<KvCache::Key> claimed;  // a page that two jobs need is computed by one, and the other then takes it
    for (Job* job : readers) {
      if (job == oldest) promised = 0;
      const double cost = token_cost(job->sequence.size());
      const double part = promised > 0 ? 1 - kOldestPart : 1;
      const double affordable = std::max((left - promised) / cost, least_tokens_ * part - tokens);
      job->share =
          static_cast<int>(std::min<double>({double(job->share), affordable, std::ceil(most_tokens_ * part) - tokens}));
      const std::optional<KvCache::Key> page = store.next_key(job->sequence, job->reusable());
      if (job->share < 0 || (job->share > 0 && page && !claimed.insert(*page).second)) job->share = 0;
      left -= job->share * cost, tokens += job->share;
    }
  }

  void learn(Batch batch, double seconds) {
    double cost = 0;
    int read = 0;
    for (const Span& span : batch) {
      cost += span.size() * token_cost(span.position);
      read += span.size() > 1 ? span.size() : 0;
    }
    if (read >= kLeastTokens) rate_ = cost / seconds;
  }

 private:
  // A step is the delay before Ctrl-C works or another stream moves. Fewer tokens than the least lose speed.
  static constexpr double kLoneSeconds = 1, kOldestPart = 0.25;
  static constexpr int kLeastTokens = 32;
  static constexpr int kLeastTokensFromDisk = 1 << 16;  // a step reads nearly every expert, however short it is
  static constexpr double kAttentionCost = 3;           // of one of its multiply-adds, in those of a quantized matrix

  // In tokens at position 0.
  [[nodiscard]] double token_cost(int position) const { return 1 + position * cost_per_position_; }

  double shared_seconds_;
  int most_tokens_, least_tokens_;
  double cost_per_position_;
  double rate_ = 96;  // cost a second; a cautious guess until a step is timed
};

}  // namespace ix
