// What the cache of experts counts, and how it learns whether prefetching pays.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/model/memory_plan.h"

namespace ix {

struct ExpertTraffic {
  int64_t tokens = 0, bytes = 0;  // through the model, and from the disk
  int64_t uses = 0, hits = 0;     // of an expert by a step; one that was prefetched for it is no hit
  int64_t predictions = 0, right = 0;

  [[nodiscard]] ExpertTraffic since(const ExpertTraffic& then) const {
    return {tokens - then.tokens,           bytes - then.bytes, uses - then.uses, hits - then.hits,
            predictions - then.predictions, right - then.right};
  }
  [[nodiscard]] double hit_rate() const { return ratio(hits, uses); }
  [[nodiscard]] double accuracy() const { return ratio(right, predictions); }
  [[nodiscard]] double bytes_per_token() const { return ratio(bytes, tokens); }

  [[nodiscard]] std::string describe() const {
    return fmt::format("experts: {:.0f}% in memory, {}{} from disk a token", 100 * hit_rate(),
                       predictions > 0 ? fmt::format("{:.0f}% predicted, ", 100 * accuracy()) : "",
                       readable_bytes(static_cast<size_t>(bytes_per_token())));
  }

 private:
  static double ratio(int64_t part, int64_t whole) { return whole > 0 ? double(part) / double(whole) : 0; }
};

// Where the disk is the limit, wrong guesses cost more than right ones gain. So some steps of each period take turns
// with and without, and the rest do what has been quicker.
class PrefetchTrial {
 public:
  [[nodiscard]] bool is_on() const { return in_trial() ? step_ % 2 == 0 : seconds_[1] <= seconds_[0]; }

  void record(double seconds) {
    if (in_trial()) seconds_[is_on() ? 1 : 0] += seconds;
    step_ = (step_ + 1) % kPeriod;
    if (step_ == 0) seconds_[0] /= 2, seconds_[1] /= 2;
  }

 private:
  static constexpr int kPeriod = 128, kTrial = 16;
  [[nodiscard]] bool in_trial() const { return step_ < kTrial; }

  int step_ = 0;
  double seconds_[2] = {};
};

}  // namespace ix
