// A mark is the text that stands for an image in a message, and then in a rendered prompt. It is plain ASCII, so that
// it passes through any template, and has a part that each process draws anew, so that no user's text holds one.
#pragma once

#include <fmt/format.h>

#include <charconv>
#include <random>
#include <string>
#include <string_view>

namespace ix {

inline const std::string& image_mark_start() {
  static const std::string start = [] {
    std::random_device random;
    return fmt::format("(image-{:08x}{:08x}{:08x}-", random(), random(), random());
  }();
  return start;
}

// `index` is the image's among those of its task.
inline std::string image_mark(size_t index) { return fmt::format("{}{})", image_mark_start(), index); }

inline bool has_image_mark(std::string_view text) { return text.find(image_mark_start()) != std::string_view::npos; }

inline bool ends_with_image_mark(std::string_view text) {
  if (!text.ends_with(')')) return false;
  text.remove_suffix(1);
  return text.substr(0, text.find_last_not_of("0123456789") + 1).ends_with(image_mark_start());
}

// Calls on_text(piece) and on_image(index) for the parts of a text, in order. No piece is empty.
template <class OnText, class OnImage>
void split_at_image_marks(std::string_view text, const OnText& on_text, const OnImage& on_image) {
  const std::string& start = image_mark_start();
  for (size_t at = text.find(start); at != std::string_view::npos; at = text.find(start)) {
    if (at > 0) on_text(text.substr(0, at));
    size_t index = 0;
    const char* digits_end = std::from_chars(text.data() + at + start.size(), text.data() + text.size(), index).ptr;
    on_image(index);
    text.remove_prefix(std::min<size_t>(digits_end - text.data() + 1, text.size()));
  }
  if (!text.empty()) on_text(text);
}

}  // namespace ix
