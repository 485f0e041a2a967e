// The options that trade accuracy for speed: activation sparsity (--sparsity) and mixed precision (--fractal).
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace ix {

// The target of mixed-precision quantization: a size or a price if that is not 0, and otherwise a loss.
struct PrecisionGoal {
  static constexpr double kDefaultLoss = 0.012;

  double loss = kDefaultLoss;  // predicted KL divergence
  size_t bytes = 0;            // of the tensors
  double price = 0;            // the most KL divergence that saving a byte may cost
  bool fits_ram = false;       // --ram, if it is given, sets the size
  bool follows_query = false;  // the query's complexity sets the loss
};

struct LossyOptions {
  double sparsity = 0;
  bool masks_follow_fractal = false;  // --sparsity auto
  std::optional<PrecisionGoal> fractal;
  std::string calibration;  // a sidecar's path; empty: look for one

  [[nodiscard]] bool has_masks() const { return sparsity > 0 || masks_follow_fractal; }
};

}  // namespace ix
