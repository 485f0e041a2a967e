// Fractal precision: each tensor gets the format that its measured sensitivity earns it.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <vector>

#include "core/token.h"
#include "runtime/lossy/calibration.h"
#include "runtime/lossy/goal.h"

namespace ix {

struct Rung {
  TensorType type;
  double error;  // squared, relative to the weights, as our quantizers leave it on trained ones
};

// From the tensor's own format down.
inline std::vector<Rung> ladder_for(const Tensor& tensor) {
  using enum TensorType;
  constexpr Rung kWide[] = {{Q8_0, 0.00003}, {Q6_K, 0.0003}, {Q5_K, 0.0013},
                            {Q4_K, 0.0053},  {Q3_K, 0.023},  {Q2_K, 0.085}};
  constexpr Rung kNarrow[] = {{Q8_0, 0.00003}, {Q5_0, 0.0018}, {Q4_0, 0.0073}};
  const int64_t columns = tensor.shape[0];
  std::vector<Rung> ladder = {{tensor.type, 0}};
  for (const Rung& rung : columns % 256 == 0 ? std::span<const Rung>(kWide) : kNarrow)
    if (columns % 32 == 0 && type_info(rung.type).bytes(columns) < type_info(tensor.type).bytes(columns))
      ladder.push_back(rung);
  return ladder;
}

// A small error in a router picks another expert. attn_kv_b is read in two ways, of which only one can be probed.
inline bool has_a_choice(const Tensor& tensor) {
  return tensor.shape.size() > 1 && tensor.name.ends_with(".weight") && ladder_for(tensor).size() > 1 &&
         tensor.name.find("ffn_gate_inp") == std::string::npos && tensor.name.find("attn_kv_b") == std::string::npos;
}

struct PrecisionMap {
  std::map<std::string, TensorType> types;  // of the tensors that change
  size_t bytes = 0;                         // of all the tensors
  double loss = 0;                          // the predicted KL divergence
};

// Takes the steps down that lose least for each byte, until the goal's size is reached or its loss is spent.
inline PrecisionMap choose_precision(const ModelFile& file, const Calibration& calibration, const FractalGoal& goal) {
  struct Step {
    const Tensor* tensor;
    TensorType from, to;
    size_t bytes;
    double loss;
  };
  PrecisionMap map;
  std::vector<Step> steps;
  for (const Tensor& tensor : file.tensors()) {
    map.bytes += tensor.data.size();
    const auto found = calibration.tensors.find(tensor.name);
    if (found == calibration.tensors.end() || !has_a_choice(tensor)) continue;
    const std::vector<Rung> ladder = ladder_for(tensor);
    const auto bytes = [&](size_t rung) { return type_info(ladder[rung].type).bytes(tensor.values()); };
    for (size_t i = 1; i < ladder.size(); ++i)
      steps.push_back({&tensor, ladder[i - 1].type, ladder[i].type, bytes(i - 1) - bytes(i),
                       found->second.sensitivity * (ladder[i].error - ladder[i - 1].error)});
  }
  std::ranges::stable_sort(steps, {}, [](const Step& step) { return step.loss / double(step.bytes); });
  // A first step that saves little can cost more for each byte than the second, which then waits for another pass.
  for (bool moved = true; moved;) {
    moved = false;
    for (const Step& step : steps) {
      const auto current = map.types.find(step.tensor->name);
      if ((current == map.types.end() ? step.tensor->type : current->second) != step.from) continue;
      if (goal.bytes > 0 ? map.bytes <= goal.bytes : map.loss + step.loss > goal.loss) continue;
      map.types[step.tensor->name] = step.to, map.bytes -= step.bytes, map.loss += step.loss, moved = true;
    }
  }
  return map;
}

// From 0 to 1: the entropy of a query's tokens, as a share of 8 bits, and the share of them that are distinct.
inline double query_complexity(std::span<const Token> tokens) {
  std::map<Token, double> counts;
  for (const Token token : tokens) ++counts[token];
  const auto size = double(tokens.size());
  double entropy = 0;
  for (const auto& [token, count] : counts) entropy -= count / size * std::log2(count / size);
  return tokens.empty() ? 0 : std::min(entropy / 8, 1.0) * std::sqrt(double(counts.size()) / size);
}

inline FractalGoal goal_for_complexity(double complexity) {
  return {.loss = FractalGoal::kDefaultLoss * (complexity < 0.45 ? 3 : complexity < 0.6 ? 1 : 1.0 / 3)};
}

}  // namespace ix
