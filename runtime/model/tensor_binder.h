// Takes tensors out of a file by name, checks their shapes, and notices those that nothing takes.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <string>
#include <unordered_set>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf.h"
#include "runtime/model/linear.h"
#include "runtime/model/load_options.h"
#include "runtime/model/lora_adapter.h"

namespace ix {

// The names of matrices and norms are given without ".weight". A `count` above 1 means a stack of that many.
class TensorBinder {
 public:
  TensorBinder(std::map<std::string, const Tensor*> tensors, const KernelTable& kernels,
               std::span<const ScaledAdapter> adapters = {})
      : tensors_(std::move(tensors)), kernels_(kernels), adapters_(adapters) {}

  std::string prefix;  // of every name, such as "blk.3."

  [[nodiscard]] bool has(const std::string& name) const { return tensors_.contains(prefix + name); }
  [[nodiscard]] bool has_weights(const std::string& name) const {
    return has(name + ".weight") || fused_parts_.contains(prefix + name);
  }

  // Forgets the tensors whose names start like this.
  void ignore(const std::string& start) {
    const std::string whole_start = prefix + start;
    auto tensor = tensors_.lower_bound(whole_start);
    while (tensor != tensors_.end() && tensor->first.starts_with(whole_start)) tensor = tensors_.erase(tensor);
  }

  // If the file has the `fused` matrix, linear() finds these parts in it. Each is a name and a count of rows, in order.
  void allow_fused(const std::string& fused, std::initializer_list<std::pair<std::string, int>> parts) {
    if (!has(fused + ".weight")) return;
    int fused_rows = 0;
    for (const auto& [name, rows] : parts) fused_rows += rows;
    int first_row = 0;
    for (const auto& [name, rows] : parts) {
      fused_parts_[prefix + name] = {fused, first_row, fused_rows};
      first_row += rows;
    }
  }

  std::vector<float> floats(const std::string& name, int size, int count = 1) {
    const Tensor& tensor = take(name, {size, count});
    std::vector<float> values(size_t(size) * count);
    dequantize(tensor.type, tensor.data.data(), values.data(), values.size());
    return values;
  }

  std::vector<float> optional_floats(const std::string& name, int size, int count = 1) {
    return has(name) ? floats(name, size, count) : std::vector<float>();
  }

