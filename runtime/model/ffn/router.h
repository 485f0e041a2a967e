// The MoE router's decision: from a token's logits to its top-k experts and their weights.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "runtime/model/step.h"

namespace ix {

struct ExpertChoice {
  int expert;
  float weight;
};

// Fills `top` with the indices of the highest scores, the highest first. Of equal scores, the earlier wins.
inline void select_top_k(std::span<const float> scores, std::span<int> top) {
  const auto k = static_cast<int>(top.size());
  int count = 0;
  for (int i = 0; i < std::ssize(scores); ++i) {
    if (count == k && !(scores[i] > scores[top[k - 1]])) continue;
    count = std::min(count + 1, k);
    int at = count - 1;
    for (; at > 0 && scores[i] > scores[top[at - 1]]; --at) top[at] = top[at - 1];
    top[at] = i;
  }
}

// Group-limited routing. With a softmax (DeepSeek V2) a group scores as its best expert, and with a sigmoid (V3) as the
// sum of its best two.
inline void mask_all_but_top_groups(const MoeConfig& config, std::span<float> scores) {
  const size_t size = config.count / config.groups;
  std::array<float, MoeConfig::kMaxExperts> group_scores;
  std::array<int, MoeConfig::kMaxExperts> order;
  for (int g = 0; g < config.groups; ++g) {
    const auto group = scores.subspan(g * size, size);
    const auto best = std::span(order).first(config.scoring != RouterScoring::Softmax && size > 1 ? 2 : 1);
    select_top_k(group, best);
    group_scores[g] = group[best[0]] + (best.size() > 1 ? group[best[1]] : 0);
  }
  select_top_k(std::span(group_scores).first(config.groups), std::span(order).first(config.groups));
  for (int rank = config.top_groups; rank < config.groups; ++rank)
    std::ranges::fill(scores.subspan(order[rank] * size, size), -INFINITY);
}

// The logits are overwritten with probabilities. `selection_bias` may be empty. If `fixed_experts` is not, those are
// chosen.
inline void route(const MoeConfig& config, const KernelTable& kernels, std::span<float> logits,
                  std::span<const float> selection_bias, std::span<const int> fixed_experts,
                  std::span<ExpertChoice> choices) {
  if (config.scoring == RouterScoring::Sigmoid) {
    std::ranges::transform(logits, logits.begin(), sigmoid);
  } else if (config.scoring == RouterScoring::SqrtSoftplus) {
    for (float& logit : logits) logit = std::sqrt(softplus(logit));
  } else {
    kernels.softmax(logits.data(), 1, config.count, logits.data());
  }
  std::array<float, MoeConfig::kMaxExperts> storage;
  std::array<int, MoeConfig::kMaxExperts> top;
  const auto scores = std::span(storage).first(config.count);
  for (int e = 0; e < config.count; ++e) scores[e] = logits[e] + (selection_bias.empty() ? 0 : selection_bias[e]);
  if (config.top_groups < config.groups) mask_all_but_top_groups(config, scores);
  select_top_k(scores, std::span(top).first(config.top_k));
  std::ranges::copy(fixed_experts, top.begin());
  float sum = 1e-20f;  // so that it is never zero
  for (int k = 0; k < config.top_k; ++k) sum += logits[top[k]];
  for (int k = 0; k < config.top_k; ++k)
    choices[k] = {top[k], logits[top[k]] * config.scale / (config.normalized ? sum : 1)};
}

}  // namespace ix
