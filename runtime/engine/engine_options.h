// The settings of an engine. None of them changes an answer.
#pragma once

#include <cstddef>
#include <limits>
#include <optional>

namespace ix {

// What the command line and the library give the engine, unless they are told otherwise.
inline constexpr int kDefaultMaxRunning = 64;
inline constexpr int kDefaultMaxDraftTokens = 15;

struct SpeculationOptions {
  int max_draft_tokens = 0;  // for one request in one step; 0 turns speculative decoding off
  // If false, verifying counts as cheap instead of being timed, so every run drafts the same tokens.
  bool measures_cost = true;
};

struct EngineOptions {
  int max_running = std::numeric_limits<int>::max();
  size_t max_waiting = std::numeric_limits<int>::max();
  // Two bounds on the pages that the prefix cache keeps while no request holds them. Without the first, it keeps
  // one context's worth.
  std::optional<size_t> prefix_cache_bytes = {};
  int prefix_cache_tokens = std::numeric_limits<int>::max();
  SpeculationOptions speculation = {};
  double shared_step_seconds = 0.35;  // how long a prefill chunk may hold up the other requests
  bool has_thread = true;             // if false, a step runs whenever the caller waits for an event
};

}  // namespace ix
