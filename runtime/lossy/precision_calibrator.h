// Measures how much each tensor's precision matters, by giving it the coarsest format for a moment.
#pragma once

#include "core/quantize.h"
#include "runtime/lossy/cliff.h"
#include "runtime/lossy/fractal.h"
#include "runtime/lossy/yardstick.h"

namespace ix {

class PrecisionCalibrator {
 public:
  // It computes from the file's rows, so a tensor is swapped by a pointer, and the model need not fit in memory.
  PrecisionCalibrator(const ModelFile& file, LoadOptions options) : model_(file, mapped(std::move(options))) {
    model_.load();
  }

  // Calls advance(share of the work) now and then.
  template <class Advance>
  std::map<std::string, TensorCalibration> run(const Passages& passages, const Passages& probes,
                                               const Advance& advance) {
    std::map<std::string, TensorCalibration> found;
    std::map<const Tensor*, std::vector<float>> importance = weigh_columns(passages);
    const Yardstick yardstick(model_, probes, kFirstScored, true);
    const auto layers = static_cast<int>(model_.config.layers.size());
    for (int layer = 0; layer < layers; ++layer) {
      const double noise = yardstick.measure(model_, layer, kJitter).divergence;
      for (const Tensor& tensor : model_.file.tensors()) {
        if (!has_a_choice(tensor) || layer_of(tensor) != layer || users_of(tensor).empty()) continue;
        advance(0.05 + 0.95 * (1 - std::pow(1 - double(layer) / layers, 2)));
        TensorCalibration& result = found[tensor.name];
        result.importance = std::move(importance[&tensor]);
        const Rung rung = ladder_for(tensor).back();
        const double divergence =
            probe(tensor, rung.type, result, [&] { return yardstick.measure(model_, layer).divergence; });
        const double own_noise = tensor.name == "output.weight" ? 0 : noise;
        result.sensitivity = float(std::max({divergence - own_noise, divergence / 8, 1e-9}) / rung.error);
      }
    }
    return found;
  }

 private:
  static constexpr int kFirstScored = 8;
  static constexpr float kJitter = 1e-3f;

  static LoadOptions mapped(LoadOptions options) {
    options.repack = false, options.ram = 0;
    return options;
  }

  // The first that it affects.
  [[nodiscard]] int layer_of(const Tensor& tensor) const {
    if (tensor.name == "output.weight") return static_cast<int>(model_.config.layers.size()) - 1;
    return tensor.name.starts_with("blk.") ? std::atoi(&tensor.name[4]) : 0;
  }

  static bool lies_in(const Matrix& matrix, const Tensor& tensor) {
    return uintptr_t(matrix.data) - uintptr_t(tensor.data.data()) < tensor.data.size();
  }

  // A merged tensor has several.
  std::vector<Linear*> users_of(const Tensor& tensor) {
    std::vector<Linear*> users = model_.changeable_weights().all();
    users.push_back(&embedding_);
    std::erase_if(users, [&](const Linear* linear) { return !lies_in(linear->matrix, tensor); });
    return users;
  }

  std::map<const Tensor*, std::vector<float>> weigh_columns(const Passages& passages) {
    std::map<const Linear*, std::vector<float>> squares;
    Transformer transformer(model_);
    std::vector<float> row;
    const auto tokens = float(passages.size() * passages[0].size());
    transformer.projector().observer = [&](const Linear& linear, Rows in, int count, const float* norm) {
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
      sequence.read(transformer, passage, 0, 0, [](int /*token*/, std::span<float> /*logits*/) {});
    for (const LayerWeights& layer : model_.weights().layers)
      squares[&layer.experts.gate] = squares[&layer.experts.up] = squares[&layer.router];

    std::map<const Tensor*, std::vector<float>> found;
    for (const Tensor& tensor : model_.file.tensors())
      for (const Linear* user : users_of(tensor)) found[&tensor] = squares[user];
    // A tied output matrix is the embedding too, and there all columns count.
    if (model_.weights().own_embedding.rows == 0) found[model_.file.find("token_embd.weight")].clear();
    return found;
  }

  // Returns what `measure` finds while the tensor has that type.
  template <class Measure>
  double probe(const Tensor& tensor, TensorType type, TensorCalibration& result, const Measure& measure) {
    const int64_t columns = tensor.shape[0], rows = tensor.values() / columns;
    const size_t old_bytes = type_info(tensor.type).bytes(columns), new_bytes = type_info(type).bytes(columns);
    const Memory coarse(rows * new_bytes);
    std::vector<float> first_member(std::min(tensor.shape[1], kMostCliffValues / columns + 1) * columns);
    std::atomic<bool> failed = false;
#pragma omp parallel num_threads(model_.most_threads())
    {
      std::vector<float> values(columns);
#pragma omp for schedule(dynamic, 16)
      for (int64_t row = 0; row < rows; ++row) {
        dequantize(tensor.type, &tensor.data[row * old_bytes], values.data(), columns);
        if (row * columns < std::ssize(first_member)) std::ranges::copy(values, &first_member[row * columns]);
        try {
          quantize(type, values, coarse.data() + row * new_bytes, result.importance);
        } catch (const Error&) {
          failed = true;
        }
      }
    }
    if (failed)
      fail("tensor {} has a weight that is huge or not a number; convert or download the model again", tensor.name);
    result.cliff = cliff_score(first_member, columns);

    std::vector<std::tuple<Linear*, Matrix, size_t>> before;
    for (Linear* user : users_of(tensor)) {
      before.emplace_back(user, user->matrix, user->stride);
      user->matrix.data = coarse.data() + (user->matrix.data - tensor.data.data()) / old_bytes * new_bytes;
      user->matrix.type = type, user->stride = user->stride / old_bytes * new_bytes;
    }
    model_.changeable_weights().own_embedding = embedding_.matrix;
    const double divergence = measure();
    for (const auto& [user, matrix, stride] : before) user->matrix = matrix, user->stride = stride;
    model_.changeable_weights().own_embedding = embedding_.matrix;
    return divergence;
  }

  static constexpr int64_t kMostCliffValues = int64_t{64} << 20;  // of a larger matrix, the first rows stand for all
  Model model_;
  Linear embedding_ = {.matrix = model_.weights().own_embedding};
};

}  // namespace ix
