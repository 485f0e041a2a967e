// Binds a file's tensors to their roles, checking each shape. The matrices still point into the file: see packing.h.
#pragma once

#include <algorithm>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/dequantize.h"
#include "runtime/model/config.h"
#include "runtime/model/model_file.h"

namespace ix {

struct Linear {
  Matrix matrix;
  std::vector<float> bias;  // may be empty
  float scale = 1;          // NVFP4 has one for the whole matrix
};

struct LayerWeights {
  std::vector<float> attention_norm, query_norm, key_norm, ffn_norm;
  Linear query, key, value, attention_out, gate, up, down;
};

class TensorBinder {
 public:
  TensorBinder(const ModelFile& file, const KernelTable& kernels) : file_(file), kernels_(kernels) {}

  [[nodiscard]] bool has(const std::string& name) const { return file_.find(name) != nullptr; }

  std::vector<float> floats(const std::string& name, int size) {
    const Tensor& tensor = take(name, {size});
    std::vector<float> values(size);
    dequantize(tensor.type, tensor.data.data(), values.data(), size);
    return values;
  }

  std::vector<float> optional_floats(const std::string& name, int size) {
    return has(name) ? floats(name, size) : std::vector<float>();
  }

  Matrix matrix(const std::string& name, int columns, int rows) {
    const Tensor& tensor = take(name + ".weight", {columns, rows});
    return {tensor.type, rows, columns, tensor.data.data()};
  }

  Linear linear(const std::string& name, int columns, int rows) {
    optional_floats(name + ".input_scale", 1);  // only for engines that round the activations to FP4 too
    return {matrix(name, columns, rows), optional_floats(name + ".bias", rows),
            has(name + ".scale") ? floats(name + ".scale", 1)[0] : 1};
  }

  // The rows of a matrix, where the file decides them.
  [[nodiscard]] int rows_of(const std::string& name) const {
    return static_cast<int>(std::clamp<int64_t>(require(name).shape.back(), 1, 1 << 24));
  }

  // A tensor that nothing uses means that we would compute something other than the model.
  void check_all_used(size_t layers, int blocks) const {
    std::vector<std::string> extras = {"v.", "mm.", "a.", "mtp."};  // vision, audio, multi-token prediction
    for (auto block = static_cast<int>(layers); block < blocks; ++block)
      extras.push_back(fmt::format("blk.{}.", block));
    for (const Tensor& tensor : file_.tensors()) {
      const auto covers = [&](const std::string& prefix) { return tensor.name.starts_with(prefix); };
      if (!used_.contains(&tensor) && std::none_of(extras.begin(), extras.end(), covers))
        fail(
            "the model has a tensor {} that its architecture does not use here; this variant is not supported, so use "
            "another model",
            tensor.name);
    }
  }

 private:
  [[nodiscard]] const Tensor& require(const std::string& name) const {
    if (file_.tensors().empty()) fail("the file holds no weights, only metadata; give a whole model");
    if (!has(name)) fail("the model has no tensor {}; convert or download it again", name);
    return *file_.find(name);
  }

  const Tensor& take(const std::string& name, const std::vector<int64_t>& shape) {
    const Tensor& tensor = require(name);
    std::vector<int64_t> found = tensor.shape;
    while (found.size() > shape.size() && found.back() == 1) found.pop_back();
    if (found != shape)
      fail("tensor {} has the shape [{}] where the metadata implies [{}]; convert or download the model again", name,
           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
    if (!kernels_.supports(tensor.type))
      fail("tensor {} has the type {}, which is not supported; use a Q4_K_M, Q8_0 or F16 file of this model", name,
           type_info(tensor.type).name);
    used_.insert(&tensor);
    return tensor;
  }

  const ModelFile& file_;
  const KernelTable& kernels_;
  std::unordered_set<const Tensor*> used_;
};

struct Weights {
  Matrix own_embedding;  // no rows if the output matrix serves
  std::vector<LayerWeights> layers;
  std::vector<float> output_norm, rope_divisors;
  Linear output;

  Weights(const ModelFile& file, const Config& config, const KernelTable& kernels) {
    TensorBinder bind(file, kernels);
    const int vocabulary = bind.rows_of("token_embd.weight"), width = config.width;
    const bool tied = !bind.has("output.weight");
    if (!tied) own_embedding = bind.matrix("token_embd", width, vocabulary);
    output = bind.linear(tied ? "token_embd" : "output", width, vocabulary);
    output_norm = bind.floats("output_norm.weight", width);
    rope_divisors = bind.optional_floats("rope_freqs.weight", config.rope_width / 2);
    for (const LayerConfig& sizes : config.layers) {
      const std::string block = fmt::format("blk.{}.", layers.size());
      LayerWeights& layer = layers.emplace_back();
      layer.attention_norm = bind.floats(block + "attn_norm.weight", width);
      layer.query = bind.linear(block + "attn_q", width, sizes.query_width());
      layer.key = bind.linear(block + "attn_k", width, sizes.key_width());
      layer.value = bind.linear(block + "attn_v", width, sizes.value_width());
      layer.attention_out = bind.linear(block + "attn_output", sizes.mixed_width(), width);
      if (config.architecture.head_norms) {
        layer.query_norm = bind.floats(block + "attn_q_norm.weight", sizes.head.key_width);
        layer.key_norm = bind.floats(block + "attn_k_norm.weight", sizes.head.key_width);
      }
      layer.ffn_norm = bind.floats(block + "ffn_norm.weight", width);
      layer.gate = bind.linear(block + "ffn_gate", width, sizes.ffn_width);
      layer.up = bind.linear(block + "ffn_up", width, sizes.ffn_width);
      layer.down = bind.linear(block + "ffn_down", sizes.ffn_width, width);
    }
    bind.check_all_used(layers.size(), ArchitectureKeys(file.metadata()).size("block_count", kMostLayers));
    if (const auto tokens = file.metadata().entries().find("tokenizer.ggml.tokens");
        tokens != file.metadata().entries().end() && tokens->second.count != size_t(vocabulary))
      fail("the model has {} tokens but {} embeddings; convert or download it again", tokens->second.count, vocabulary);
  }

  [[nodiscard]] const Matrix& embedding() const { return own_embedding.rows > 0 ? own_embedding : output.matrix; }

  // Every matrix that a step multiplies by, in the order of use.
  template <class Self>
  static auto matrices_of(Self& self) {
    std::vector<decltype(&self.output.matrix)> all;
    for (auto& layer : self.layers)
      for (auto* linear :
           {&layer.query, &layer.key, &layer.value, &layer.attention_out, &layer.gate, &layer.up, &layer.down})
        all.push_back(&linear->matrix);
    all.push_back(&self.output.matrix);
    return all;
  }
  [[nodiscard]] std::vector<Matrix*> matrices() { return matrices_of(*this); }
  [[nodiscard]] std::vector<const Matrix*> matrices() const { return matrices_of(*this); }
};

inline size_t row_bytes(const Matrix& matrix) { return type_info(matrix.type).bytes(matrix.columns); }
inline size_t file_bytes(const Matrix& matrix) { return row_bytes(matrix) * matrix.rows; }
inline int strips_of(const Matrix& matrix, const KernelTable& kernels) {
  return (matrix.rows + kernels.strip_rows - 1) / kernels.strip_rows;
}

}  // namespace ix
