// The options that trade accuracy for speed: activation sparsity (--sparsity) and mixed precision (--fractal).
#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace ix {

// The target of mixed-precision quantization: a size if `bytes` is not 0, and otherwise a loss.
struct PrecisionGoal {
  static constexpr double kDefaultLoss = 0.006;

  double loss = kDefaultLoss;  // predicted KL divergence
  size_t bytes = 0;            // of the tensors
  bool fits_ram = false;       // --ram, if it is given, sets the size
  bool follows_query = false;  // the query's complexity sets the loss
};

struct LossyOptions {
  double sparsity = 0;
  std::optional<PrecisionGoal> fractal;
  std::string calibration;  // a sidecar's path; empty: look for one
};

}  // namespace ix
