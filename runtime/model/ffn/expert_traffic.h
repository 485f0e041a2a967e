// The expert cache's statistics, and the experiment by which it learns whether prefetching pays.
#pragma once

#include <cstdint>
#include <string>

#include "runtime/model/memory_plan.h"

namespace ix {

struct ExpertTraffic {
  int64_t tokens = 0, bytes = 0;  // tokens through the model, and bytes from the disk
  int64_t uses = 0, hits = 0;     // a use is one expert in one step; one that was prefetched for it is no hit
  int64_t predictions = 0, correct_predictions = 0;

  [[nodiscard]] ExpertTraffic since(const ExpertTraffic& then) const {
    return {tokens - then.tokens,
            bytes - then.bytes,
            uses - then.uses,
            hits - then.hits,
            predictions - then.predictions,
            correct_predictions - then.correct_predictions};
  }
  [[nodiscard]] double hit_rate() const { return ratio(hits, uses); }
  [[nodiscard]] double accuracy() const { return ratio(correct_predictions, predictions); }
  [[nodiscard]] double bytes_per_token() const { return ratio(bytes, tokens); }

  [[nodiscard]] std::string describe() const {
    return fmt::format("experts: {:.0f}% in memory, {}{} from disk a token", 100 * hit_rate(),
                       predictions > 0 ? fmt::format("{:.0f}% predicted, ", 100 * accuracy()) : "",
                       readable_bytes(static_cast<size_t>(bytes_per_token())));
  }

 private:
  static double ratio(int64_t part, int64_t whole) { return whole > 0 ? double(part) / double(whole) : 0; }
};

// Where the disk is the bottleneck, wrong predictions cost more than correct ones gain. So the first steps of each
// period alternate with and without prefetching, and the rest do whichever has been quicker.
class PrefetchTrial {
 public:
  [[nodiscard]] bool is_on() const { return in_trial() ? step_ % 2 == 0 : seconds_on_ <= seconds_off_; }

  void record(double seconds) {
    double& total = is_on() ? seconds_on_ : seconds_off_;
    if (in_trial()) total += seconds;
    step_ = (step_ + 1) % kPeriod;
    if (step_ > 0) return;
    // Older trials count for less.
    seconds_on_ /= 2;
    seconds_off_ /= 2;
  }

 private:
  static constexpr int kPeriod = 128, kTrial = 16;
  [[nodiscard]] bool in_trial() const { return step_ < kTrial; }

  int step_ = 0;
  double seconds_on_ = 0, seconds_off_ = 0;
};

}  // namespace ix
