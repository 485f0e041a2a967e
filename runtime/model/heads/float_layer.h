// A linear layer that runs once for a whole text, on its pooled vector. So it stays in floats, on one thread.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/model/tensor_binder.h"

namespace ix {

class FloatLayer {
 public:
  FloatLayer() = default;
  FloatLayer(TensorBinder& tensors, const std::string& name, int inputs, int outputs)
      : bias_(tensors.optional_floats(name + ".bias", outputs)) {
    const std::vector<float> stored = tensors.floats(name + ".weight", inputs, outputs);
    bias_.resize(outputs);
    weights_.resize(stored.size());
    for (size_t i = 0; i < stored.size(); ++i) weights_[i % inputs * outputs + i / inputs] = stored[i];
  }

  [[nodiscard]] bool exists() const { return !weights_.empty(); }

  [[nodiscard]] std::vector<float> apply(std::span<const float> in, const KernelTable& kernels) const {
    std::vector<float> out = bias_;
    for (size_t i = 0; i < in.size(); ++i)
      kernels.add_weighted(&weights_[i * out.size()], in[i], static_cast<int>(out.size()), out.data());
    return out;
  }

 private:
  std::vector<float> weights_;  // [input][output]
  std::vector<float> bias_;
};

}  // namespace ix
