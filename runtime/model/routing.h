// Which experts a token goes to, and with what weights.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "runtime/model/config.h"

namespace ix {

struct ExpertChoice {
  int expert;
  float weight;
};

inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// Fills `order` with the indices of the highest scores, the highest first. Of equal ones the earlier wins.
inline void select_highest(std::span<const float> scores, std::span<int> order) {
  const auto most = static_cast<int>(order.size());
  for (int i = 0, count = 0; i < std::ssize(scores); ++i) {
    if (count == most && !(scores[i] > scores[order[most - 1]])) continue;
    int at = count < most ? count++ : most - 1;
    for (; at > 0 && scores[i] > scores[order[at - 1]]; --at) order[at] = order[at - 1];
    order[at] = i;
  }
}

// DeepSeek V2 judges a group by its best expert, and the models with a sigmoid by its best two.
inline void keep_best_groups(const ExpertConfig& config, std::span<float> scores) {
  const size_t size = config.count / config.groups;
  std::array<float, Config::kMostExperts> of_group;
  std::array<int, Config::kMostExperts> order;
  for (int g = 0; g < config.groups; ++g) {
    const auto group = scores.subspan(g * size, size);
    const auto best = std::span(order).first(config.sigmoid && size > 1 ? 2 : 1);
    select_highest(group, best);
    of_group[g] = group[best[0]] + (best.size() > 1 ? group[best[1]] : 0);
  }
  select_highest(std::span(of_group).first(config.groups), std::span(order).first(config.groups));
  for (int rank = config.groups_used; rank < config.groups; ++rank)
    std::ranges::fill(scores.subspan(order[rank] * size, size), -INFINITY);
}

// The bias, which may be empty, sways the choice and not the weights. The logits are overwritten.
inline void route(const ExpertConfig& config, const KernelTable& kernels, std::span<float> logits,
                  std::span<const float> bias, std::span<ExpertChoice> choices) {
  if (config.sigmoid) {
    std::ranges::transform(logits, logits.begin(), sigmoid);
  } else {
    kernels.softmax(logits.data(), 1, config.count, logits.data());
  }
  std::array<float, Config::kMostExperts> room;
  std::array<int, Config::kMostExperts> order;
  const auto scores = std::span(room).first(config.count);
  for (int e = 0; e < config.count; ++e) scores[e] = logits[e] + (bias.empty() ? 0 : bias[e]);
  if (config.groups_used < config.groups) keep_best_groups(config, scores);
  select_highest(scores, std::span(order).first(config.used));
  float sum = 1e-20f;
  for (int k = 0; k < config.used; ++k) sum += logits[order[k]];
  for (int k = 0; k < config.used; ++k)
    choices[k] = {order[k], logits[order[k]] * config.scale / (config.normalized ? sum : 1)};
}

}  // namespace ix
