// Finds, for each layer and each share of skipped rows, the two bars that lose least, and what that loss does to the
// model.
#pragma once

#include <bit>

#include "runtime/lossy/masks.h"
#include "runtime/lossy/yardstick.h"

namespace ix {

// How many neurons, and how much of the FFN's output, lie at each pair of worths: of the gate, and of the product.
class WorthHistogram {
 public:
  void add(float gate_worth, float hidden_worth) {
    Cell& cell = cells_[bin_of(gate_worth) * kBins + bin_of(hidden_worth)];
    cell.count += 1, cell.energy += double(hidden_worth) * hidden_worth;
  }

  // The losses are then shares of the output's energy. `frozen` is the share of neurons that are skipped anyway.
  void choose_bars(double frozen, LayerCalibration& layer) {
    // Each cell becomes what bars at its lower corner would keep.
    for (int gate = kBins - 1; gate >= 0; --gate) {
      Cell row;
      for (int hidden = kBins - 1; hidden >= 0; --hidden) {
        Cell& cell = cells_[gate * kBins + hidden];
        row.count += cell.count, row.energy += cell.energy;
        const Cell above = gate + 1 < kBins ? cells_[(gate + 1) * kBins + hidden] : Cell{};
        cell = {row.count + above.count, row.energy + above.energy};
      }
    }
    for (int level = 0; level < LayerCalibration::kLevels; ++level) {
      const double most_kept = 2 * cells_[0].count * (1 - level * LayerCalibration::kLevelStep) / (1 - frozen);
      int best = level == 0 ? 0 : kBins * kBins - 1;
      for (int at = 0; at < kBins * kBins; ++at)
        if (cells_[at / kBins * kBins].count + cells_[at].count <= most_kept && cells_[at].energy > cells_[best].energy)
          best = at;
      layer.gate_bars.push_back(least_of(best / kBins)), layer.hidden_bars.push_back(least_of(best % kBins));
      layer.losses.push_back(cells_[0].energy > 0 ? float(1 - cells_[best].energy / cells_[0].energy) : 0);
    }
  }

 private:
  // A float's top bits are its logarithm: 16 bins to the octave, from 2^-13 to 2^3.
  static constexpr int kBins = 256, kShift = 19, kFirst = (127 - 13) * 16;
  static int bin_of(float worth) {
    return std::clamp(int(std::bit_cast<uint32_t>(worth) >> kShift) - kFirst, 0, kBins - 1);
  }
  static float least_of(int bin) { return bin == 0 ? 0 : std::bit_cast<float>(uint32_t(bin + kFirst) << kShift); }

  struct Cell {
    double count = 0, energy = 0;
  };
  std::vector<Cell> cells_ = std::vector<Cell>(kBins * kBins);
};

class MaskCalibrator {
 public:
  MaskCalibrator(const ModelFile& file, LoadOptions options) {
    const Model plain(file, options);
    layers_.resize(plain.config.layers.size());
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (why_not_masked(plain, i).empty())
        layers_[i].hidden_worths = column_norms(plain.weights().layers[i].ffn.down.matrix);
      masks_->push_back(open_mask(layers_[i].hidden_worths.size()));
    }
    options.masks = masks_;
    model_.emplace(file, options).load();
  }

  // Calls advance(share of the work) now and then.
  template <class Advance>
  std::vector<LayerCalibration> run(const Passages& passages, const Passages& probes, const Advance& advance) {
    weigh_neurons(passages);
    advance(0.1);
    choose_bars(passages);
    const Yardstick yardstick(*model_, probes, NeuronMask::kDensePositions, true);
    for (size_t i = 0; i < layers_.size(); ++i) {
      advance(0.2 + 0.8 * (1 - std::pow(1 - double(i) / double(layers_.size()), 2)));
      LayerCalibration& layer = layers_[i];
      if (layer.losses.empty()) continue;
      // Only the bars change: the loaded weights still have the frozen neurons.
      LayerCalibration unfrozen = layer;
      unfrozen.frozen.clear();
      const NeuronMask open = std::exchange((*masks_)[i], mask_at(unfrozen, kProbedLevel));
      const double divergence = std::max(yardstick.measure(*model_, int(i)).divergence, 1e-9);
      (*masks_)[i] = open;
      const double sensitivity = divergence / std::max(layer.losses[kProbedLevel], 1e-9f);
      for (float& loss : layer.losses) loss = float(loss * sensitivity);
    }
    return layers_;
  }

