// Calibrates activation sparsity: measures each FFN neuron's saliency, chooses the thresholds of each sparsity level,
// and estimates the KL divergence that each layer causes at each level.
#pragma once

#include "runtime/lossy/masks.h"
#include "runtime/lossy/reference_logits.h"
#include "runtime/lossy/score_histogram.h"

namespace ix {

class MaskCalibrator {
 public:
  MaskCalibrator(const ModelFile& file, LoadOptions options) {
    const ModelPlan plan(file, options);
    layers_.resize(plan.config.layers.size());
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (why_not_maskable(plan, i).empty())
        layers_[i].hidden_saliency = column_norms(plan.weights().layers[i].dense_ffn().down.matrix);
      masks_->push_back(keep_all_mask(layers_[i].hidden_saliency.size()));
    }
    options.masks = masks_;
    model_.emplace(file, options).load();
  }

  // The statistics come from `passages`, and the KL divergences from `probes`. Calls report(fraction done) at times.
  template <class Report>
  std::vector<LayerCalibration> run(const Passages& passages, const Passages& probes, const Report& report) {
    measure_saliency(passages);
    report(0.1);
    choose_thresholds(passages);
    const ReferenceLogits reference(*model_, probes, NeuronMask::kDensePositions, true);
    for (size_t i = 0; i < layers_.size(); ++i) {
      // A probe runs only the layers from i on, so the later ones take less time.
      report(0.2 + 0.8 * (1 - std::pow(1 - double(i) / double(layers_.size()), 2)));
      LayerCalibration& layer = layers_[i];
      if (layer.losses.empty()) continue;
      // The weights were loaded with all their neurons, so only the thresholds may change.
      LayerCalibration unpruned = layer;
      unpruned.dead_neurons.clear();
      const NeuronMask previous = std::exchange((*masks_)[i], mask_at(unpruned, kProbedLevel));
      const double divergence = std::max(reference.measure(*model_, int(i)).divergence, 1e-9);
      (*masks_)[i] = previous;
      // The KL divergence is taken to be proportional to the dropped energy, so one probe scales all the levels.
      const double sensitivity = divergence / std::max(layer.losses[kProbedLevel], 1e-9f);
      for (float& loss : layer.losses) loss = float(loss * sensitivity);
    }
    return layers_;
  }

 private:
  static constexpr int kProbedLevel = 28;  // lossy enough to stand out from the noise of rounding
  // Relative to a typical contribution. It is very low because a neuron for a rare word looks dead in a short text.
  static constexpr float kDeadBelow = 1e-3f;

  // It skips nothing, but sends the layer through the masked FFN, which has the observer.
  static NeuronMask keep_all_mask(size_t neurons) {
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

  // Calls visit(layer, activated gates, ups) for each token that can be masked, in the order of their positions.
  template <class Visit>
  void observe(const Passages& passages, const Visit& visit) const {
    ModelRunner runner(*model_);
    runner.masked_ffn().observer = [&](int layer, int position, const float* activated, const float* ups) {
      if (position >= NeuronMask::kDensePositions) visit(layer, activated, ups);
    };
    const ScratchSequence sequence(*model_, static_cast<int>(passages[0].size()));
    for (const std::vector<Token>& passage : passages)
      sequence.prefill(runner, passage, 0, NeuronMask::kDensePositions,
                       [](int /*token*/, std::span<float> /*logits*/) {});
  }

  // On entry hidden_saliency has the norms of down's columns. A gate's saliency is that times the RMS of its up.
  void measure_saliency(const Passages& passages) {
    struct NeuronStats {
      float up_squares = 0, squares = 0, peak = 0;
    };
    std::vector<std::vector<NeuronStats>> stats(layers_.size());
    for (size_t i = 0; i < layers_.size(); ++i) stats[i].resize(layers_[i].hidden_saliency.size());
    observe(passages, [&](int layer, const float* activated, const float* ups) {
      for (size_t n = 0; n < stats[layer].size(); ++n) {
        NeuronStats& neuron = stats[layer][n];
        const float hidden = activated[n] * ups[n];
        neuron = {neuron.up_squares + ups[n] * ups[n], neuron.squares + hidden * hidden,
                  std::max(neuron.peak, std::abs(hidden))};
      }
    });
    const auto tokens = float(passages.size() * (passages[0].size() - NeuronMask::kDensePositions));
    for (size_t i = 0; i < layers_.size(); ++i) {
      LayerCalibration& layer = layers_[i];
      std::vector<float> typical(stats[i].size());
      for (size_t n = 0; n < stats[i].size(); ++n)
        typical[n] = std::sqrt(stats[i][n].squares / tokens) * layer.hidden_saliency[n];
      if (typical.empty()) continue;
      // The unit is the 90th percentile, because a few outlier neurons would dominate a mean.
      std::ranges::sort(typical);
      const float unit = typical[typical.size() * 9 / 10] + 1e-20f;
      if (!std::isfinite(unit)) fail("{}", kNotANumber);
      for (size_t n = 0; n < typical.size(); ++n) {
        layer.hidden_saliency[n] /= unit;
        layer.gate_saliency.push_back(layer.hidden_saliency[n] * std::sqrt(stats[i][n].up_squares / tokens));
        const bool is_last_alive = layer.dead_neurons.size() + 1 == typical.size();
        if (stats[i][n].peak * layer.hidden_saliency[n] < kDeadBelow && !is_last_alive)
          layer.dead_neurons.push_back(int(n));
      }
    }
  }

  void choose_thresholds(const Passages& passages) {
    std::vector<ScoreHistogram> histograms(layers_.size());
    std::vector<std::vector<int>> live(layers_.size());
    std::ranges::transform(layers_, live.begin(), live_neurons);
    observe(passages, [&](int i, const float* activated, const float* ups) {
      const LayerCalibration& layer = layers_[i];
      for (const int n : live[i])
        histograms[i].add(std::abs(activated[n]) * layer.gate_saliency[n],
                          std::abs(activated[n] * ups[n]) * layer.hidden_saliency[n]);
    });
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (live[i].empty()) continue;
      const double dead_fraction = double(layers_[i].dead_neurons.size()) / double(layers_[i].gate_saliency.size());
      histograms[i].choose_thresholds(dead_fraction, layers_[i]);
    }
  }

  std::vector<LayerCalibration> layers_;
  std::shared_ptr<std::vector<NeuronMask>> masks_ = std::make_shared<std::vector<NeuronMask>>();
  std::optional<Model> model_;
};

}  // namespace ix
