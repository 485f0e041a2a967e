// The interface of whatever proposes draft tokens for speculative decoding.
#pragma once

#include <span>

#include "runtime/engine/job.h"
#include "runtime/engine/speculation/verify_cost.h"

namespace ix {

// Asks a drafter for a job's draft tokens.
struct DraftRequest {
  Job* job;
  int tokens;      // the best number at the estimated acceptance
  int max_tokens;  // for a drafter that can tell how sure it is of each token
  double speedup;  // expected over plain decoding, so also the tokens that the time of one plain step is worth
};

// The target model verifies every draft token, so a drafter changes the speed and nothing else.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // Before each step that the job is part of, in prefill too.
  virtual void prepare(const Job& /*job*/) {}
  // For each of the next draft tokens of a decoding job, the chance that it is accepted if those before it are.
  virtual void estimate_acceptance(const Job& job, std::span<double> acceptance) = 0;
  // What proposing one token takes, as a fraction of a plain decode step.
  [[nodiscard]] virtual double cost() const { return 0; }
  // The most tokens that it may propose, where the plan is for `planned`.
  [[nodiscard]] virtual int max_tokens(int planned) const { return planned; }
  // Appends draft tokens to the jobs. It follows each round of estimates, even with no requests.
  virtual void propose(std::span<const DraftRequest> requests, const VerifyCost& verify_cost) = 0;
  // Sees the target's logits for each token that is sampled, on the step's threads.
  virtual void observe(const Job& /*job*/, std::span<const float> /*logits*/) {}
  // The target has verified the tokens that this drafter proposed for the job.
  virtual void learn(const Job& /*job*/) {}
  // The job is done or preempted. Unless `keeps_state`, a step has failed, and may have left state half updated.
  virtual void release(const Job& job, bool keeps_state) = 0;
};

}  // namespace ix
