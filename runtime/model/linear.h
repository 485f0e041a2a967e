// A linear layer: a weight matrix with its bias and scale. It can also be a stack of them, one for each expert or head.
#pragma once

#include <cassert>
#include <optional>
#include <vector>

#include "core/kernel_table.h"
#include "runtime/model/input_mask.h"

namespace ix {

constexpr int ceil_div(int size, int unit) { return (size + unit - 1) / unit; }
constexpr int round_up(int size, int unit) { return ceil_div(size, unit) * unit; }

inline size_t row_bytes(const Matrix& matrix) { return type_info(matrix.type).bytes(matrix.columns); }
inline size_t file_bytes(const Matrix& matrix) { return row_bytes(matrix) * matrix.rows; }
inline double multiply_adds(const Matrix& matrix) { return double(matrix.rows) * matrix.columns; }
inline int strips_of(const Matrix& matrix, const KernelTable& kernels) {
  return ceil_div(matrix.rows, kernels.strip_rows);
}

struct Linear {
  // One matrix of the stack.
  struct Member {
    Matrix matrix;
    const float* bias = nullptr;
    float scale = 1;
  };

  Matrix matrix;                   // the first member
  int count = 0;                   // of members; 0: the model has no such weights
  size_t stride = 0;               // bytes from one member to the next
  std::vector<float> bias = {};    // [member][row], or empty
  std::vector<float> scales = {};  // [member]
  // If set, the file has the transpose, in this type, and loading turns it around.
  std::optional<TensorType> transposed_from = {};
  // Activation sparsity. Of the matrices that read one input, the first one's mask counts.
  const InputMask* mask = nullptr;
  bool is_by_input = false;         // how it lies in memory once loaded; otherwise in panels
  std::vector<LoraTerm> lora = {};  // what adapters add to it; a stack has none

  [[nodiscard]] bool exists() const { return count > 0; }
  [[nodiscard]] bool can_stay_in_file() const {
    return !transposed_from && !is_by_input && matrix.row_indices == nullptr;
  }

  // Of one member, once it is loaded.
  [[nodiscard]] size_t loaded_bytes(const KernelTable& kernels) const {
    return is_by_input ? kernels.by_input_bytes(matrix) : kernels.packed_bytes(matrix);
  }

  // From the start of the first member to the end of the last, where they lie at present.
  [[nodiscard]] size_t bytes(const KernelTable& kernels) const {
    return (count - 1) * stride + (matrix.is_repacked ? loaded_bytes(kernels) : file_bytes(matrix));
  }

  [[nodiscard]] Member operator[](int index) const {
    Member member{matrix, bias.empty() ? nullptr : &bias[size_t(index) * matrix.rows], scales[index]};
    member.matrix.data += index * stride;
    return member;
  }

  // The same range of rows of each member.
  [[nodiscard]] Linear slice(int first, int rows) const {
    assert(!matrix.is_repacked && first + rows <= matrix.rows);
    Linear slice{
        {matrix.type, rows, matrix.columns, matrix.data + first * row_bytes(matrix)}, count, stride, {}, scales};
    for (size_t at = first; at < bias.size(); at += matrix.rows)
      slice.bias.insert(slice.bias.end(), &bias[at], &bias[at] + rows);
    slice.lora = lora;
    for (LoraTerm& term : slice.lora) term.b += first;
    return slice;
  }

  [[nodiscard]] int total_lora_rank() const {
    int total = 0;
    for (const LoraTerm& term : lora) total += term.rank;
    return total;
  }

  // Folds a constant factor of the output into the layer.
  void scale_by(float factor) {
    for (float& value : bias) value *= factor;
    for (float& value : scales) value *= factor;
  }
};

}  // namespace ix
