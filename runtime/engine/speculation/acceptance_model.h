// Predicts from a drafter's confidence whether the target will accept a draft token.
#pragma once

#include <algorithm>
#include <cmath>

namespace ix {

// A logistic regression that learns from each verified token, since drafters differ in how far they can be trusted. It
// starts from a fit to SmolLM2-135M drafting for the 1.7B.
class AcceptanceModel {
 public:
  // `confidence` is DraftToken's.
  [[nodiscard]] double predict(double confidence) const {
    return 1 / (1 + std::exp(-bias_ - slope_ * feature(confidence)));
  }

  void learn(double confidence, bool is_accepted) {
    const double step = kLearningRate * ((is_accepted ? 1 : 0) - predict(confidence));
    bias_ += step;
    slope_ = std::max(0.0, slope_ + step * feature(confidence));
  }

  // Forgets a part of what has lowered its predictions.
  void decay_to_prior(double part) {
    bias_ += part * std::max(0.0, kInitialBias - bias_);
    slope_ += part * std::max(0.0, kInitialSlope - slope_);
  }

 private:
  static constexpr double kInitialBias = -0.2, kInitialSlope = 2.5, kLearningRate = 0.04;

  // About 1 in size, so that one learning rate suits both weights.
  static double feature(double confidence) { return std::clamp(confidence, -3.0, 9.0) / 3; }

  double bias_ = kInitialBias, slope_ = kInitialSlope;
};

}  // namespace ix
