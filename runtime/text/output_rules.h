// What a request requires of the output: a reasoning budget, grammars, and a tool choice.
#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/text/grammar/grammar.h"

namespace ix {

struct OutputRules {
  bool allows_reasoning = false;
  int reasoning_budget = -1;                                 // in tokens; -1 is no limit
  std::shared_ptr<const Grammar> content_grammar = nullptr;  // for an output that is not tool calls
  std::shared_ptr<const Grammar> tool_call_grammar = nullptr;
  bool tool_call_required = false;           // tool_choice is "required", or names a tool
  bool tool_calls_forbidden = false;         // tool_choice is "none"
  std::vector<std::string> tool_names = {};  // of the tools that may be called

  // If not, content is free and the tool call grammar is lazy.
  [[nodiscard]] bool requires_grammar() const { return content_grammar || tool_call_required; }
};

// Bans `from` and passes its logit on, so that a model that wants `from` gets `to`.
inline void redirect_logit(std::span<float> logits, Token from, std::optional<Token> to) {
  if (to) logits[*to] = std::max(logits[*to], logits[from]);
  logits[from] = kBannedLogit;
}

}  // namespace ix
