// Takes a decoder's rows as the file has them, and stores them upright and on white, so that there is no second copy.
#pragma once

#include <cstddef>
#include <cstring>
#include <utility>

#include "runtime/image/image.h"
#include "runtime/image/orientation.h"

namespace ix {

class Canvas {
 public:
  // `stored` is the size in the file.
  Canvas(ImageSize stored, Orientation orientation)
      : image_{orientation.upright(stored), std::vector<uint8_t>(3 * stored.area(), 255)} {
    const ptrdiff_t row_bytes = 3 * image_.size.width;
    right_ = orientation.transposes ? row_bytes : 3;
    down_ = orientation.transposes ? 3 : row_bytes;
    if (orientation.reverses_rows) {
      origin_ += (stored.width - 1) * right_;
      right_ = -right_;
    }
    if (orientation.reverses_columns) {
      origin_ += (stored.height - 1) * down_;
      down_ = -down_;
    }
  }

  // Some of a row's pixels: `count` of them, from `x` on, `step` apart.
  struct Run {
    int y, count, x = 0, step = 1;
  };

  void put_rgb(Run run, const uint8_t* rgb) {
    if (run.step * right_ == 3) {
      std::memcpy(start_of(run), rgb, 3 * run.count);
    } else {
      put(run, [rgb](int i, int channel) { return rgb[3 * i + channel]; });
    }
  }

  void put_rgba(Run run, const uint8_t* rgba) {
    put(run, [rgba](int i, int channel) { return 255 - product(255 - rgba[4 * i + channel], rgba[4 * i + 3]); });
  }

  // As Adobe stores it: 255 is no ink.
  void put_inverted_cmyk(Run run, const uint8_t* cmyk) {
    put(run, [cmyk](int i, int channel) { return product(cmyk[4 * i + channel], cmyk[4 * i + 3]); });
  }

  [[nodiscard]] Image finish() && { return std::move(image_); }

 private:
  static unsigned product(unsigned a, unsigned b) { return (a * b + 127) / 255; }

  uint8_t* start_of(Run run) { return &image_.rgb[origin_ + run.y * down_ + run.x * right_]; }

  template <class Sample>
  void put(Run run, Sample sample) {
    uint8_t* start = start_of(run);
    const ptrdiff_t step = run.step * right_;
    for (int i = 0; i < run.count; ++i) {
      start[i * step] = sample(i, 0);
      start[i * step + 1] = sample(i, 1);
      start[i * step + 2] = sample(i, 2);
    }
  }

  Image image_;
  ptrdiff_t origin_ = 0, right_, down_;  // in bytes: the file's first pixel, and the steps to its neighbours
};

}  // namespace ix
