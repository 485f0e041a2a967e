// Estimates the KL divergence that a change to one layer causes, without running the whole model for each change.
//
// Running the changed layer alone gives the error in its output. What a unit of such error costs is measured by adding
// the errors of a layer's changes to the reference and running the later layers. That cost varies slowly with depth,
// so it is measured in only some layers, and calibration takes the same few passes through a model of any depth.
#pragma once

#include <map>
#include <utility>

#include "runtime/lossy/reference_logits.h"

namespace ix {

class LayerProbe {
 public:
  // The model may change later, but it is as it was whenever finish_layer() is called.
  LayerProbe(const Model& model, const Passages& passages, int first_scored)
      : model_(model),
        layers_(static_cast<int>(model.config.layers.size())),
        width_(residual_width(model.config)),
        length_(passages[0].size()),
        first_scored_(first_scored),
        residuals_(layers_ + 1, std::vector<float>(passages.size() * length_ * width_)),
        reference_(model, passages, first_scored, [&](size_t passage, int layer, size_t token, float* residual) {
          std::copy_n(residual, width_, &residuals_[layer][at(passage, token)]);
        }) {}

  // The mean square of the error that the model, as it is now, makes in this layer, relative to each token's residual.
  double measure_error(int layer) {
    std::vector<float> error(residuals_[0].size());
    const int first = first_to_run(layer, layer + 1);
    reference_.run_layers(model_, first, layer + 1, [&](size_t passage, int next, size_t token, float* residual) {
      const size_t row = at(passage, token);
      if (next == first) std::copy_n(&residuals_[first][row], width_, residual);
      for (size_t i = 0; next > layer && i < width_; ++i) error[row + i] = residual[i] - residuals_[next][row + i];
    });
    errors_.resize(error.size());
    for (size_t i = 0; i < error.size(); ++i) errors_[i] += error[i];
    double sum = 0;
    for (size_t row = 0; row < error.size(); row += width_) sum += relative_energy(error, layer, row);
    if (!std::isfinite(sum)) fail("{}", kNotANumber);
    return sum * double(width_) / double(error.size());
  }

  // After the layer's last measure_error().
  void finish_layer(int layer) {
    std::vector<float> error = std::exchange(errors_, {});
    if (!is_probed(layer)) return;
    // Each token gets an error of the same size. Otherwise one token's might be all that the probe measures. The
    // first tokens get none: they are attention sinks, whose huge residuals make such an error unlike any real one.
    double energy = 0;
    for (size_t row = 0; row < error.size(); row += width_) {
      const double own = relative_energy(error, layer, row);
      const double wanted = own > 1e-20 && row / width_ % length_ >= first_scored_ ? kProbeEnergy : 0;
      for (size_t i = 0; i < width_; ++i) error[row + i] *= float(std::sqrt(wanted / std::max(own, 1e-20)));
      energy += wanted * double(width_) / double(error.size());
    }
    if (energy > 0) costs_[layer] = divergence_of(error, layer) / energy;
  }

  // The KL divergence for each unit of measure_error(), once all the layers are finished.
  [[nodiscard]] double cost(int layer) const {
    if (costs_.empty()) return 0;
    const auto after = costs_.lower_bound(layer);
    if (after == costs_.end()) return costs_.rbegin()->second;
    if (after == costs_.begin()) return after->second;
    const auto before = std::prev(after);
    const double way = double(layer - before->first) / (after->first - before->first);
    return smoothed(before) * std::pow(smoothed(after) / smoothed(before), way);
  }

  // The KL divergence of the model as it is now, for a change outside the layers.
  [[nodiscard]] double divergence() const { return reference_.measure(model_).divergence; }

  // The share of a calibration's probing that is done when this layer begins. The later layers' probes are shorter.
  [[nodiscard]] double progress(int layer) const {
    const double done = double(layer) / layers_;
    return done * (3 - done) / 2;
  }

 private:
  static size_t residual_width(const Config& config) {
    if (config.has_hyper_connections())
      fail("a model with several residual streams cannot be calibrated; run it without lossy options");
    return config.hidden_size;
  }

  // The errors are scaled to this, which stands out from the noise of rounding, and is still small.
  static constexpr double kProbeEnergy = 0.02;
  static constexpr int kProbedLayers = 8;  // about so many, between the first and the last

  [[nodiscard]] size_t at(size_t passage, size_t token) const { return (passage * length_ + token) * width_; }

  // For the layers [first, end). One that reads an earlier layer's KV cache needs that layer to run too, and so do
  // those in between.
  [[nodiscard]] int first_to_run(int first, int end) const {
    for (int layer = end - 1; layer >= first; --layer) first = std::min(first, model_.config.kv_source(layer));
    return first;
  }

  // The first and last layers are unlike their neighbours, so they are always probed.
  [[nodiscard]] bool is_probed(int layer) const {
    if (layer < 2 || layer >= layers_ - 2 || costs_.empty()) return true;
    return layer - costs_.rbegin()->first >= ceil_div(layers_, kProbedLayers);
  }

  // The median of a probe and its neighbours. Now and then a probe turns a token into an attention sink, and is far
  // off.
  [[nodiscard]] double smoothed(std::map<int, double>::const_iterator probe) const {
    if (probe == costs_.begin() || std::next(probe) == costs_.end()) return probe->second;
    const auto [low, high] = std::minmax(std::prev(probe)->second, std::next(probe)->second);
    return std::clamp(probe->second, low, high);
  }

  // Of one token's error in the layer's output.
  [[nodiscard]] double relative_energy(const std::vector<float>& error, int layer, size_t row) const {
    const auto squares = [&](const float* values) { return std::inner_product(values, values + width_, values, 0.0); };
    return squares(&error[row]) / (squares(&residuals_[layer + 1][row]) + 1e-30);
  }

  [[nodiscard]] double divergence_of(const std::vector<float>& error, int layer) const {
    const int first = first_to_run(layer + 1, layers_);
    const auto perturb = [&](size_t passage, int next, size_t token, float* residual) {
      const size_t row = at(passage, token);
      if (next == first) std::copy_n(&residuals_[first][row], width_, residual);
      for (size_t i = 0; next == layer + 1 && i < width_; ++i) residual[i] += error[row + i];
    };
    return std::max(reference_.measure(model_, first, perturb).divergence, 1e-9);
  }

  const Model& model_;
  const int layers_;
  const size_t width_, length_, first_scored_;
  std::vector<std::vector<float>> residuals_;  // before each layer and after the last: [passage][token][width]
  ReferenceLogits reference_;
  std::vector<float> errors_;    // the sum of the current layer's
  std::map<int, double> costs_;  // by layer
};

}  // namespace ix
