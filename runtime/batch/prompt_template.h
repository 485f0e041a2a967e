// A prompt with {column} where a row's values go.
#pragma once

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/strings.h"
#include "runtime/text/utf8.h"

namespace ix {

// A column's name without the differences of case, Unicode form, padding, or underscores for spaces.
inline std::string column_key(std::string_view name) {
  const std::string valid = replace_invalid_bytes(name);
  const std::unique_ptr<uint8_t, decltype(&std::free)> folded(
      utf8proc_NFKC_Casefold(reinterpret_cast<const uint8_t*>(valid.c_str())), std::free);
  std::string key = trimmed(folded ? reinterpret_cast<const char*>(folded.get()) : "");
  for (char& letter : key)
    if (letter == '_' || letter == '\n') letter = ' ';
  return key;
}

class PromptTemplate {
 public:
  // Braces around a quote, a brace or a line break are text, so an example in JSON needs no escapes.
  explicit PromptTemplate(std::string_view text) {
    for (size_t at = 0; at < text.size(); ++at) {
      const size_t end = text[at] == '{' ? text.find_first_of("{}\"\n", at + 1) : std::string_view::npos;
      if (end == std::string_view::npos || text[end] != '}' ||
          trimmed(std::string(text.substr(at + 1, end - at - 1))).empty()) {
        texts_.back() += text[at];
      } else if (texts_.back().ends_with('{') && text.substr(end).starts_with("}}")) {
        texts_.back() += text.substr(at + 1, end - at);  // {{name}} is the text {name}
        at = end + 1;
      } else {
        names_.emplace_back(text.substr(at + 1, end - at - 1));
        texts_.emplace_back();
        at = end;
      }
    }
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

  // `values` has one for each of names().
  [[nodiscard]] std::string fill(std::span<const std::string> values) const {
    std::string prompt = texts_[0];
    for (size_t i = 0; i < names_.size(); ++i) prompt.append(values[i]).append(texts_[i + 1]);
    return prompt;
  }

 private:
  std::vector<std::string> texts_ = {""};  // before, between and after the names
  std::vector<std::string> names_;
};

}  // namespace ix
