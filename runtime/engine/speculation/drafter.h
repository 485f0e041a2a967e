// The interface of whatever proposes draft tokens for speculative decoding.
#pragma once

#include <span>

#include "runtime/engine/job.h"

namespace ix {

// An exponential moving average.
struct MovingAverage {
  double value, weight = 0.15;

  void add(double sample) { value += weight * (sample - value); }
};

// Asks a drafter for so many draft tokens.
struct DraftRequest {
  Job* job;
  int tokens;
};

// The target model verifies every draft token, so a drafter changes the speed and nothing else.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // For each of the next draft tokens of a decoding job, the chance that it is accepted if those before it are.
  virtual void estimate_acceptance(const Job& job, std::span<double> acceptance) = 0;
  // What proposing one token takes, as a fraction of a plain decode step.
  [[nodiscard]] virtual double cost() const { return 0; }
  // Appends up to the requested number of draft tokens to each job. It follows each round of estimates, even with no
  // requests. `step_seconds` is the time of a plain decode step.
  virtual void propose(std::span<const DraftRequest> requests, double step_seconds) = 0;
  // The target has verified the tokens that this drafter proposed for the job.
  virtual void learn(const Job& /*job*/) {}
  // The job is done or preempted. Unless `keeps_state`, a step has failed, and may have left state half updated.
  virtual void release(const Job& job, bool keeps_state) = 0;
};

}  // namespace ix
