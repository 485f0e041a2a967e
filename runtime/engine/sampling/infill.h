// llama.cpp's `infill` sampler, for code completion: it ends the answer rather than guess, and so keeps either the end
// tokens or the few continuations that the model is sure of.
#pragma once

#include <utility>

#include "runtime/engine/sampling/candidates.h"
#include "runtime/engine/sampling/sampling_options.h"

namespace ix {

// Where one token's text starts with another's, they are the same guess, and the likelier takes both probabilities.
inline void merge_prefixes(const std::vector<Candidate>& list, const InfillTokens& tokens, std::vector<float>& p) {
  constexpr size_t kMaxCompared = 256;  // the work is quadratic, and the rest add next to nothing
  const size_t count = std::min(list.size(), kMaxCompared);
  for (size_t shorter = 0; shorter < count; ++shorter) {
    const std::string_view prefix = tokens.piece(list[shorter].token);
    for (size_t longer = 0; longer < count && p[shorter] > 0 && !prefix.empty(); ++longer) {
      if (longer == shorter || p[longer] == 0 || !tokens.piece(list[longer].token).starts_with(prefix)) continue;
      const bool keeps_longer = p[longer] > p[shorter];
      p[keeps_longer ? longer : shorter] += std::exchange(p[keeps_longer ? shorter : longer], 0);
    }
  }
}

inline void keep_sure_infill(Candidates& candidates, const InfillTokens& tokens) {
  constexpr float kMinProbability = 0.2f;
  if (candidates.list().empty() || !std::isfinite(candidates.list()[0].logit)) return;
  std::vector<Candidate>& list = candidates.list();
  const std::span<const float> softmax = candidates.probabilities();
  std::vector<float> p(softmax.begin(), softmax.end());
  const auto is_end = [&](size_t i) { return std::ranges::count(tokens.end_tokens, list[i].token) > 0; };
  // Keeps the end tokens and the others that have this probability, and returns how many of those there are.
  const auto keep_from = [&](float least) {
    size_t kept = 0;
    int texts = 0;
    for (size_t i = 0; i < list.size(); ++i) {
      if (!is_end(i) && p[i] < least) continue;
      if (!is_end(i)) ++texts;
      list[kept] = list[i];
      p[kept++] = p[i];
    }
    list.resize(kept);
    p.resize(kept);
    return texts;
  };

  float ending = 0;
  for (size_t i = 0; i < list.size(); ++i) ending += is_end(i) ? p[i] : 0;
  if (3 * ending * static_cast<float>(list.size()) > 1 - ending) {
    keep_from(INFINITY);
    return;
  }
  const Candidate likeliest = list[0];
  merge_prefixes(list, tokens, p);
  const int texts = keep_from(kMinProbability);
  if (texts == 0) {
    list = {tokens.fallback_end ? Candidate{likeliest.logit, *tokens.fallback_end} : likeliest};
    return;
  }
  float total = 0;
  for (const float each : p) total += each;
  keep_from(total / static_cast<float>(texts + 1));
}

}  // namespace ix
