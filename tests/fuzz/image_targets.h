// The readers of JPEG, PNG and WebP, the resizing of what they give, and how requests hold them.
#pragma once

#include "runtime/protocol/image_input.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

// Each image is placed once, whatever the tags say.
inline void image_in_request(const std::string& input) {
  const std::string placed = with_ollama_images(input, {image_mark(0), image_mark(1)}, 1);
  size_t marks = 0;
  split_at_image_marks(placed, [](std::string_view /*text*/) {}, [&](size_t /*index*/) { ++marks; });
  require(marks == 2);
  const SharedImage image = image_from_data(input, "input");
  require(image_from_data(data_url_of(*image), "input")->bytes() == image->bytes());
}

inline void images(const std::string& input) {
  if (input.starts_with("data:") || input.starts_with('[')) return image_in_request(input);
  const ImageFile file(input, "input");
  require(file.size().width > 0 && file.size().height > 0);
  if (file.size().area() > 1 << 18) return;  // larger ones are only slower
  const Image image = file.decode();
  require(image.size == file.size() && std::ssize(image.rgb) == 3 * image.size.area());
  const ImageSize size{1 + static_cast<int>(input.size() % 151), 1 + static_cast<int>(input.size() % 37)};
  require(std::ssize(resize(image, size, static_cast<Filter>(1 + input.size() % 3)).rgb) == 3 * size.area());
}

}  // namespace ix::fuzz
