// --fractal with --sparsity auto: one goal chooses both the tensors' types and the masks.
#pragma once

#include "runtime/lossy/masks.h"
#include "runtime/lossy/mixed_precision.h"

namespace ix {

struct JointGoal {
  PrecisionGoal precision;
  MaskPlanner::Prices masks;
};

// Finds the price, in KL divergence for each byte that decode is spared, at which both together meet the goal. Paying
// more for one than for the other would waste loss. Masks save no memory, so only the types can meet a size.
inline JointGoal share_goal(const ModelPlan& model, const Calibration& calibration, PrecisionGoal goal) {
  const auto map_at = [&](double price) { return choose_precision(model.file, calibration, {.price = price}); };
  const auto loss_of_masks = [&](const PrecisionMap& map, double price) {
    return MaskPlanner(calibration.layers, model, map.types).loss_at({price, price});
  };
  const auto is_too_low = [&](double price) {
    const PrecisionMap map = map_at(price);
    // Near the smallest size, one tensor that is dear sets the price. So the masks may lose no more than the types.
    if (goal.bytes > 0) return map.bytes > goal.bytes && loss_of_masks(map, price) <= map.loss;
    return map.loss + loss_of_masks(map, price) <= goal.loss;
  };
  const double price = bracket_price(is_too_low).first;
  // The price may stop short of the goal, before one large tensor. Smaller ones take what the masks leave.
  goal.loss -= loss_of_masks(map_at(price), price);
  return {goal, {price, price}};
}

}  // namespace ix
