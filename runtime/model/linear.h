// A weight matrix with its bias and scale, or a stack of them: one for each expert or head.
#pragma once

#include <optional>
#include <vector>

#include "core/kernel_table.h"

namespace ix {

inline size_t row_bytes(const Matrix& matrix) { return type_info(matrix.type).bytes(matrix.columns); }
inline size_t file_bytes(const Matrix& matrix) { return row_bytes(matrix) * matrix.rows; }
inline double multiply_adds(const Matrix& matrix) { return double(matrix.rows) * matrix.columns; }
inline int strips_of(const Matrix& matrix, const KernelTable& kernels) {
  return (matrix.rows + kernels.strip_rows - 1) / kernels.strip_rows;
}

struct Linear {
  struct Member {
    Matrix matrix;
    const float* bias = nullptr;
    float scale = 1;
  };

  // How it is held. A masked FFN picks rows of up, and columns of down.
  enum class Layout { Panels, Rows, Neurons };

  Matrix matrix;  // the first
  int count = 0;  // 0: the model has no such weights
  size_t stride = 0;
  std::vector<float> bias = {};    // [member][row], or empty
  std::vector<float> scales = {};  // one for each member
  // The rows are the columns of this type of matrix in the file, and only loading makes them.
  std::optional<TensorType> transposed_from = {};
  Layout layout = Layout::Panels;

  [[nodiscard]] bool can_stay_in_file() const {
    return !transposed_from && layout == Layout::Panels && matrix.picks == nullptr;
  }

  // Of one member, once it is loaded.
  [[nodiscard]] size_t held_bytes(const KernelTable& kernels) const {
    if (layout == Layout::Rows) return (file_bytes(matrix) + 63) / 64 * 64;
    return layout == Layout::Neurons ? kernels.neuron_bytes(matrix) : kernels.packed_bytes(matrix);
  }

  [[nodiscard]] Member operator[](int index) const {
    Member member{matrix, bias.empty() ? nullptr : &bias[size_t(index) * matrix.rows], scales[index]};
    member.matrix.data += index * stride;
    return member;
  }

  [[nodiscard]] size_t bytes(const KernelTable& kernels) const {
    return (count - 1) * stride + (matrix.packed ? held_bytes(kernels) : file_bytes(matrix));
  }

  // The same rows of each member.
  [[nodiscard]] Linear part(int first, int rows) const {
    Linear part{
        {matrix.type, rows, matrix.columns, matrix.data + first * row_bytes(matrix)}, count, stride, {}, scales};
    for (size_t at = first; at < bias.size(); at += matrix.rows)
      part.bias.insert(part.bias.end(), &bias[at], &bias[at] + rows);
    return part;
  }

  // They ascend, and must outlive the loading.
  void keep_rows(const std::vector<int>& rows) {
    if (std::ssize(rows) == matrix.rows) return;
    for (size_t i = 0; !bias.empty() && i < rows.size(); ++i) bias[i] = bias[rows[i]];
    matrix.rows = static_cast<int>(rows.size()), matrix.picks = rows.data();
  }

  void scale_by(float factor) {
    for (std::vector<float>* values : {&bias, &scales})
      for (float& value : *values) value *= factor;
  }
};

}  // namespace ix
