// A matrix's cliff score: its first singular value over its second.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

namespace ix {
namespace cliff {

inline float dot(std::span<const float> a, std::span<const float> b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

inline void add(std::span<const float> in, float weight, std::span<float> out) {
#pragma omp simd
  for (size_t i = 0; i < in.size(); ++i) out[i] += weight * in[i];
}

// Of a symmetric tridiagonal matrix, by bisection: the negative pivots count the eigenvalues below a shift.
inline double eigenvalue(std::span<const double> diagonal, std::span<const double> beside, size_t from_the_top) {
  double low = 0, high = 0;
  for (const double value : diagonal) high += value;
  for (int halving = 0; halving < 60; ++halving) {
    const double shift = (low + high) / 2;
    double pivot = 1;
    size_t below = 0;
    for (size_t i = 0; i < diagonal.size(); ++i) {
      pivot = diagonal[i] - shift - (i > 0 ? beside[i - 1] * beside[i - 1] / pivot : 0);
      below += pivot < 0 ? 1 : 0;
    }
    (diagonal.size() - below > from_the_top ? low : high) = shift;
  }
  return low;
}

}  // namespace cliff

// By Lanczos's method on the matrix's transpose times itself. At most 1000.
inline float cliff_score(std::span<const float> matrix, size_t columns) {
  using namespace cliff;
  constexpr size_t kSteps = 20;
  std::vector<std::vector<float>> basis;
  std::vector<double> diagonal, beside;
  std::vector<float> next(columns);
  for (size_t i = 0; i < columns; ++i) next[i] = float(uint32_t(i * i + i + 1) * 2654435761u >> 16) - 32767.5f;
  while (basis.size() < std::min(kSteps, columns)) {
    const float norm = std::sqrt(dot(next, next));
    if (!basis.empty() && !(norm > 1e-6 * diagonal[0])) break;
    if (!basis.empty()) beside.push_back(norm);
    add(next, 1 / norm, basis.emplace_back(columns));
    std::ranges::fill(next, 0);
    for (size_t at = 0; at < matrix.size(); at += columns)
      add(matrix.subspan(at, columns), dot(matrix.subspan(at, columns), basis.back()), next);
    diagonal.push_back(dot(next, basis.back()));
    for (int pass = 0; pass < 2; ++pass)
      for (const std::vector<float>& earlier : basis) add(earlier, -dot(next, earlier), next);
  }
  const double first = eigenvalue(diagonal, beside, 0), second = eigenvalue(diagonal, beside, 1);
  return first > 0 ? float(std::sqrt(first / std::max(second, first * 1e-6))) : 1;
}

}  // namespace ix
