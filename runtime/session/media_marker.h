// llama.cpp's media marker, with which a client or a user says where a raw prompt's images go.
#pragma once

#include <span>
#include <string>

#include "runtime/session/task.h"

namespace ix {

inline constexpr std::string_view kMediaMarker = "<__media__>";

// Adds the images to the task, and puts their marks in place of the markers. Without markers, they come first.
inline std::string with_image_marks(std::string_view text, std::span<const SharedImage> images, Task& task) {
  const auto refuse = [&] {
    fail("the prompt needs one {} for each image, which is {} in all; add or remove some", kMediaMarker, images.size());
  };
  const bool has_markers = text.find(kMediaMarker) != std::string_view::npos;
  std::string marked;
  for (const SharedImage& image : images) {
    if (has_markers) {
      const size_t at = text.find(kMediaMarker);
      if (at == std::string_view::npos) refuse();
      marked += text.substr(0, at);
      text.remove_prefix(at + kMediaMarker.size());
    }
    marked += task.add_image(image);
  }
  if (text.find(kMediaMarker) != std::string_view::npos) refuse();
  return marked.append(text);
}

// A rendered prompt as clients see it, since a mark must stay unknown to them.
inline std::string with_media_markers(std::string_view marked) {
  std::string text;
  split_at_image_marks(
      marked, [&](std::string_view piece) { text += piece; }, [&](size_t /*index*/) { text += kMediaMarker; });
  return text;
}

}  // namespace ix
