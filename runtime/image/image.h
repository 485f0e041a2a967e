// A picture's pixels, and how to resize them.
#pragma once

#include <cstdint>
#include <vector>

namespace ix {

struct ImageSize {
  int width = 0, height = 0;

  [[nodiscard]] int64_t area() const { return int64_t{width} * height; }
  bool operator==(const ImageSize&) const = default;
};

struct Image {
  ImageSize size;
  std::vector<uint8_t> rgb;  // [row][column][red, green, blue]
};

// The numbers are Pillow's, which preprocessor_config.json has as `resample`.
enum class Filter { Lanczos = 1, Bilinear = 2, Bicubic = 3 };

// Antialiased, and equal to torchvision's resize of 8-bit pixels, which Transformers' image processors call.
Image resize(const Image& image, ImageSize size, Filter filter);

}  // namespace ix
