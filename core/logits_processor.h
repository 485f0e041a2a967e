// A logits processor narrows the choice of the next token, as in constrained decoding. The engine calls this interface
// and the text layer implements it, so neither includes the other.
#pragma once

#include <limits>
#include <span>

#include "core/token.h"

namespace ix {

inline constexpr float kBannedLogit = -std::numeric_limits<float>::infinity();

// Each sequence has its own. Its functions run on the step's threads, one at a time. If one throws, only that request
// fails.
class LogitsProcessor {
 public:
  virtual ~LogitsProcessor() = default;

  // Called before each step, and between draft tokens. False if mask() would take long: the mask is then being computed
  // on another thread, and the sequence is not scheduled until it is ready.
  virtual bool is_ready() { return true; }
  // Sets the logit of every token that may not come next to kBannedLogit. There may be more logits than tokens.
  virtual void mask(std::span<float> logits) = 0;
  // Receives the token that was sampled, unless it is an EOS token.
  virtual void accept(Token token) = 0;
};

}  // namespace ix
