// The saliency of a projection's inputs: the norms of their columns of weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/dequantize.h"
#include "runtime/model/linear.h"

namespace ix {

// The matrices lie in the file, and count equally whatever the size of their weights. At most `max_rows` of each are
// read, evenly spaced.
inline std::vector<float> column_saliency(const std::vector<const Linear*>& matrices, int max_rows) {
  const size_t columns = matrices[0]->matrix.columns;
  std::vector<float> row(columns), saliency(columns);
  for (const Linear* linear : matrices) {
    const Matrix& matrix = linear->matrix;
    std::vector<float> squares(columns);
    for (int r = 0; r < matrix.rows; r += ceil_div(matrix.rows, std::min(matrix.rows, max_rows))) {
      dequantize(matrix.type, matrix.data + r * row_bytes(matrix), row.data(), columns);
      for (size_t i = 0; i < columns; ++i) squares[i] += row[i] * row[i];
    }
    const float mean = std::accumulate(squares.begin(), squares.end(), 1e-30f) / float(columns);
    for (size_t i = 0; i < columns; ++i) saliency[i] += squares[i] / mean;
  }
  for (float& value : saliency) value = std::sqrt(value);
  return saliency;
}

}  // namespace ix
