// Helpers for chat messages, which are JSON in the format of OpenAI's chat completions.
#pragma once

#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/tools/definitions.h"

namespace ix {

inline bool has_role(const Json& message, const char* role) { return json_member(message, "role") == role; }

inline bool is_null_or_empty(const Json& text) {
  return text.is_null() || (text.is_string() && text.get_ref<const std::string&>().empty());
}

// Content is a string, or an array of parts. The separator goes only between two strings.
inline void append_content(Json& content, Json more, std::string_view separator) {
  if (is_null_or_empty(content)) {
    content = std::move(more);
  } else if (is_null_or_empty(more)) {
    return;
  } else if (content.is_string() && more.is_string()) {
    content.get_ref<std::string&>().append(separator).append(more.get_ref<const std::string&>());
  } else {
    for (Json* each : {&content, &more})
      if (!each->is_array()) *each = Json::array({{{"type", "text"}, {"text", *each}}});
    content.insert(content.end(), more.begin(), more.end());
  }
}

}  // namespace ix
