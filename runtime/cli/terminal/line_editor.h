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
  explicit LineEditor(LineInput::OnTab on_tab) {
    os::make_input_blocking();
    std::FILE* display = is_terminal(stdout) ? stdout : stderr;
    if (input_is_terminal() && is_terminal(display))
      editor_ = LineInput::open(
          display, [this](const std::string& text) { return shown_for_paste(text); }, std::move(on_tab));
  }
  LineEditor(const LineEditor&) = delete;

  // Nothing at the end of the input. A line that ends in a backslash goes on in the next, and so do those within """.
  std::optional<std::string> read_message() {
    using enum EditedLine::Ending;
    std::string message;
    for (;;) {
      const EditedLine line = editor_ ? editor_->edit(message.empty() ? "> " : ". ") : read_plain_line();
      if (line.ending == EndOfInput && message.empty()) return std::nullopt;
      message += line.text;
      if (line.ending == Abandoned) {
        message.clear();
      } else if (line.ending == Entered && is_within_quotes(message)) {
        message += "\n";
      } else if (line.text.ends_with('\\')) {
        message.back() = '\n';
      } else {
        if (editor_ && !message.empty()) editor_->remember(message);
        return with_pastes(without_quotes(std::move(message)));
      }
    }
  }

 private:
  struct Paste {
    std::string label, text;
  };

  static constexpr std::string_view kQuotes = R"(""")";

  // As in Ollama, they open a message or the text of a system message.
  static std::optional<size_t> opening_quotes(std::string_view message) {
    for (const std::string_view command : {"", "/system ", "/set system "})
      if (message.starts_with(command) && message.substr(command.size()).starts_with(kQuotes)) return command.size();
    return std::nullopt;
  }

  // Quotes that close in the middle of a line are the user's own, as around a docstring.
  static bool is_within_quotes(std::string_view message) {
    const std::optional<size_t> start = opening_quotes(message);
    if (!start) return false;
    const std::string_view text = without_trailing_blanks(message.substr(*start + kQuotes.size()));
    if (text.ends_with(kQuotes)) return false;
    return text.substr(0, text.find('\n')).find(kQuotes) == std::string_view::npos;
  }

  static std::string without_quotes(std::string message) {
    const std::optional<size_t> start = opening_quotes(message);
    if (!start) return message;
    std::string_view text = without_trailing_blanks(std::string_view(message).substr(*start + kQuotes.size()));
    if (!text.ends_with(kQuotes)) return message;
    text.remove_suffix(kQuotes.size());
    return message.substr(0, *start) + trimmed(std::string(text), "\n");
  }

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
