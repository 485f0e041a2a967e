// Where an encoder's patches lie in their crop, and how it is told: by learned embeddings, or by RoPE in two
// dimensions.
#pragma once

#include <cmath>
#include <vector>

#include "runtime/vision/encoder_config.h"
#include "runtime/vision/encoder_tensors.h"

namespace ix {

struct Patch {
  int column = 0, row = 0;
};

// Adds a patch's learned embedding.
class LearnedPositions {
 public:
  LearnedPositions(const EncoderConfig& config, const StoredMatrix& table)
      : kind_(config.kind.positions), table_(table), side_(static_cast<int>(std::lround(std::sqrt(table.rows)))) {}

  // Calls add(row, weight) for each row of the table that has a part in it. `grid` counts the crop's patches.
  template <class Add>
  void for_each_term(Patch patch, ImageSize grid, const Add& add) const {
    if (kind_ == PositionEmbedding::None) return;
    if (kind_ == PositionEmbedding::PerAxis) {
      add(patch.column, 1.0f);
      add(table_.rows / 2 + patch.row, 1.0f);
      return;
    }
    for_each_tap(patch.row, grid.height, [&](int row, double vertical) {
      for_each_tap(patch.column, grid.width, [&](int column, double horizontal) {
        add(row * side_ + column, static_cast<float>(vertical * horizontal));
      });
    });
  }

 private:
  // Linear interpolation along one axis, from the table's side to `size`. Antialiasing widens the triangle.
  template <class Visit>
  void for_each_tap(int index, int size, const Visit& visit) const {
    const bool aligns_corners = kind_ == PositionEmbedding::GridAlignedCorners;
    const double scale = double(side_) / size;
    const double center =
        aligns_corners ? double(index) * (side_ - 1) / std::max(1, size - 1) : (index + 0.5) * scale - 0.5;
    const double radius = aligns_corners ? 1 : std::max(1.0, scale);
    const auto weight = [&](int tap) { return std::max(0.0, 1 - std::abs(tap - center) / radius); };
    const int first = std::max(0, static_cast<int>(center - radius));
    const int last = std::min(side_ - 1, static_cast<int>(center + radius));
    double total = 0;
    for (int tap = first; tap <= last; ++tap) total += weight(tap);
    for (int tap = first; tap <= last; ++tap)
      if (weight(tap) > 0) visit(tap, weight(tap) / total);
  }

  PositionEmbedding kind_;
  StoredMatrix table_;
  int side_;
};

// Two dimensions of a head that rotate together.
struct RotaryPair {
  int first, second;
  bool follows_row;  // else the patch's column
  float frequency;

  [[nodiscard]] float angle(Patch patch) const { return float(follows_row ? patch.row : patch.column) * frequency; }
};

inline std::vector<RotaryPair> rotary_pairs(const EncoderConfig& config) {
  const Rope2d rope = config.kind.rope;
  const int half = rope == Rope2d::None ? 0 : config.head_dim / 2, quarter = half / 2;
  std::vector<RotaryPair> pairs;
  for (int pair = 0; pair < half; ++pair) {
    const int axis = pair / quarter, step = pair % quarter;
    const double exponent = (step + (rope == Rope2d::Staggered ? axis / 2.0 : 0)) / quarter;
    const auto frequency = static_cast<float>(std::pow(config.kind.rope_base, -exponent));
    if (rope == Rope2d::HalfPerAxis) {
      pairs.push_back({axis * half + step, axis * half + quarter + step, axis == 1, frequency});
    } else if (config.rope_pairs == RopePairs::Adjacent) {
      pairs.push_back({2 * pair, 2 * pair + 1, axis == 0, frequency});
    } else {
      pairs.push_back({pair, half + pair, axis == 0, frequency});
    }
  }
  return pairs;
}

}  // namespace ix