  // Whole numbers from 0 to limit - 1, which may be stored as integers or as floats.
  std::vector<int> indices(const std::string& name, int columns, int limit, int rows = 1) {
    const Tensor& tensor = take_of_any_type(name, {columns, rows});
    const size_t count = size_t(columns) * rows;
    const auto read = [&]<class Stored>(Stored value) {
      std::vector<int> numbers(count);
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&value, &tensor.data[i * sizeof value], sizeof value);
        if (!(value >= 0 && value < static_cast<Stored>(limit)))
          fail("tensor {} holds {}, which is out of range; convert or download the model again", tensor.name, value);
        numbers[i] = static_cast<int>(value);
      }
      return numbers;
    };
    if (tensor.type == TensorType::I32) return read(int32_t{});
    if (tensor.type == TensorType::I64) return read(int64_t{});
    if (tensor.type == TensorType::F32) return read(float{});
    fail("tensor {} has the type {}, which cannot hold indices; convert or download the model again", tensor.name,
         type_info(tensor.type).name);
  }

  // The weights, then any biases, as Model::normalize takes them.
  std::vector<float> norm(const std::string& name, int size, bool has_bias = false) {
    std::vector<float> values = floats(name + ".weight", size);
    if (has_bias) std::ranges::copy(floats(name + ".bias", size), std::back_inserter(values));
    return values;
  }

  Matrix matrix(const std::string& name, int columns, int rows, int count = 1) {
    const Tensor& tensor = take(name + ".weight", {columns, rows, count});
    return {tensor.type, rows, columns, tensor.data.data()};
  }

  Linear linear(const std::string& name, int columns, int rows, int count = 1) {
    const auto found = fused_parts_.find(prefix + name);
    if (found == fused_parts_.end()) return whole_linear(name, columns, rows, count);
    const FusedPart& part = found->second;
    Linear linear = whole_linear(part.fused, columns, part.fused_rows, count).slice(part.first_row, rows);
    // A converter may fuse the matrices and leave their biases apart.
    if (linear.bias.empty()) linear.bias = optional_floats(name + ".bias", rows, count);
    // Phi-3's files give the whole the name of a part, and then an adapter's factors are for the whole.
    if (const std::string own = prefix + name + ".weight"; own != require(part.fused + ".weight").name)
      adapt(linear, own);
    return linear;
  }

  // For a matrix whose number of rows no key gives.
  [[nodiscard]] int rows_of(const std::string& name) const {
    constexpr int kMaxRows = 1 << 24;
    return static_cast<int>(std::clamp<int64_t>(require(name).rows(), 1, kMaxRows));
  }

  // A tensor that nothing uses means that we would compute something other than the model.
  void check_all_used() const {
    for (const auto& [name, tensor] : tensors_)
      if (!used_.contains(tensor))
        fail(
            "the model has a tensor {} that its architecture does not use here; this variant is not supported, so use "
            "another model",
            tensor->name);
    if (!kHasAdapters) return;
    for (const ScaledAdapter& each : adapters_)
      for (const auto& [name, factors] : each.adapter->matrices)
        if (!adapted_.contains(name)) each.adapter->refuse_matrix(name);
  }

 private:
  struct FusedPart {
    std::string fused;
    int first_row = 0, fused_rows = 0;
  };

  Linear whole_linear(const std::string& name, int columns, int rows, int count) {
    optional_floats(name + ".input_scale", count);  // only for engines that round the activations to FP4 or FP8
    const Matrix first = matrix(name, columns, rows, count);
    Linear linear{first, count, file_bytes(first), optional_floats(name + ".bias", rows, count),
                  has(name + ".scale") ? floats(name + ".scale", count) : std::vector<float>(count, 1)};
    // An adapter names a matrix as the file that it was made for does.
    adapt(linear, prefix + name + ".weight");
    if (const std::string& stored = require(name + ".weight").name; stored != prefix + name + ".weight")
      adapt(linear, stored);
    return linear;
  }

  // The embedding is only looked up, so an adapter of it must not reach an LM head that is tied to it.
  void adapt(Linear& linear, const std::string& name) {
    if (!kHasAdapters || linear.count > 1 || name == "token_embd.weight") return;
    for (int index = 0; index < std::ssize(adapters_); ++index) {
      const LoraFactors* factors = adapters_[index].adapter->find(name, linear.matrix.columns, linear.matrix.rows);
      if (factors == nullptr) continue;
      adapted_.insert(name);
      // The kernel scales the sum, and a scale in the file is for the stored weights alone.
      linear.lora.emplace_back(factors->term(index)).scale /= linear.scales[0];
    }
  }

  [[nodiscard]] const Tensor& require(const std::string& name) const {
    if (tensors_.empty()) fail("the file holds no weights, only metadata; give a whole model");
    if (!has(name)) fail("the model has no tensor {}; convert or download it again", prefix + name);
    return *tensors_.at(prefix + name);
  }

  const Tensor& take_of_any_type(const std::string& name, std::vector<int64_t> shape) {
    const Tensor& tensor = require(name);
    std::vector<int64_t> found = tensor.shape;
    for (std::vector<int64_t>* sizes : {&found, &shape})
      while (sizes->size() > 1 && sizes->back() == 1) sizes->pop_back();
    if (found != shape)
      fail("tensor {} has the shape [{}] where the metadata implies [{}]; convert or download the model again",
           tensor.name, fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
    if (tensor.values() == 0) fail("tensor {} is empty; convert or download the model again", prefix + name);
    used_.insert(&tensor);
    return tensor;
  }

  const Tensor& take(const std::string& name, std::vector<int64_t> shape) {
    const Tensor& tensor = take_of_any_type(name, std::move(shape));
    if (!kernels_.supports(tensor.type))
      fail("tensor {} has the type {}, which is not supported; use a Q4_K_M, Q8_0 or F16 file of this model",
           prefix + name, type_info(tensor.type).name);
    return tensor;
  }

  std::map<std::string, const Tensor*> tensors_;
  std::map<std::string, FusedPart> fused_parts_;
  const KernelTable& kernels_;
  std::span<const ScaledAdapter> adapters_;
  std::unordered_set<const Tensor*> used_;
  std::unordered_set<std::string> adapted_;
};

}  // namespace ix
