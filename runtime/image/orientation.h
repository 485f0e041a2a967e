// How a camera was held, from a picture's EXIF data.
#pragma once

#include <string_view>

#include "runtime/image/image.h"

namespace ix {

// What makes the stored pixels upright, in this order.
struct Orientation {
  bool reverses_rows = false, reverses_columns = false, transposes = false;

  [[nodiscard]] ImageSize upright(ImageSize stored) const {
    return transposes ? ImageSize{stored.height, stored.width} : stored;
  }
};

// JPEG has this before its EXIF data, and some writers copy it into other formats.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// Data that is empty or damaged changes nothing.
Orientation orientation_in(std::string_view exif);

}  // namespace ix
