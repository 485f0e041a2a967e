// Finds, from real steps, how many threads do one kind of step quickest. A large machine's memory is saturated long
// before its cores, efficiency cores hold up every barrier, and other programs may keep some cores busy. The logits are
// the same with any number, so trying one costs only a little time.
#pragma once

#include <algorithm>
#include <vector>

namespace ix {

class ThreadTuner {
 public:
  // With fewer cores, each one counts.
  static constexpr int kMinTunedThreads = 6;

  ThreadTuner(int max_threads, bool tunes) : ladder_{max_threads} {
    if (!tunes || max_threads < kMinTunedThreads) return;
    for (const int quarters : {3, 2, 1}) ladder_.push_back((max_threads * quarters + 3) / 4);
  }

  // For the next step.
  [[nodiscard]] int threads() const { return ladder_[rest_ == 0 && step_ >= kRivalWarmsUp ? rival() : best_]; }

  // That step's outcome.
  void record(int tokens, double seconds) {
    if (ladder_.size() == 1) return;
    if (rest_ > 0) {
      --rest_;
      return;
    }
    if (step_ == kBestIsTimed) timed_ = {tokens, seconds};
    if (step_ == kRivalIsTimed) end_round({tokens, seconds});
    step_ = (step_ + 1) % kRoundSteps;
  }

 private:
  // The steps of a round. The first with another number of threads pays for starting them, so it is not timed.
  enum RoundStep { kBestWarmsUp, kBestIsTimed, kRivalWarmsUp, kRivalIsTimed, kRoundSteps };
  static constexpr int kFirstRest = 16, kRest = 256;  // steps without a trial
  static constexpr int kRoundsToWin = 3;              // in a row, which noise seldom does
  static constexpr double kWinningTime = 0.97;

  struct Timing {
    int tokens = 0;
    double seconds = 0;
  };

  [[nodiscard]] int rival() const { return best_ + direction_; }

  void end_round(Timing rival_step) {
    // A token's cost depends on how many there are, so only steps of about one size can be compared.
    const bool is_comparable = 8 * std::abs(rival_step.tokens - timed_.tokens) <= timed_.tokens;
    const bool wins =
        is_comparable && rival_step.seconds / rival_step.tokens < kWinningTime * timed_.seconds / timed_.tokens;
    if (wins && ++wins_ < kRoundsToWin) return;
    wins_ = 0;
    if (wins) best_ = rival();
    const bool can_go_on = wins && rival() >= 0 && rival() < std::ssize(ladder_);
    if (can_go_on) return;
    rest_ = kRest;
    direction_ = -direction_;
    if (rival() < 0 || rival() == std::ssize(ladder_)) direction_ = -direction_;
  }

  std::vector<int> ladder_;  // the numbers of threads that are tried, the highest first
  int best_ = 0, direction_ = 1;
  int rest_ = kFirstRest, step_ = kBestWarmsUp, wins_ = 0;
  Timing timed_;
};

}  // namespace ix
