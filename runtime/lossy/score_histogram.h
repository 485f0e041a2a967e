// Chooses a mask's thresholds from a histogram of its inputs' scores.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "runtime/lossy/calibration.h"

namespace ix {

class ScoreHistogram {
 public:
  void add(float score) { ++counts_[std::bit_cast<uint32_t>(score) >> kShift & (kBins - 1)]; }

  // Appends each level's threshold, and as its loss the sum of the squared scores that it drops.
  void choose_thresholds(SiteCalibration& site) const {
    double total = 0;
    for (const uint32_t count : counts_) total += count;
    double dropped = 0, energy = 0;
    uint32_t bin = 0;
    for (int level = 0; level < SiteCalibration::kLevels; ++level) {
      for (; bin < kLastFinite && dropped < total * SiteCalibration::fraction(level); ++bin) {
        dropped += counts_[bin];
        energy += counts_[bin] * double(lower_edge(bin)) * lower_edge(bin + 1);
      }
      site.thresholds.push_back(lower_edge(bin));
      site.losses.push_back(float(energy / total));
    }
  }

 private:
  // A float's exponent and top six mantissa bits serve as its logarithm, with 64 bins an octave.
  static constexpr uint32_t kShift = 17, kBins = 1 << (31 - kShift), kLastFinite = kBins - 65;
  static float lower_edge(uint32_t bin) { return std::bit_cast<float>(bin << kShift); }

  std::vector<uint32_t> counts_ = std::vector<uint32_t>(kBins);
};

}  // namespace ix
