// Calibrates mixed precision: measures each tensor's importance matrix, and its sensitivity, by quantizing it alone to
// its coarsest type and measuring the KL divergence.
#pragma once

#include "core/quantize.h"
#include "runtime/lossy/cliff_score.h"
#include "runtime/lossy/mixed_precision.h"
#include "runtime/lossy/reference_logits.h"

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
    std::map<std::string, TensorCalibration> found;
    std::map<const Tensor*, std::vector<float>> importance = measure_importance(passages);
    const ReferenceLogits reference(model_, probes, kFirstScored, true);
    const auto layers = static_cast<int>(model_.config.layers.size());
    for (int layer = 0; layer < layers; ++layer) {
      // Any change, however small, flips roundings in the later layers. That noise floor is not the tensor's own.
      const double noise = reference.measure(model_, layer, kJitter).divergence;
      for (const Tensor& tensor : model_.file.tensors()) {
        if (!can_requantize(tensor) || layer_of(tensor) != layer || linears_in(tensor).empty()) continue;
        report(0.05 + 0.95 * (1 - std::pow(1 - double(layer) / layers, 2)));
        TensorCalibration& result = found[tensor.name];
        result.importance = std::move(importance[&tensor]);
        const QuantLevel coarsest = quant_levels(tensor).back();
        const double divergence =
            probe(tensor, coarsest.type, result, [&] { return reference.measure(model_, layer).divergence; });
        const double noise_floor = tensor.name == "output.weight" ? 0 : noise;  // nothing is rounded after the LM head
        // The floor is only an estimate, so at least an eighth of the divergence counts.
        result.sensitivity = float(std::max({divergence - noise_floor, divergence / 8, 1e-9}) / coarsest.error);
      }
    }
    return found;
  }

 private:
  static constexpr int kFirstScored = 8;
  static constexpr float kJitter = 1e-3f;
  static constexpr int64_t kMaxCliffValues = int64_t{64} << 20;  // only the first rows of a larger matrix are scored

  static LoadOptions without_repacking(LoadOptions options) {
    options.repack = false;
    options.ram = 0;
    return options;
  }

  // The first layer that the tensor affects.
  [[nodiscard]] int layer_of(const Tensor& tensor) const {
    if (tensor.name == "output.weight") return static_cast<int>(model_.config.layers.size()) - 1;
    return tensor.name.starts_with("blk.") ? std::atoi(&tensor.name[4]) : 0;
  }

  static bool lies_in(const Matrix& matrix, const Tensor& tensor) {
    return uintptr_t(matrix.data) - uintptr_t(tensor.data.data()) < tensor.data.size();
  }

  // A fused tensor, such as attn_qkv, has several.
  std::vector<Linear*> linears_in(const Tensor& tensor) {
    std::vector<Linear*> linears = model_.changeable_weights().all();
    linears.push_back(&embedding_);
    std::erase_if(linears, [&](const Linear* linear) { return !lies_in(linear->matrix, tensor); });
    return linears;
  }

  std::map<const Tensor*, std::vector<float>> measure_importance(const Passages& passages) {
    std::map<const Linear*, std::vector<float>> squares;
    ModelRunner runner(model_);
    std::vector<float> row;
    const auto tokens = float(passages.size() * passages[0].size());
    runner.projector().observer = [&](const Linear& linear, Rows in, int count, const float* norm) {
      std::vector<float>& sums = squares[&linear];
      sums.resize(linear.matrix.columns);
      for (int t = 0; t < count; ++t) {
        row.assign(in[t], in[t] + sums.size());
        if (norm != nullptr) model_.normalize(in[t], norm, int(row.size()), row.data());
        for (size_t i = 0; i < row.size(); ++i) sums[i] += row[i] * row[i] / tokens;
      }
    };
    const ScratchSequence sequence(model_, static_cast<int>(passages[0].size()));
    for (const std::vector<Token>& passage : passages)
      sequence.prefill(runner, passage, 0, 0, [](int /*token*/, std::span<float> /*logits*/) {});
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

  // Returns what `measure` finds while the tensor has that type.
  template <class Measure>
  double probe(const Tensor& tensor, TensorType type, TensorCalibration& result, const Measure& measure) {
    const int64_t columns = tensor.shape[0];
    const int64_t rows = tensor.values() / columns;
    const size_t old_bytes = type_info(tensor.type).bytes(columns);
    const size_t new_bytes = type_info(type).bytes(columns);
    const Memory coarse(rows * new_bytes);
    std::vector<float> cliff_sample(std::min(tensor.shape[1], kMaxCliffValues / columns + 1) * columns);
    std::atomic<bool> failed = false;
#pragma omp parallel num_threads(model_.max_threads())
    {
      std::vector<float> values(columns);
#pragma omp for schedule(dynamic, 16)
      for (int64_t row = 0; row < rows; ++row) {
        dequantize(tensor.type, &tensor.data[row * old_bytes], values.data(), columns);
        if (row * columns < std::ssize(cliff_sample)) std::ranges::copy(values, &cliff_sample[row * columns]);
        try {
          quantize(type, values, coarse.data() + row * new_bytes, result.importance);
        } catch (const Error&) {
          failed = true;
        }
      }
    }
    if (failed)
      fail("tensor {} has a weight that is huge or not a number; convert or download the model again", tensor.name);
    result.cliff = cliff_score(cliff_sample, columns);

    std::vector<std::tuple<Linear*, Matrix, size_t>> originals;
    for (Linear* linear : linears_in(tensor)) {
      originals.emplace_back(linear, linear->matrix, linear->stride);
      linear->matrix.data = coarse.data() + (linear->matrix.data - tensor.data.data()) / old_bytes * new_bytes;
      linear->matrix.type = type;
      linear->stride = linear->stride / old_bytes * new_bytes;
    }
    model_.changeable_weights().own_embedding = embedding_.matrix;
    const double divergence = measure();
    for (const auto& [linear, matrix, stride] : originals) {
      linear->matrix = matrix;
      linear->stride = stride;
    }
    model_.changeable_weights().own_embedding = embedding_.matrix;
    return divergence;
  }

  Model model_;
  Linear embedding_ = {.matrix = model_.weights().own_embedding};
};

}  // namespace ix
