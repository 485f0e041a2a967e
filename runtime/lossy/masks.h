// Activation sparsity (--sparsity): turns a calibration into each FFN's NeuronMask, the thresholds below which a token
// skips a neuron.
#pragma once

#include <algorithm>
#include <cassert>
#include <limits>
#include <string>
#include <vector>

#include "runtime/lossy/calibration.h"
#include "runtime/model/model.h"

namespace ix {

// Empty if the layer can be masked.
inline std::string why_not_maskable(const ModelPlan& model, size_t layer) {
  if (model.config.layers[layer].has_experts) return "its FFNs are experts, which are sparse already";
  if (model.config.architecture.ungated_ffn) return "its FFNs have no gate";
  const Matrix& down = model.weights().layers[layer].dense_ffn().down.matrix;
  if (model.kernels.neuron_bytes(down) > 0) return "";
  return fmt::format("ffn_down in {} cannot be masked; use a Q4_K_M or Q8_0 file", type_info(down.type).name);
}

// Throws unless some layer can be masked.
inline void check_maskable(const ModelPlan& model) {
  for (size_t layer = 0; layer < model.config.layers.size(); ++layer)
    if (why_not_maskable(model, layer).empty()) return;
  fail("--sparsity cannot be used with this model: {}", why_not_maskable(model, 0));
}

inline std::vector<int> live_neurons(const LayerCalibration& layer) {
  std::vector<int> neurons;
  for (int n = 0; n < std::ssize(layer.gate_saliency); ++n)
    if (!std::ranges::binary_search(layer.dead_neurons, n)) neurons.push_back(n);
  return neurons;
}

// Divides the saliencies out, so that the kernels compare an activation directly with its neuron's threshold.
inline NeuronMask mask_at(const LayerCalibration& layer, int level) {
  assert(level < std::ssize(layer.gate_thresholds));
  constexpr float kEpsilon = 1e-30f;
  NeuronMask mask{live_neurons(layer), {}, {}};
  for (const int n : mask.neurons) {
    mask.gate_thresholds.push_back(layer.gate_thresholds[level] / (layer.gate_saliency[n] + kEpsilon));
    mask.hidden_thresholds.push_back(layer.hidden_thresholds[level] / (layer.hidden_saliency[n] + kEpsilon));
  }
  return mask;
}

// Returns each layer's level. Greedy: it raises the level that adds the least KL divergence per neuron, until the
// model as a whole has that sparsity.
inline std::vector<int> allocate_sparsity(std::span<const LayerCalibration> layers, double sparsity) {
  std::vector<int> levels(layers.size());
  double remaining = 0;  // neurons
  for (const LayerCalibration& layer : layers) remaining += sparsity * double(layer.gate_saliency.size());
  while (remaining > 1e-6) {
    size_t best = layers.size();
    double best_cost = std::numeric_limits<double>::infinity();
    for (size_t i = 0; i < layers.size(); ++i) {
      const std::vector<float>& losses = layers[i].losses;
      if (levels[i] + 1 >= std::ssize(losses)) continue;
      const double cost = double(losses[levels[i] + 1] - losses[levels[i]]) / double(layers[i].gate_saliency.size());
      if (cost < best_cost) {
        best = i;
        best_cost = cost;
      }
    }
    if (best == layers.size()) break;
    ++levels[best];
    remaining -= LayerCalibration::kLevelStep * double(layers[best].gate_saliency.size());
  }
  return levels;
}

// A valid checksum does not show who wrote the file, so its sizes are checked before they are used as indices.
inline void check_layer_shapes(std::span<const LayerCalibration> layers, const ModelPlan& model) {
  bool fits = layers.size() == model.config.layers.size();
  for (size_t i = 0; fits && i < layers.size(); ++i) {
    const LayerCalibration& layer = layers[i];
    const size_t neurons = why_not_maskable(model, i).empty() ? model.config.layers[i].ffn_size : 0;
    const size_t levels = neurons > 0 ? LayerCalibration::kLevels : 0;
    fits = layer.gate_saliency.size() == neurons && layer.hidden_saliency.size() == neurons &&
           layer.losses.size() == levels && layer.gate_thresholds.size() == levels &&
           layer.hidden_thresholds.size() == levels && std::ranges::is_sorted(layer.dead_neurons);
  }
  if (!fits) fail("the calibration does not fit the model's layers; run `inference-x calibrate` again");
}

inline std::shared_ptr<const std::vector<NeuronMask>> choose_masks(std::span<const LayerCalibration> layers,
                                                                   const ModelPlan& model, double sparsity) {
  check_layer_shapes(layers, model);
  const std::vector<int> levels = allocate_sparsity(layers, sparsity);
  auto masks = std::make_shared<std::vector<NeuronMask>>(layers.size());
  for (size_t i = 0; i < layers.size(); ++i)
    if (levels[i] > 0) (*masks)[i] = mask_at(layers[i], levels[i]);
  return masks;
}

}  // namespace ix