 private:
  static constexpr int kProbedLevel = 28;  // lossy enough to stand out from the noise of rounding
  // Of a usual contribution. A neuron that only a rare word wakes looks frozen in a short text, so the bar is very low.
  static constexpr float kFrozenBelow = 1e-3f;

  static NeuronMask open_mask(size_t neurons) {
    NeuronMask mask{std::vector<int>(neurons), std::vector<float>(neurons), std::vector<float>(neurons)};
    std::iota(mask.neurons.begin(), mask.neurons.end(), 0);
    return mask;
  }

  static std::vector<float> column_norms(const Matrix& matrix) {
    std::vector<float> row(matrix.columns), norms(matrix.columns);
    for (int r = 0; r < matrix.rows; ++r) {
      dequantize(matrix.type, matrix.data + r * row_bytes(matrix), row.data(), row.size());
      for (size_t i = 0; i < row.size(); ++i) norms[i] += row[i] * row[i];
    }
    for (float& norm : norms) norm = std::sqrt(norm);
    return norms;
  }

  // Calls see(layer, activated gates, ups) for each token that can be masked, in the order of their positions.
  template <class See>
  void observe(const Passages& passages, const See& see) const {
    Transformer transformer(*model_);
    transformer.masked_ffn().observer = [&](int layer, int position, const float* activated, const float* ups) {
      if (position >= NeuronMask::kDensePositions) see(layer, activated, ups);
    };
    const ScratchSequence sequence(*model_, static_cast<int>(passages[0].size()));
    for (const std::vector<Token>& passage : passages)
      sequence.read(transformer, passage, 0, NeuronMask::kDensePositions,
                    [](int /*token*/, std::span<float> /*logits*/) {});
  }

  void weigh_neurons(const Passages& passages) {
    struct Seen {
      float up_squares = 0, squares = 0, peak = 0;
    };
    std::vector<std::vector<Seen>> seen(layers_.size());
    for (size_t i = 0; i < layers_.size(); ++i) seen[i].resize(layers_[i].hidden_worths.size());
    observe(passages, [&](int layer, const float* activated, const float* ups) {
      for (size_t n = 0; n < seen[layer].size(); ++n) {
        Seen& neuron = seen[layer][n];
        const float hidden = activated[n] * ups[n];
        neuron = {neuron.up_squares + ups[n] * ups[n], neuron.squares + hidden * hidden,
                  std::max(neuron.peak, std::abs(hidden))};
      }
    });
    const auto tokens = float(passages.size() * (passages[0].size() - NeuronMask::kDensePositions));
    for (size_t i = 0; i < layers_.size(); ++i) {
      LayerCalibration& layer = layers_[i];
      std::vector<float> usual(seen[i].size());
      for (size_t n = 0; n < seen[i].size(); ++n)
        usual[n] = std::sqrt(seen[i][n].squares / tokens) * layer.hidden_worths[n];
      if (usual.empty()) continue;
      // A high rank, not the mean, which a few huge neurons would decide.
      std::ranges::sort(usual);
      const float unit = usual[usual.size() * 9 / 10] + 1e-20f;
      if (!std::isfinite(unit)) fail("{}", kNotANumber);
      for (size_t n = 0; n < usual.size(); ++n) {
        layer.hidden_worths[n] /= unit;
        layer.gate_worths.push_back(layer.hidden_worths[n] * std::sqrt(seen[i][n].up_squares / tokens));
        const bool is_last_hope = layer.frozen.size() + 1 == usual.size();
        if (seen[i][n].peak * layer.hidden_worths[n] < kFrozenBelow && !is_last_hope) layer.frozen.push_back(int(n));
      }
    }
  }

  void choose_bars(const Passages& passages) {
    std::vector<WorthHistogram> histograms(layers_.size());
    std::vector<std::vector<int>> thawed(layers_.size());
    std::ranges::transform(layers_, thawed.begin(), unfrozen_neurons);
    observe(passages, [&](int i, const float* activated, const float* ups) {
      const LayerCalibration& layer = layers_[i];
      for (const int n : thawed[i])
        histograms[i].add(std::abs(activated[n]) * layer.gate_worths[n],
                          std::abs(activated[n] * ups[n]) * layer.hidden_worths[n]);
    });
    for (size_t i = 0; i < layers_.size(); ++i)
      if (!thawed[i].empty())
        histograms[i].choose_bars(double(layers_[i].frozen.size()) / double(layers_[i].gate_worths.size()), layers_[i]);
  }

  std::vector<LayerCalibration> layers_;
  std::shared_ptr<std::vector<NeuronMask>> masks_ = std::make_shared<std::vector<NeuronMask>>();
  std::optional<Model> model_;
};

}  // namespace ix
