// Chooses an FFN's two sparsity thresholds from a joint histogram of its neurons' gate and hidden scores.
// calibration.h defines the scores.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "runtime/lossy/calibration.h"

namespace ix {

class ScoreHistogram {
 public:
  void add(float gate_score, float hidden_score) {
    Cell& cell = cells_[bin_of(gate_score) * kBins + bin_of(hidden_score)];
    cell.count += 1;
    cell.energy += double(hidden_score) * hidden_score;
  }

  // For each level, appends the pair of thresholds that keeps the most of the output's energy, and as the loss the
  // fraction of energy that it drops. `dead_fraction` of the neurons are skipped anyway. Call it only once.
  void choose_thresholds(double dead_fraction, LayerCalibration& layer) {
    accumulate();
    const Cell all = cells_[0];
    for (int level = 0; level < LayerCalibration::kLevels; ++level) {
      const double max_reads = 2 * all.count * (1 - level * LayerCalibration::kLevelStep) / (1 - dead_fraction);
      int best = level == 0 ? 0 : kBins * kBins - 1;
      for (int at = 0; at < kBins * kBins; ++at) {
        // A neuron that passes the gate's threshold reads its row of up. If it passes both, it also reads down.
        const double reads = cells_[at / kBins * kBins].count + cells_[at].count;
        if (reads <= max_reads && cells_[at].energy > cells_[best].energy) best = at;
      }
      layer.gate_thresholds.push_back(lower_edge(best / kBins));
      layer.hidden_thresholds.push_back(lower_edge(best % kBins));
      layer.losses.push_back(all.energy > 0 ? float(1 - cells_[best].energy / all.energy) : 0);
    }
  }

 private:
  struct Cell {
    double count = 0, energy = 0;
  };

  // A float's exponent and top four mantissa bits serve as its logarithm: 16 bins an octave, from 2^-13 to 2^3.
  static constexpr int kBins = 256, kShift = 19, kFirst = (127 - 13) * 16;
  static int bin_of(float score) {
    return std::clamp(int(std::bit_cast<uint32_t>(score) >> kShift) - kFirst, 0, kBins - 1);
  }
  static float lower_edge(int bin) { return bin == 0 ? 0 : std::bit_cast<float>(uint32_t(bin + kFirst) << kShift); }

  // Two-dimensional suffix sums: each cell becomes all that thresholds at its lower edges would keep.
  void accumulate() {
    for (int gate = kBins - 1; gate >= 0; --gate) {
      Cell row;
      for (int hidden = kBins - 1; hidden >= 0; --hidden) {
        Cell& cell = cells_[gate * kBins + hidden];
        row.count += cell.count;
        row.energy += cell.energy;
        const Cell above = gate + 1 < kBins ? cells_[(gate + 1) * kBins + hidden] : Cell{};
        cell = {row.count + above.count, row.energy + above.energy};
      }
    }
  }

  std::vector<Cell> cells_ = std::vector<Cell>(kBins * kBins);  // [gate bin][hidden bin]
};

}  // namespace ix
