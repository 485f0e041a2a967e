// Takes an image encoder's tensors out of its file by name, checks their shapes, and notices those that nothing takes.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/dequantize.h"
#include "core/kernel_table.h"
#include "runtime/model/gguf/model_header.h"
#include "runtime/model/linear.h"

namespace ix {

// Rows of floats that stay in the mapped file, in any type, until they are read.
struct StoredMatrix {
  const Tensor* tensor = nullptr;
  int rows = 0, columns = 0;

  void read_row(size_t row, float* out) const {
    dequantize(tensor->type, &tensor->data[type_info(tensor->type).bytes(row * columns)], out, columns);
  }
};

struct EncoderLinear {
  int rows = 0, columns = 0;  // no rows: the encoder has no such layer
  const EncoderArithmetic* arithmetic = nullptr;
  std::function<void(int row, float* out)> read_row = nullptr;
  std::vector<float> bias = {};  // padded to whole groups
  std::optional<Clamp> input_clamp = {}, output_clamp = {};
  std::span<const uint8_t> stored = {};  // the weights in the mapped file
  uint8_t* packed = nullptr;             // once it is loaded

  [[nodiscard]] bool exists() const { return rows > 0; }
  [[nodiscard]] int groups() const { return ceil_div(rows, kGroupSize); }
  [[nodiscard]] size_t group_bytes() const { return arithmetic->weight_bytes(columns); }
};

struct EncoderNorm {
  int size = 0;  // 0: the encoder has no such norm
  bool centers = false;
  float epsilon = 0;
  std::vector<float> weights = {}, biases = {};  // either may be empty

  [[nodiscard]] bool exists() const { return size > 0; }
};

class EncoderTensors {
 public:
  EncoderTensors(const ModelHeader& header, const KernelTable& kernels, const EncoderArithmetic& arithmetic)
      : header_(header), kernels_(kernels), arithmetic_(arithmetic) {}

  [[nodiscard]] bool has(const std::string& name) const { return header_.tensor(name) != nullptr; }

  [[nodiscard]] int64_t values_of(const std::string& name) { return take(name).values(); }

  // The tensor as rows of `columns` values, whatever its dimensions. It must have `rows` of them, unless that is 0.
  StoredMatrix matrix(const std::string& name, int columns, int rows = 0) {
    constexpr int64_t kMaxRows = 1 << 20;
    const Tensor& tensor = take(name);
    int64_t leading = 1;
    for (size_t i = 0; i < tensor.shape.size() && leading < columns; ++i) leading *= tensor.shape[i];
    const int64_t found = tensor.values() / columns;
    if (leading != columns || found < 1 || found > kMaxRows || (rows > 0 && found != rows) ||
        columns % type_info(tensor.type).block_values != 0)
      refuse_shape(name);
    return {&tensor, static_cast<int>(found), columns};
  }

  // Empty if there is no such tensor.
  std::vector<float> optional_floats(const std::string& name, int size) {
    std::vector<float> values(has(name) ? size : 0);
    if (has(name)) matrix(name, size, 1).read_row(0, values.data());
    return values;
  }

  EncoderNorm norm(const std::string& name, int size, bool centers, float epsilon) {
    take(name + ".weight");
    return optional_norm(name, size, centers, epsilon);
  }

  EncoderNorm optional_norm(const std::string& name, int size, bool centers, float epsilon) {
    if (!has(name + ".weight")) return {};
    return {size, centers, epsilon, optional_floats(name + ".weight", size), optional_floats(name + ".bias", size)};
  }

  // It has the file's number of rows, if `rows` is 0.
  EncoderLinear linear(const std::string& name, int columns, int rows = 0) {
    const StoredMatrix stored = matrix(name + ".weight", columns, rows);
    return linear(name, columns, stored.rows, [stored](int row, float* out) { stored.read_row(row, out); });
  }

  // For weights that the file has in another form.
  EncoderLinear linear(const std::string& name, int columns, int rows, std::function<void(int, float*)> read_row) {
    EncoderLinear made{rows, columns, &arithmetic_, std::move(read_row), optional_floats(name + ".bias", rows)};
    made.bias.resize(round_up(rows, kGroupSize));
    made.stored = take(name + ".weight").data;
    made.input_clamp = clamp(name + ".input");
    made.output_clamp = clamp(name + ".output");
    return made;
  }

  // One of the `parts` equal ranges of rows of a fused layer.
  static EncoderLinear part_of(const EncoderLinear& fused, int part, int parts) {
    EncoderLinear linear = fused;
    linear.rows = fused.rows / parts;
    const int first = part * linear.rows;
    linear.read_row = [whole = fused.read_row, first](int row, float* out) { whole(first + row, out); };
    linear.bias.assign(&fused.bias[first], &fused.bias[first] + linear.rows);
    linear.bias.resize(round_up(linear.rows, kGroupSize));
    return linear;
  }

  EncoderLinear transposed_linear(const std::string& name, int columns, int rows) {
    const StoredMatrix stored = matrix(name + ".weight", rows, columns);
    const TypeInfo& type = type_info(stored.tensor->type);
    return linear(name, columns, rows, [stored, &type](int row, float* out) {
      std::vector<float> block(type.block_values);
      for (int column = 0; column < stored.rows; ++column) {
        const size_t at = size_t(column) * stored.columns + row;
        dequantize(type.type, &stored.tensor->data[type.bytes(at)], block.data(), block.size());
        out[column] = block[at % block.size()];
      }
    });
  }

  // Forgets the tensors whose names start like this.
  void ignore(const std::string& start) {
    for (const auto& [name, tensor] : header_.tensors)
      if (name.starts_with(start)) used_.insert(name);
  }

  // A tensor that nothing uses means that we would compute something other than the model.
  void check_all_used() const {
    for (const auto& [name, tensor] : header_.tensors)
      if (!used_.contains(name))
        fail("the image encoder has a tensor {} that its kind does not use here; use another mmproj file",
             tensor->name);
  }

  [[noreturn]] void refuse_shape(const std::string& name) const {
    const Tensor& tensor = *header_.tensor(name);
    fail("tensor {} of the image encoder has the shape [{}], which does not fit; use this model's own mmproj file",
         tensor.name, fmt::join(tensor.shape, ", "));
  }

 private:
  const Tensor& take(const std::string& name) {
    const Tensor* tensor = header_.tensor(name);
    if (tensor == nullptr) fail("the image encoder has no tensor {}; convert or download it again", name);
    if (!kernels_.supports(tensor->type))
      fail("tensor {} has the type {}, which is not supported; use an F16 mmproj file", tensor->name,
           type_info(tensor->type).name);
    used_.insert(name);
    return *tensor;
  }

  std::optional<Clamp> clamp(const std::string& side) {
    const std::vector<float> low = optional_floats(side + "_min", 1), high = optional_floats(side + "_max", 1);
    if (low.empty() && high.empty()) return std::nullopt;
    return Clamp{low.empty() ? Clamp().low : low[0], high.empty() ? Clamp().high : high[0]};
  }

  const ModelHeader& header_;
  const KernelTable& kernels_;
  const EncoderArithmetic& arithmetic_;
  std::set<std::string> used_;
};

}  // namespace ix
