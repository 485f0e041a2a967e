// Shows Markdown while it is being written, by drawing again what later text changes. The screen ends up the same
// however the text is cut into pieces.
#pragma once

#include "runtime/cli/terminal/markdown.h"
#include "runtime/platform/os.h"

namespace ix {

class MarkdownStream {
 public:
  explicit MarkdownStream(os::TerminalSize size) : size_(size) {}

  // These return what to write to the terminal, whose cursor was at the start of a row at first.
  std::string add(std::string_view text) {
    std::string output;
    for (const char byte : text) {
      if (starts_section(byte)) {
        const bool is_blank = without_trailing_blanks(section_).empty();
        output += finish() + (is_blank ? "" : "\n");
      }
      section_ += byte;
    }
    MarkdownLines layout = layout_of(section_);
    keep_within_reach(layout.lines);
    return output + draw(std::move(layout.lines));
  }

  std::string finish() {
    std::string output = draw(layout_of(section_).lines);
    if (!std::exchange(is_below_, true)) output += "\n";
    section_.clear();
    shown_.clear();
    settled_ = 0;
    return output;
  }

 private:
  // Terminals disagree on the width of some emoji. With this margin, such a line still takes one row.
  static constexpr int kMargin = 2;

  [[nodiscard]] MarkdownLines layout_of(std::string_view text) const {
    return MarkdownLayout::of(with_long_dashes(text), size_.columns - kMargin);
  }

  // Before version 0.5, md4c wants three dashes under each column of a table.
  static std::string with_long_dashes(std::string_view text) {
    const size_t start = text.find('\n') + 1;
    const std::string_view rule = text.substr(start, text.find('\n', start) - start);
    const bool is_rule = rule.starts_with('|') && rule.find_first_not_of("|-: ") == std::string_view::npos;
    if (!text.starts_with('|') || start == 0 || !is_rule) return std::string(text);
    return fmt::format("{}{}{}", text.substr(0, start), replaced(rule, "-", "---"), text.substr(start + rule.size()));
  }

  // Each section is laid out by itself, so a token costs as much as its section is long, and not the answer. One starts
  // at the margin after a blank line, or with a table, which md4c would take for more of the paragraph above it.
  [[nodiscard]] bool starts_section(char next) const {
    if (!section_.ends_with('\n') || kBlanks.find(next) != std::string_view::npos) return false;
    const std::string_view before = std::string_view(section_).substr(0, section_.size() - 1);
    const std::string_view line = before.substr(before.rfind('\n') + 1);
    const bool starts_table = next == '|' && line.find('|') == std::string_view::npos;
    return (without_trailing_blanks(line).empty() || starts_table) && !layout_of(section_ + "x\n").ends_in_code;
  }

  // The cursor cannot go back to rows that have scrolled away. So of the lines that may still change, as those of a
  // table do, only a screenful is shown for now.
  void keep_within_reach(std::vector<StyledText>& lines) {
    if (first_within_reach(lines) <= settled_) return;
    const size_t whole_lines = section_.rfind('\n') + 1;
    settled_ = std::max(settled_, layout_of(std::string_view(section_).substr(0, whole_lines)).settled);
    const size_t first = first_within_reach(lines);
    if (first > settled_) lines.erase(lines.begin() + ptrdiff_t(settled_), lines.begin() + ptrdiff_t(first));
  }

  [[nodiscard]] size_t first_within_reach(const std::vector<StyledText>& lines) const {
    int rows = 0;
    for (size_t i = lines.size(); i-- > 0;) {
      rows += rows_of(lines[i], size_.columns);
      if (rows >= size_.rows) return i + 1;
    }
    return 0;
  }

  std::string draw(std::vector<StyledText> lines) {
    size_t same = std::ranges::mismatch(lines, shown_).in1 - lines.begin();
    std::string output;
    if (!is_below_ && same + 1 == shown_.size() && same < lines.size() && continues(lines[same], shown_[same])) {
      output = with_escapes(std::span(lines[same]).subspan(shown_[same].size()));
      ++same;
    } else if (same < shown_.size()) {
      int rows = is_below_ ? 1 : 0;
      for (const StyledText& line : std::span(shown_).subspan(same)) rows += rows_of(line, size_.columns);
      output = erasing(rows);
      is_below_ = true;
    }
    for (const StyledText& line : std::span(lines).subspan(same))
      output += (std::exchange(is_below_, false) ? "" : "\n") + with_escapes(line);
    shown_ = std::move(lines);
    return output;
  }

  // The first row goes by itself: some terminals take erasing from their top row for clearing the screen, and save a
  // copy.
  static std::string erasing(int rows) {
    const std::string up = rows > 2 ? fmt::format("\x1B[{}A", rows - 2) : "";
    return "\r" + (rows > 1 ? up + "\x1B[J\x1B[A" : "") + "\x1B[K";
  }

  static bool continues(const StyledText& line, const StyledText& start) {
    return std::ranges::mismatch(line, start).in2 == start.end();
  }

  os::TerminalSize size_;
  std::string section_;
  std::vector<StyledText> shown_;  // of the section
  size_t settled_ = 0;
  bool is_below_ = true;  // the cursor is at the start of the row below those lines, and not at their end
};

}  // namespace ix
