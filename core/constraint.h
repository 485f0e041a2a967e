// What narrows the choice of the next token: the engine asks, and the text layer answers.
#pragma once

#include <limits>
#include <span>

#include "core/token.h"

namespace ix {

inline constexpr float kBannedLogit = -std::numeric_limits<float>::infinity();

// One for each answer. Its functions run on the step's threads, one at a time. If one throws, that answer fails.
class Constraint {
 public:
  virtual ~Constraint() = default;

  // Asked before each step, and between draft tokens. False if mask() would take long: the mask is then being made on
  // another thread, and the answer sits steps out until it is there.
  virtual bool is_ready() { return true; }
  // Sets the logit of every token that may not come next to kBannedLogit. There may be more logits than tokens.
  virtual void mask(std::span<float> logits) = 0;
  // The token that was chosen. End tokens are not passed on.
  virtual void accept(Token token) = 0;
};

}  // namespace ix
