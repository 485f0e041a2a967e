// Where a step's time goes, as the first worker sees it.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <string_view>

#include "core/features.h"

namespace ix {

enum class Phase {
  Embed,
  MixerIn,
  RopeAndStore,
  Attend,
  Recur,
  MixerOut,
  Route,
  Disk,
  GateUp,
  Down,
  Combine,
  PerLayerInput,
  Logits,
  Sample,
  Draft,
  Count
};

struct Profile {
  static constexpr std::string_view kNames[] = {"embed",    "qkv",         "rope+store", "attend",  "recur",
                                                "attn out", "route",       "disk",       "gate+up", "down",
                                                "combine",  "layer input", "logits",     "sample",  "draft"};
  using Clock = std::chrono::steady_clock;

  std::array<double, static_cast<size_t>(Phase::Count)> seconds = {};
  Clock::time_point since;
  std::function<void(Phase)> on_end;

  void end(Phase phase) {
    const Clock::time_point now = Clock::now();
    seconds[static_cast<size_t>(phase)] += std::chrono::duration<double>(now - since).count();
    since = now;
    if (kSuitsManyCores && on_end) on_end(phase);
  }
};

}  // namespace ix
