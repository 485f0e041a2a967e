// The hyperparameters and tensors of manifold-constrained hyper-connections (mHC), as in DeepSeek V4. The residual is
// several streams. A sublayer reads a weighted sum of them, adds its output to each, and the streams are mixed.
#pragma once

#include "runtime/model/base_config.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

struct HyperConnectionConfig {
  static constexpr int kMaxStreams = 8;

  int streams = 0;  // 0: the model has plain residual connections
  int sinkhorn_iterations = 0;
  float epsilon = 0;

  HyperConnectionConfig() = default;
  explicit HyperConnectionConfig(const ArchitectureKeys& keys)
      : streams(keys.size("hyper_connection.count", kMaxStreams)),
        sinkhorn_iterations(keys.size("hyper_connection.sinkhorn_iterations", 1000)),
        epsilon(keys.positive("hyper_connection.epsilon", 1e-6f)) {}

  // A token's coefficients for one sublayer: how it reads each stream, how it writes each, and the mixing matrix.
  [[nodiscard]] int coefficients() const { return streams * (2 + streams); }
};

// Makes a token's coefficients from all its streams.
struct HyperConnectionWeights {
  Linear logits;
  std::vector<float> scales, biases;  // [coefficient]

  HyperConnectionWeights() = default;
  // The one before the LM head only reads.
  HyperConnectionWeights(TensorBinder& tensors, const BaseConfig& model, const HyperConnectionConfig& config,
                         const std::string& name, bool only_reads = false) {
    const int count = only_reads ? config.streams : config.coefficients();
    logits = tensors.linear(name + "_fn", config.streams * model.hidden_size, count);
    biases = tensors.floats(name + "_base.weight", count);
    const std::vector<float> scale_of_kind = tensors.floats(name + "_scale.weight", only_reads ? 1 : 3);
    for (int i = 0; i < count; ++i) scales.push_back(scale_of_kind[std::min(i / config.streams, 2)]);
  }
};

}  // namespace ix
