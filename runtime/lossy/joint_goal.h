// --fractal with --sparsity auto: one goal chooses both the tensors' types and the masks.
#pragma once

#include "runtime/lossy/masks.h"
#include "runtime/lossy/mixed_precision.h"

namespace ix {

// The price, in KL divergence for each byte that decode is spared, at which both together meet the goal. Paying more
// for one than for the other would waste loss. Masks save no memory, so only the types can meet a size.
inline double joint_price(const ModelPlan& model, const Calibration& calibration, const PrecisionGoal& goal) {
  const auto is_too_low = [&](double price) {
    const PrecisionMap map = choose_precision(model.file, calibration, {.price = price});
    const double loss_of_masks = MaskPlanner(calibration.layers, model, map.types).loss_at({price, price});
    // Near the smallest size, one tensor that is dear sets the price. So the masks may lose no more than the types.
    if (goal.bytes > 0) return map.bytes > goal.bytes && loss_of_masks <= map.loss;
    return map.loss + loss_of_masks <= goal.loss;
  };
  return bracket_price(is_too_low).first;
}

}  // namespace ix
