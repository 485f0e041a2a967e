// The readers of JPEG, PNG and WebP, and the resizing of what they give.
#pragma once

#include "runtime/image/image_file.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

inline void images(const std::string& input) {
  const ImageFile file(input, "input");
  require(file.size().width > 0 && file.size().height > 0);
  if (file.size().area() > 1 << 18) return;  // larger ones are only slower
  const Image image = file.decode();
  require(image.size == file.size() && std::ssize(image.rgb) == 3 * image.size.area());
  const ImageSize size{1 + static_cast<int>(input.size() % 151), 1 + static_cast<int>(input.size() % 37)};
  require(std::ssize(resize(image, size, static_cast<Filter>(1 + input.size() % 3)).rgb) == 3 * size.area());
}

}  // namespace ix::fuzz
