// Where a code completion ends before the model does: llama-server's n_indent and t_max_predict_ms.
#pragma once

#include <string_view>

namespace ix {

struct LineLimits {
  int min_indent = 0;        // a later line that is indented by fewer characters ends the answer
  int max_milliseconds = 0;  // from the first token. After that, the answer ends with its line; 0: no limit
};

// Follows one answer's text.
class LineWatcher {
 public:
  explicit LineWatcher(LineLimits limits) : limits_(limits) {}

  [[nodiscard]] bool has_ended() const { return has_ended_; }

  // The start of `text` that still belongs to the answer.
  std::string_view take(std::string_view text, double milliseconds) {
    const bool is_late = limits_.max_milliseconds > 0 && milliseconds > limits_.max_milliseconds;
    size_t kept = 0;
    for (; kept < text.size() && !has_ended_; ++kept) {
      const char byte = text[kept];
      const bool is_blank = byte == ' ' || byte == '\t';
      if (indent_ >= 0 && !is_blank && indent_ < limits_.min_indent) {
        has_ended_ = true;
        break;
      }
      indent_ = indent_ >= 0 && is_blank ? indent_ + 1 : -1;
      if (byte != '\n') continue;
      indent_ = 0;
      has_ended_ = is_late;
    }
    return text.substr(0, kept);
  }

 private:
  LineLimits limits_;
  int indent_ = -1;  // of the current line so far; -1 once that has text, and in the first line
  bool has_ended_ = false;
};

}  // namespace ix
