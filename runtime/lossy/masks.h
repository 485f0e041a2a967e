// From a calibration and --sparsity to each layer's mask.
#pragma once

#include <algorithm>
#include <limits>
#include <string>
#include <vector>

#include "runtime/lossy/calibration.h"
#include "runtime/model/model.h"

namespace ix {

// Empty if the layer can be masked.
inline std::string why_not_masked(const Model& model, size_t layer) {
  const Matrix& down = model.weights().layers[layer].ffn.down.matrix;
  if (model.config.layers[layer].has_experts) return "its FFNs are experts, which are sparse already";
  if (model.config.architecture.ungated_ffn) return "its FFNs have no gate";
  if (model.kernels.neuron_bytes(down) > 0) return "";
  return fmt::format("ffn_down in {} cannot be masked; use a Q4_K_M or Q8_0 file", type_info(down.type).name);
}

// Throws unless some layer can be masked.
inline void check_maskable(const Model& model) {
  for (size_t layer = 0; layer < model.config.layers.size(); ++layer)
    if (why_not_masked(model, layer).empty()) return;
  fail("--sparsity cannot be used with this model: {}", why_not_masked(model, 0));
}

inline std::vector<int> unfrozen_neurons(const LayerCalibration& layer) {
  std::vector<int> neurons;
  for (int n = 0; n < std::ssize(layer.gate_worths); ++n)
    if (!std::ranges::binary_search(layer.frozen, n)) neurons.push_back(n);
  return neurons;
}

inline NeuronMask mask_at(const LayerCalibration& layer, int level) {
  NeuronMask mask{unfrozen_neurons(layer), {}, {}};
  for (const int n : mask.neurons) {
    mask.gate_bars.push_back(layer.gate_bars[level] / (layer.gate_worths[n] + 1e-30f));
    mask.hidden_bars.push_back(layer.hidden_bars[level] / (layer.hidden_worths[n] + 1e-30f));
  }
  return mask;
}

// Each step of sparsity goes to the layer that loses least by it, until the whole model has its share.
inline std::vector<int> share_out_sparsity(std::span<const LayerCalibration> layers, double sparsity) {
  std::vector<int> levels(layers.size());
  double missing = 0;  // neurons
  for (const LayerCalibration& layer : layers) missing += sparsity * double(layer.gate_worths.size());
  while (missing > 1e-6) {
    size_t best = layers.size();
    double least = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < layers.size(); ++i) {
      const std::vector<float>& losses = layers[i].losses;
      if (levels[i] + 1 >= std::ssize(losses)) continue;
      const double cost = double(losses[levels[i] + 1] - losses[levels[i]]) / double(layers[i].gate_worths.size());
      if (cost < least) best = i, least = cost;
    }
    if (best == layers.size()) break;
    ++levels[best], missing -= LayerCalibration::kLevelStep * double(layers[best].gate_worths.size());
  }
  return levels;
}

// The checksum has shown that the calibration is as it was written, but not who wrote it.
inline void check_fit(std::span<const LayerCalibration> layers, const Model& model) {
  bool fits = layers.size() == model.config.layers.size();
  for (size_t i = 0; fits && i < layers.size(); ++i) {
    const LayerCalibration& l = layers[i];
    const size_t neurons = why_not_masked(model, i).empty() ? model.config.layers[i].ffn_width : 0;
    const size_t levels = neurons > 0 ? LayerCalibration::kLevels : 0;
    fits = l.gate_worths.size() == neurons && l.hidden_worths.size() == neurons && l.losses.size() == levels &&
           l.gate_bars.size() == levels && l.hidden_bars.size() == levels && std::ranges::is_sorted(l.frozen);
  }
  if (!fits) fail("the calibration does not fit the model's layers; run `inference-x calibrate` again");
}

inline std::shared_ptr<const std::vector<NeuronMask>> choose_masks(std::span<const LayerCalibration> layers,
                                                                   const Model& model, double sparsity) {
  check_fit(layers, model);
  const std::vector<int> levels = share_out_sparsity(layers, sparsity);
  auto masks = std::make_shared<std::vector<NeuronMask>>(layers.size());
  for (size_t i = 0; i < layers.size(); ++i)
    if (levels[i] > 0) (*masks)[i] = mask_at(layers[i], levels[i]);
  return masks;
}

}  // namespace ix
