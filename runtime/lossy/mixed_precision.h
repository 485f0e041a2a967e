// Mixed-precision quantization (--fractal): chooses each tensor's type from its measured sensitivity, to reach a
// target size or a target KL divergence.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "core/token.h"
#include "runtime/lossy/calibration.h"
#include "runtime/lossy/lossy_options.h"

namespace ix {

struct QuantLevel {
  TensorType type;
  double error;  // the relative mean squared error of our quantizer, measured on trained weights
};

// The tensor's own type, and then each smaller type that its rows allow. K-quants have blocks of 256, the others of 32.
inline std::vector<QuantLevel> quant_levels(const Tensor& tensor) {
  using enum TensorType;
  constexpr QuantLevel kKQuants[] = {{Q8_0, 0.00003}, {Q6_K, 0.0003}, {Q5_K, 0.0013},
                                     {Q4_K, 0.0053},  {Q3_K, 0.023},  {Q2_K, 0.085}};
  constexpr QuantLevel kLegacyQuants[] = {{Q8_0, 0.00003}, {Q5_0, 0.0018}, {Q4_0, 0.0073}};
  const int64_t columns = tensor.shape[0];
  std::vector<QuantLevel> levels = {{tensor.type, 0}};
  for (const QuantLevel& level : columns % 256 == 0 ? std::span<const QuantLevel>(kKQuants) : kLegacyQuants)
    if (columns % 32 == 0 && type_info(level.type).bytes(columns) < type_info(tensor.type).bytes(columns))
      levels.push_back(level);
  return levels;
}

// Routers are left alone, because a small error there picks another expert. So is attn_kv_b, which MLA reads in two
// ways, of which calibration can probe only one.
inline bool can_requantize(const Tensor& tensor) {
  return tensor.shape.size() > 1 && tensor.name.ends_with(".weight") && quant_levels(tensor).size() > 1 &&
         tensor.name.find("ffn_gate_inp") == std::string::npos && tensor.name.find("attn_kv_b") == std::string::npos;
}

struct PrecisionMap {
  std::map<std::string, TensorType> types;  // of the tensors that change
  size_t bytes = 0;                         // of all the tensors
  double loss = 0;                          // the predicted KL divergence
};

// Greedy: downgrades tensors to smaller types in order of KL divergence per byte saved, until the goal is reached.
inline PrecisionMap choose_precision(const ModelFile& file, const Calibration& calibration, const PrecisionGoal& goal) {
  struct Downgrade {
    const Tensor* tensor;
    TensorType from, to;
    size_t bytes;
    double loss;
  };
  PrecisionMap map;
  std::vector<Downgrade> downgrades;
  for (const Tensor& tensor : file.tensors()) {
    map.bytes += tensor.data.size();
    const auto found = calibration.tensors.find(tensor.name);
    if (found == calibration.tensors.end() || !can_requantize(tensor)) continue;
    const std::vector<QuantLevel> levels = quant_levels(tensor);
    const auto bytes = [&](size_t level) { return type_info(levels[level].type).bytes(tensor.values()); };
    for (size_t i = 1; i < levels.size(); ++i)
      downgrades.push_back({&tensor, levels[i - 1].type, levels[i].type, bytes(i - 1) - bytes(i),
                            found->second.sensitivity * (levels[i].error - levels[i - 1].error)});
  }
  std::ranges::stable_sort(downgrades, {},
                           [](const Downgrade& downgrade) { return downgrade.loss / double(downgrade.bytes); });
  const auto is_wanted = [&](const Downgrade& downgrade) {
    if (goal.price > 0) return downgrade.loss <= goal.price * double(downgrade.bytes);
    return goal.bytes > 0 ? map.bytes > goal.bytes : map.loss + downgrade.loss <= goal.loss;
  };
  // A tensor's downgrades go in order. Its second may sort before its first, and then waits for the next pass.
  for (bool moved = true; moved;) {
    moved = false;
    for (const Downgrade& downgrade : downgrades) {
      const auto current = map.types.find(downgrade.tensor->name);
      if ((current == map.types.end() ? downgrade.tensor->type : current->second) != downgrade.from) continue;
      if (!is_wanted(downgrade)) continue;
      map.types[downgrade.tensor->name] = downgrade.to;
      map.bytes -= downgrade.bytes;
      map.loss += downgrade.loss;
      moved = true;
    }
  }
  return map;
}

// From 0 to 1: the entropy of a query's tokens as a fraction of 8 bits, times the root of the fraction that are
// distinct.
inline double query_complexity(std::span<const Token> tokens) {
  std::map<Token, double> counts;
  for (const Token token : tokens) ++counts[token];
  const auto size = double(tokens.size());
  double entropy = 0;
  for (const auto& [token, count] : counts) entropy -= count / size * std::log2(count / size);
  return tokens.empty() ? 0 : std::min(entropy / 8, 1.0) * std::sqrt(double(counts.size()) / size);
}

// For --fractal auto: a simple query gets three times the default loss, and a complex one a third.
inline PrecisionGoal goal_for_complexity(double complexity) {
  constexpr double kSimpleBelow = 0.45, kComplexFrom = 0.6;
  if (complexity < kSimpleBelow) return {.loss = PrecisionGoal::kDefaultLoss * 3};
  if (complexity < kComplexFrom) return {.loss = PrecisionGoal::kDefaultLoss};
  return {.loss = PrecisionGoal::kDefaultLoss * (1.0 / 3)};
}

}  // namespace ix
