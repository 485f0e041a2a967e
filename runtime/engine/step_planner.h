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
      : is_encoder_(model.config.architecture.is_encoder),
        shared_seconds_(shared_seconds),
        most_tokens_(most_tokens),
        least_tokens_(model.plan().experts.on_disk() ? kLeastTokensFromDisk : kLeastTokens) {
    double attention = 0;
    for (const LayerConfig& l : model.config.layers) attention += l.query_width() + l.mixed_width();
    const double matrices =
        model.weights().sum_for_a_step(multiply_adds) - multiply_adds(model.weights().output.matrix);
    cost_per_position_ = kAttentionCost * attention / matrices;
  }

  // Cuts down the shares, which come in as what the jobs could read. An answering job keeps its token. Of the rest of
  // the step, the oldest prompt is sure of a part, so that it cannot starve, and the shortest go first, so that a
  // question never waits for a book.
  void plan(std::list<Job>& jobs, const KvStore& store) {
    std::vector<Job*> readers;
    int running = 0;
    for (Job& job : jobs) {
      running += job.running ? 1 : 0;
      if (job.share > 0 && job.unread() > 1) readers.push_back(&job);
    }
    const Job* oldest = readers.empty() ? nullptr : readers.front();
    std::ranges::stable_sort(readers, {}, &Job::unread);
    if (is_encoder_) return take_whole(readers, oldest);
    if (store.has_states()) {
      wait_for_leaders(readers, store);
      if (oldest != nullptr && oldest->share == 0) oldest = nullptr;
      std::erase_if(readers, [](const Job* job) { return job->share == 0; });
    }

    double left = rate_ * (running > 1 ? shared_seconds_ : kLoneSeconds);
    double promised = oldest != nullptr ? left * kOldestPart : 0;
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

  // An encoder reads a text in one step, however long.
  void take_whole(std::span<Job* const> readers, const Job* oldest) const {
    int tokens = oldest != nullptr ? oldest->share : 0;
    for (Job* job : readers)
      if (job != oldest && (tokens += job->share) > most_tokens_) job->share = 0;
  }

  // Pages are of no use to another job without a checkpoint. So of those that start alike, the first leaves one where
  // they part, and the others wait for it.
  static void wait_for_leaders(std::span<Job* const> readers, const KvStore& store) {
    for (size_t i = 1; i < readers.size(); ++i) {
      const std::span<const Token> own = readers[i]->reusable();
      for (Job* leader : readers.first(i)) {
        if (leader->sequence.scope() != readers[i]->sequence.scope()) continue;
        const size_t end =
            (std::max(readers[i]->sequence.size(), leader->sequence.size()) / kPageTokens + 1) * size_t{kPageTokens};
        // Most pairs differ in this page, which spares comparing a long prefix.
        if (end > std::min(own.size(), leader->reusable().size()) || leader->share == 0 ||
            !std::ranges::equal(own.subspan(end - kPageTokens, kPageTokens),
                                leader->reusable().subspan(end - kPageTokens, kPageTokens)))
          continue;
        const size_t common = std::ranges::mismatch(own, leader->reusable()).in1 - own.begin();
        if (common < end) continue;
        leader->sequence.carried.marks[static_cast<int>(common / kPageTokens * kPageTokens)].is_shared = true;
        leader->share = std::min(leader->share, store.most_in_step(leader->sequence));
        readers[i]->share = 0;
        break;
      }
    }
  }

  // In tokens at position 0.
  [[nodiscard]] double token_cost(int position) const { return 1 + position * cost_per_position_; }

  bool is_encoder_;
  double shared_seconds_;
  int most_tokens_, least_tokens_;
  double cost_per_position_;
  double rate_ = 96;  // cost a second; a cautious guess until a step is timed
};

}  // namespace ix
