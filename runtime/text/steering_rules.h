// What a request asks of a whole answer.
#pragma once

#include <algorithm>
#include <memory>
#include <span>

#include "runtime/text/grammar/grammar.h"

namespace ix {

struct SteeringRules {
  bool may_think = false;
  int thinking_budget = -1;                         // tokens; -1: no limit
  std::shared_ptr<const Grammar> answer = nullptr;  // for an answer that is not calls
  std::shared_ptr<const Grammar> calls = nullptr;
  bool must_call = false, must_not_call = false;

  // Otherwise text is free, and `calls` holds only from where the model starts one.
  [[nodiscard]] bool must_fit() const { return answer || must_call; }
};

// A model that wants one token gets the other.
inline void redirect(std::span<float> logits, Token from, std::optional<Token> to) {
  if (to) logits[*to] = std::max(logits[*to], logits[from]);
  logits[from] = kBannedLogit;
}

}  // namespace ix
