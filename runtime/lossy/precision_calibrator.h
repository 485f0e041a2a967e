// Calibrates mixed precision: measures each tensor's importance matrix, and its sensitivity, by quantizing it alone to
// its coarsest type and estimating the KL divergence.
#pragma once

#include "core/quantize.h"
#include "runtime/lossy/cliff_score.h"
#include "runtime/lossy/layer_probe.h"
#include "runtime/lossy/masks.h"
#include "runtime/lossy/mixed_precision.h"

namespace ix {

class PrecisionCalibrator {
 public:
  // The weights are not repacked, so a tensor can be swapped by changing a pointer, and the model need not fit in
  // memory.
  PrecisionCalibrator(const ModelFile& file, LoadOptions options)
      : model_(file, without_repacking(std::move(options))) {
    model_.load();
  }

  // The importance comes from `passages`, and the KL divergences from `probes`. Calls report(fraction done) at times.
  template <class Report>
  std::map<std::string, TensorCalibration> run(const Passages& passages, const Passages& probes, const Report& report) {
    constexpr double kImportanceShare = 0.1;  // of the time
    importance_ = measure_importance(passages, [&](double done) { report(kImportanceShare * done); });
    LayerProbe probe(model_, probes, kFirstScored);
    std::vector<const Tensor*> tensors;
    for (const Tensor& tensor : model_.file.tensors())
      if (can_requantize(tensor) && !linears_in(tensor).empty()) tensors.push_back(&tensor);

    std::map<std::string, TensorCalibration> found;
    for (const Tensor* tensor : tensors)
      if (layer_of(*tensor) < 0) found[tensor->name] = calibrate(*tensor, [&] { return probe.divergence(); });
    for (int layer = 0; layer < std::ssize(model_.config.layers); ++layer) {
      report(kImportanceShare + (1 - kImportanceShare) * probe.progress(layer));
      for (const Tensor* tensor : tensors)
        if (layer_of(*tensor) == layer)
          found[tensor->name] = calibrate(*tensor, [&] { return probe.measure_error(layer); });
      probe.finish_layer(layer);
    }
    for (const Tensor* tensor : tensors)
      if (const int layer = layer_of(*tensor); layer >= 0) found[tensor->name].sensitivity *= float(probe.cost(layer));
    return found;
  }

 private:
  static constexpr int kFirstScored = 8;
  static constexpr int64_t kMaxCliffValues = int64_t{64} << 20;  // only the first rows of a larger matrix are scored

  static LoadOptions without_repacking(LoadOptions options) {
    options.repack = false;
    options.ram = 0;
    return options;
  }

  // Negative for a tensor outside the layers.
  static int layer_of(const Tensor& tensor) {
    return tensor.name.starts_with("blk.") ? std::atoi(&tensor.name[4]) : -1;
  }

  // A fused tensor, such as attn_qkv, has several.
  std::vector<Linear*> linears_in(const Tensor& tensor) {
    std::vector<Linear*> linears = model_.changeable_weights().all();
    linears.push_back(&embedding_);
    std::erase_if(linears, [&](const Linear* linear) { return !lies_in(linear->matrix, tensor); });
    return linears;
  }

  template <class Report>
  std::map<const Tensor*, std::vector<float>> measure_importance(const Passages& passages, const Report& report) {
    std::map<const Linear*, std::vector<float>> squares;
    const float weight = 1 / float(passages.size() * passages[0].size());
    observe_inputs(model_, passages, 0, report, [&](const Linear& linear, std::span<const float> input) {
      std::vector<float>& sums = squares[&linear];
      sums.resize(input.size());
#pragma omp simd
      for (size_t i = 0; i < input.size(); ++i) sums[i] += input[i] * input[i] * weight;
    });
    // The experts' gate and up are not observed, but read the same input as the router.
    for (const LayerWeights& layer : model_.weights().layers)
      if (const MoeWeights* moe = layer.moe()) {
        squares[&moe->experts.gate] = squares[&moe->router];
        squares[&moe->experts.up] = squares[&moe->router];
      }

    std::map<const Tensor*, std::vector<float>> found;
    for (const Tensor& tensor : model_.file.tensors())
      for (const Linear* linear : linears_in(tensor)) found[&tensor] = squares[linear];
    // A tied LM head is also the embedding, in which all columns matter equally.
    if (model_.weights().own_embedding.rows == 0) found[model_.file.find("token_embd.weight")].clear();
    return found;
  }

  // The sensitivity is what `measure` finds while the tensor has its coarsest type, for a unit of that type's error.
  template <class Measure>
  TensorCalibration calibrate(const Tensor& tensor, const Measure& measure) {
    TensorCalibration result{.importance = std::move(importance_[&tensor])};
    const QuantLevel coarsest = quant_levels(tensor).back();
    const int64_t columns = tensor.shape[0];
    const int64_t rows = tensor.values() / columns;
    const size_t old_bytes = type_info(tensor.type).bytes(columns);
    const size_t new_bytes = type_info(coarsest.type).bytes(columns);
    const Memory coarse(rows * new_bytes);
    std::vector<float> cliff_sample(std::min(tensor.shape[1], kMaxCliffValues / columns + 1) * columns);
    std::atomic<bool> failed = false;
    parallel_for_ranges(model_.max_threads(), rows, [&](int64_t begin, int64_t end) {
      std::vector<float> values(columns);
      for (int64_t row = begin; row < end; ++row) {
        dequantize(tensor.type, &tensor.data[row * old_bytes], values.data(), columns);
        if (row * columns < std::ssize(cliff_sample)) std::ranges::copy(values, &cliff_sample[row * columns]);
        try {
          quantize(coarsest.type, values, coarse.data() + row * new_bytes, result.importance);
        } catch (const Error&) {
          failed = true;
        }
      }
    });
    if (failed)
      fail("tensor {} has a weight that is huge or not a number; convert or download the model again", tensor.name);
    result.cliff = cliff_score(cliff_sample, columns);

    std::vector<std::tuple<Linear*, Matrix, size_t>> originals;
    for (Linear* linear : linears_in(tensor)) {
      originals.emplace_back(linear, linear->matrix, linear->stride);
      linear->matrix.data = coarse.data() + (linear->matrix.data - tensor.data.data()) / old_bytes * new_bytes;
      linear->matrix.type = coarsest.type;
      linear->stride = linear->stride / old_bytes * new_bytes;
    }
    model_.changeable_weights().own_embedding = embedding_.matrix;
    result.sensitivity = float(std::max(measure(), 1e-9) / coarsest.error);
    for (const auto& [linear, matrix, stride] : originals) {
      linear->matrix = matrix;
      linear->stride = stride;
    }
    model_.changeable_weights().own_embedding = embedding_.matrix;
    return result;
  }

  Model model_;
  std::map<const Tensor*, std::vector<float>> importance_;
  Linear embedding_ = {.matrix = model_.weights().own_embedding};
};

}  // namespace ix
