// The images of a request, in any dialect. Only data in the request itself is taken: nothing is fetched or opened.
#pragma once

#include <charconv>
#include <span>
#include <string>
#include <vector>

#include "runtime/image/data_url.h"
#include "runtime/session/fields.h"
#include "runtime/session/task.h"

namespace ix {

// A tiny file may stand for a thousand tokens, so the body's size alone would not bound the work.
inline constexpr size_t kMaxRequestImages = 1024;

// `earlier` counts the request's images so far.
inline void check_image_count(size_t earlier) {
  if (earlier >= kMaxRequestImages) fail("the request has more than {} images; send fewer", kMaxRequestImages);
}

// `data` is a data URL or bare Base64.
inline SharedImage read_image_data(const Field& data) try {
  return image_from_data(data.text(), data.path());
} catch (const Error& error) {
  throw RequestError(error.what(), data.path());
}

// The member of a content part that holds its image. After OpenAI's and Anthropic's come those of MCP and LangChain.
inline Field image_data_of(const Field& part) {
  Field holder = part["image_url"] | part["source"] | part["image"] | part;
  if (!holder.is_object()) return holder;
  const Field data = holder["url"] | holder["data"] | holder["base64"];
  if (!data && holder["file_id"])
    holder["file_id"].refuse("names a stored file, and nothing is stored here; send the image itself, in Base64");
  if (!data) part.refuse("holds no image; send it as a data URL in image_url, or in Base64 in source.data");
  return data;
}

// As in Ollama, image N of a request goes where its message says [img-N], or else at the next [img], or else before
// the text. `marks` are those of one message's images, of which the first has the number `first`.
inline std::string with_ollama_images(std::string_view text, std::vector<std::string> marks, size_t first) {
  constexpr std::string_view kAny = "[img]", kNumbered = "[img-";
  std::string placed;
  size_t next = 0;
  for (size_t at = text.find("[img"); at != std::string_view::npos; at = text.find("[img")) {
    placed += text.substr(0, at);
    text.remove_prefix(at);
    size_t index = marks.size();
    size_t tag_size = kAny.size();
    if (text.starts_with(kAny)) {
      while (next < marks.size() && marks[next].empty()) ++next;
      index = next;
    } else if (text.starts_with(kNumbered)) {
      size_t number = 0;
      const auto [end, error] = std::from_chars(text.data() + kNumbered.size(), text.data() + text.size(), number);
      tag_size = end - text.data() + 1;
      if (error == std::errc() && text.substr(tag_size - 1).starts_with(']') && number >= first) index = number - first;
    }
    const bool is_tag = index < marks.size() && !marks[index].empty();
    placed += is_tag ? std::exchange(marks[index], {}) : "[";
    text.remove_prefix(is_tag ? tag_size : 1);
  }
  return fmt::format("{}{}{}", fmt::join(marks, ""), placed, text);
}

// A list of data URLs or of bare Base64, beside a raw prompt.
inline std::vector<SharedImage> read_image_list(const Field& list, const Task& task) {
  std::vector<SharedImage> images;
  list.each([&](const Field& data) {
    check_image_count(task.images.size() + images.size());
    images.push_back(read_image_data(data));
  });
  return images;
}

}  // namespace ix
