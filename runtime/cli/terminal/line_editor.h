// Reads a chat's messages: with editing and history on a terminal, else line by line.
#pragma once

#include <algorithm>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/cli/terminal/screen.h"
#include "runtime/platform/line_input.h"
#include "runtime/platform/signals.h"

namespace ix {

class LineEditor {
 public:
  LineEditor() {
    os::make_input_blocking();
    std::FILE* display = is_terminal(stdout) ? stdout : stderr;
    if (input_is_terminal() && is_terminal(display))
      editor_ = LineInput::open(display, [this](const std::string& text) { return shown_for_paste(text); });
  }
  LineEditor(const LineEditor&) = delete;

  // Nothing at the end of the input. A line that ends in a backslash goes on in the next.
  std::optional<std::string> read_message() {
    using enum EditedLine::Ending;
    std::string message;
    for (;;) {
      const EditedLine line = editor_ ? editor_->edit(message.empty() ? "> " : ". ") : read_plain_line();
      if (line.ending == Abandoned) {
        message.clear();
      } else if (line.text.ends_with('\\')) {
        message += line.text.substr(0, line.text.size() - 1) + "\n";
      } else if (line.ending == EndOfInput && message.empty()) {
        return std::nullopt;
      } else {
        message += line.text;
        if (editor_ && !message.empty()) editor_->remember(message);
        return with_pastes(std::move(message));
      }
    }
  }

 private:
  struct Paste {
    std::string label, text;
  };

  static EditedLine read_plain_line() {
    std::string line;
    int byte = std::getchar();
    for (; byte != EOF && byte != '\n'; byte = std::getchar()) line += static_cast<char>(byte);
    InterruptScope::throw_if_interrupted();
    if (byte == EOF && line.empty()) return {EditedLine::Ending::EndOfInput, ""};
    line = std::string(without_byte_order_mark(line));
    if (line.ends_with('\r')) line.pop_back();
    return {EditedLine::Ending::Entered, line};
  }

  // A long paste shows as a label.
  std::string shown_for_paste(const std::string& pasted) {
    constexpr size_t kMaxLines = 8, kMaxBytes = 600;
    std::string text = replace_invalid_bytes(pasted);
    const size_t lines = 1 + std::ranges::count(without_trailing_blanks(text), '\n');
    if (lines <= kMaxLines && text.size() <= kMaxBytes) return text;
    const std::string size = lines > 1 ? fmt::format("{} lines", lines) : fmt::format("{} bytes", text.size());
    pastes_.push_back({fmt::format("[paste {}: {}]", pastes_.size() + 1, size), std::move(text)});
    return pastes_.back().label;
  }

  // Replaces the labels of long pastes by their texts.
  [[nodiscard]] std::string with_pastes(std::string message) const {
    constexpr std::string_view kLabelStart = "[paste ";
    for (size_t at = message.find(kLabelStart); at != std::string::npos; at = message.find(kLabelStart, at)) {
      const auto found = std::ranges::find_if(
          pastes_, [&](const Paste& paste) { return std::string_view(message).substr(at).starts_with(paste.label); });
      if (found != pastes_.end()) message.replace(at, found->label.size(), found->text);
      at += found != pastes_.end() ? found->text.size() : 1;
    }
    return message;
  }

  std::vector<Paste> pastes_;          // kept, since history recalls their labels
  std::unique_ptr<LineInput> editor_;  // null without a terminal
};

}  // namespace ix
