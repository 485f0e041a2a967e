// Resampling in fixed point, with PyTorch's rounding: across and then down, with 8-bit pixels between the two passes.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "runtime/image/image.h"

namespace ix {
namespace {

constexpr int kTilePixels = 16;  // filtered at once: whole vectors, and few enough for the sums to stay in registers
constexpr int kTileBytes = 3 * kTilePixels;
// Both passes finish this many columns before the next, which bounds the memory between them for any shape.
constexpr int kBandPixels = 8 * kTilePixels;
constexpr int kBandBytes = 3 * kBandPixels;
constexpr int kMaxFractionBits = 22;  // leaves a 32-bit sum 8 for the pixel, and 2 for the sign and overshoot

double radius_of(Filter filter) {
  if (filter == Filter::Lanczos) return 3;
  return filter == Filter::Bicubic ? 2 : 1;
}

int nearest(double x) { return static_cast<int>(std::floor(x + 0.5)); }

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::Bilinear) return 1 - x;
  if (filter == Filter::Lanczos) return sinc(x) * sinc(x / 3);
  // Keys' cubic with a = -0.5
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

// The filter along one axis.
class Taps {
 public:
  Taps(int inputs, int outputs, Filter filter) {
    const double scale = static_cast<double>(inputs) / outputs;
    const double stretch = std::max(scale, 1.0);  // antialiasing widens the filter to an output pixel
    const double radius = radius_of(filter) * stretch;
    std::vector<double> exact;
    for (int output = 0; output < outputs; ++output) {
      const double center = scale * (output + 0.5);
      const Window window{std::max(nearest(center - radius), 0), std::min(nearest(center + radius), inputs),
                          exact.size()};
      double total = 0;
      for (int input = window.begin; input < window.end; ++input) {
        exact.push_back(weight_at(filter, (input - center + 0.5) * (1 / stretch)));
        total += exact.back();
      }
      for (size_t i = window.weights; i < exact.size(); ++i) exact[i] /= total;
      windows_.push_back(window);
    }
    const double largest = *std::max_element(exact.begin(), exact.end());
    while (fraction_bits_ < kMaxFractionBits && std::lround(largest * (2 << fraction_bits_)) <= INT16_MAX) {
      ++fraction_bits_;
    }
    weights_.reserve(exact.size());
    for (const double weight : exact) weights_.push_back(std::lround(weight * (1 << fraction_bits_)));
  }

  // The inputs that an output reads.
  [[nodiscard]] int begin(int output) const { return windows_[output].begin; }
  [[nodiscard]] int end(int output) const { return windows_[output].end; }

  // `tiles` has a tile for each of those inputs, `stride` bytes apart.
  [[nodiscard]] std::array<uint8_t, kTileBytes> apply(int output, const uint8_t* tiles, size_t stride) const {
    const Window& window = windows_[output];
    const int bits = fraction_bits_;
    std::array<int32_t, kTileBytes> sums;
    sums.fill(1 << (bits - 1));
    for (int tap = 0; tap < window.end - window.begin; ++tap, tiles += stride) {
      const int16_t weight = weights_[window.weights + tap];
#pragma omp simd
      for (int i = 0; i < kTileBytes; ++i) sums[i] += static_cast<int16_t>(tiles[i]) * weight;
    }
    std::array<uint8_t, kTileBytes> tile;
#pragma omp simd
    for (int i = 0; i < kTileBytes; ++i) {
      const auto value = static_cast<int16_t>(sums[i] >> bits);  // SSE2 has no minimum of 32-bit numbers
      const int16_t positive = value < 0 ? int16_t{0} : value;
      tile[i] = positive > 255 ? int16_t{255} : positive;
    }
    return tile;
  }

 private:
  struct Window {
    int begin, end;
    size_t weights;  // where its own start
  };

  std::vector<Window> windows_;
  std::vector<int16_t> weights_;
  int fraction_bits_ = 0;
};

// Fills `band` with the output's columns from `left` to `right`, at the input's height. A tile is a piece of a column
// here, so that its pixels share their weights.
void resize_across(const Image& image, const Taps& taps, int left, int right, uint8_t* band) {
  const int first = taps.begin(left);
  const size_t columns = taps.end(right - 1) - first;
  std::vector<uint8_t> tiles(columns * kTileBytes);
  for (int top = 0; top < image.size.height; top += kTilePixels) {
    const int rows = std::min(kTilePixels, image.size.height - top);
    for (int row = 0; row < rows; ++row) {
      const uint8_t* from = &image.rgb[3 * (static_cast<size_t>(top + row) * image.size.width + first)];
      uint8_t* to = &tiles[3 * row];
      for (size_t column = 0; column < columns; ++column) std::memcpy(to + column * kTileBytes, from + 3 * column, 3);
    }
    for (int x = left; x < right; ++x) {
      const auto tile = taps.apply(x, &tiles[(taps.begin(x) - first) * kTileBytes], kTileBytes);
      uint8_t* to = band + static_cast<size_t>(top) * kBandBytes + 3 * (x - left);
      for (int row = 0; row < rows; ++row) std::memcpy(to + row * kBandBytes, &tile[3 * row], 3);
    }
  }
}

void resize_down(const uint8_t* band, const Taps& taps, int left, int right, Image& resized) {
  for (int y = 0; y < resized.size.height; ++y) {
    const uint8_t* from = band + static_cast<size_t>(taps.begin(y)) * kBandBytes;
    uint8_t* to = &resized.rgb[3 * static_cast<size_t>(y) * resized.size.width];
    for (int x = left; x < right; x += kTilePixels) {
      const auto tile = taps.apply(y, from + 3 * (x - left), kBandBytes);
      if (right - x >= kTilePixels) {
        std::memcpy(to + 3 * x, tile.data(), kTileBytes);  // of a constant size, so no call
      } else {
        std::memcpy(to + 3 * x, tile.data(), 3 * (right - x));
      }
    }
  }
}

}  // namespace

Image resize(const Image& image, ImageSize size, Filter filter) {
  if (size == image.size) return image;
  const Taps across(image.size.width, size.width, filter);
  const Taps down(image.size.height, size.height, filter);
  Image resized{size, std::vector<uint8_t>(3 * size.area())};
  std::vector<uint8_t> band(static_cast<size_t>(image.size.height) * kBandBytes);
  for (int left = 0; left < size.width; left += kBandPixels) {
    const int right = std::min(left + kBandPixels, size.width);
    resize_across(image, across, left, right, band.data());
    resize_down(band.data(), down, left, right, resized);
  }
  return resized;
}

}  // namespace ix
