// A matrix's cliff score: the ratio of its two largest singular values. Calibration stores it only as a diagnostic.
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

inline void axpy(std::span<const float> in, float weight, std::span<float> out) {
#pragma omp simd
  for (size_t i = 0; i < in.size(); ++i) out[i] += weight * in[i];
}

// The eigenvalue of a positive semidefinite tridiagonal matrix that has `rank` larger ones, by Sturm bisection: the
// negative pivots count the eigenvalues below a shift, and the trace bounds them all.
inline double eigenvalue(std::span<const double> diagonal, std::span<const double> off_diagonal, size_t rank) {
  double low = 0, high = 0;
  for (const double value : diagonal) high += value;
  for (int halving = 0; halving < 60; ++halving) {
    const double shift = (low + high) / 2;
    double pivot = 1;
    size_t below = 0;
    for (size_t i = 0; i < diagonal.size(); ++i) {
      pivot = diagonal[i] - shift - (i > 0 ? off_diagonal[i - 1] * off_diagonal[i - 1] / pivot : 0);
      below += pivot < 0 ? 1 : 0;
    }
    if (diagonal.size() - below > rank) {
      low = shift;
    } else {
      high = shift;
    }
  }
  return low;
}

}  // namespace cliff

// Runs the Lanczos iteration on AᵀA, whose eigenvalues are the squared singular values. The result is at most 1000.
inline float cliff_score(std::span<const float> matrix, size_t columns) {
  using namespace cliff;
  constexpr size_t kSteps = 20;
  std::vector<std::vector<float>> basis;
  std::vector<double> diagonal, off_diagonal;
  std::vector<float> next(columns);
  // The start vector is pseudo-random, from Knuth's multiplicative hash, and centred on zero.
  for (size_t i = 0; i < columns; ++i) next[i] = float(uint32_t(i * i + i + 1) * 2654435761u >> 16) - 32767.5f;
  while (basis.size() < std::min(kSteps, columns)) {
    const float norm = std::sqrt(dot(next, next));
    if (!basis.empty() && !(norm > 1e-6 * diagonal[0])) break;
    if (!basis.empty()) off_diagonal.push_back(norm);
    axpy(next, 1 / norm, basis.emplace_back(columns));
    std::ranges::fill(next, 0);
    for (size_t at = 0; at < matrix.size(); at += columns)
      axpy(matrix.subspan(at, columns), dot(matrix.subspan(at, columns), basis.back()), next);
    diagonal.push_back(dot(next, basis.back()));
    // In floats, one pass of Gram-Schmidt does not keep the basis orthogonal.
    for (int pass = 0; pass < 2; ++pass)
      for (const std::vector<float>& earlier : basis) axpy(earlier, -dot(next, earlier), next);
  }
  const double first = eigenvalue(diagonal, off_diagonal, 0);
  const double second = eigenvalue(diagonal, off_diagonal, 1);
  return first > 0 ? float(std::sqrt(first / std::max(second, first * 1e-6))) : 1;
}

}  // namespace ix
