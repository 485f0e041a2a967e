// Images in a chat template. Templates differ in where they put an image and in what they write around it, so a user's
// images reach the template as content parts, as in Transformers. What it writes for each then becomes its mark again.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/text/image_marks.h"
#include "runtime/text/template/message.h"
#include "runtime/text/text_run.h"

namespace ix {

// For templates that read only parts. Other messages are left as they are.
inline void wrap_texts_in_parts(Json& messages) {
  for (Json& message : messages)
    if (json_member(message, "content").is_string())
      message["content"] = Json::array({{{"type", "text"}, {"text", std::move(message["content"])}}});
}

// Splits the users' messages that have images into parts. Returns the images' indices, in order. Few templates take
// images from other roles, so there the marks stay in the text.
inline std::vector<size_t> split_into_image_parts(Json& messages) {
  std::vector<size_t> indices;
  for (Json& message : messages) {
    const Json& content = json_member(message, "content");
    if (!has_role(message, "user") || !content.is_string() || !has_image_mark(content.get_ref<const std::string&>()))
      continue;
    Json parts = Json::array();
    split_at_image_marks(
        content.get_ref<const std::string&>(),
        [&](std::string_view text) { parts.push_back({{"type", "text"}, {"text", text}}); },
        [&](size_t index) {
          parts.push_back({{"type", "image"}});
          indices.push_back(index);
        });
    message["content"] = std::move(parts);
  }
  return indices;
}

// Replaces each `placeholder` in the template's own text by the next image's mark. False unless their counts agree.
inline bool restore_image_marks(std::vector<TextRun>& runs, std::string_view placeholder,
                                const std::vector<size_t>& indices) {
  size_t restored = 0;
  for (auto& [text, trusted] : runs) {
    if (!trusted) continue;
    for (size_t at = text.find(placeholder); at != std::string::npos; at = text.find(placeholder, at)) {
      if (restored == indices.size()) return false;
      text.replace(at, placeholder.size(), image_mark(indices[restored++]));
    }
  }
  return restored == indices.size();
}

}  // namespace ix
