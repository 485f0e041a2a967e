// Lays out a table in a terminal's width.
#pragma once

#include <numeric>

#include "runtime/cli/terminal/styled_text.h"

namespace ix {

struct MarkdownTable {
  enum class Alignment : uint8_t { Left, Centre, Right };

  std::vector<Alignment> alignments;
  std::vector<std::vector<StyledText>> rows;  // the first is the header

  [[nodiscard]] std::vector<StyledText> lines(int width) const {
    const std::vector<int> widths = column_widths(width);
    std::vector<StyledText> all;
    for (const std::vector<StyledText>& row : rows) {
      add_row(row, widths, all);
      if (&row != rows.data()) continue;
      StyledText& rule = all.emplace_back();
      for (const int columns : widths) {
        if (!rule.empty()) append(rule, "─┼─", kFaint);
        rule.insert(rule.end(), columns, {U'─', kFaint});
      }
    }
    return all;
  }

 private:
  static constexpr int kGap = 3, kNarrowest = 4;

  // The widest columns give way first.
  [[nodiscard]] std::vector<int> column_widths(int width) const {
    std::vector<int> widths(alignments.size(), 1);
    for (const std::vector<StyledText>& row : rows)
      for (size_t i = 0; i < std::min(row.size(), widths.size()); ++i)
        for (const StyledText& line : wrapped(row[i], width, true)) widths[i] = std::max(widths[i], columns_of(line));
    const int room = width - kGap * (int(widths.size()) - 1);
    for (int limit = width; limit >= kNarrowest && std::accumulate(widths.begin(), widths.end(), 0) > room; --limit)
      for (int& columns : widths) columns = std::min(columns, limit);
    return widths;
  }

  void add_row(const std::vector<StyledText>& row, const std::vector<int>& widths, std::vector<StyledText>& all) const {
    std::vector<std::vector<StyledText>> cells(widths.size());
    size_t height = 1;
    for (size_t i = 0; i < std::min(row.size(), widths.size()); ++i) {
      cells[i] = wrapped(row[i], widths[i], true);
      height = std::max(height, cells[i].size());
    }
    for (size_t depth = 0; depth < height; ++depth) {
      StyledText& line = all.emplace_back();
      for (size_t i = 0; i < widths.size(); ++i) {
        cells[i].resize(height);
        const int slack = std::max(0, widths[i] - columns_of(cells[i][depth]));
        const int before = slack * static_cast<int>(alignments[i]) / 2;
        if (i > 0) append(line, " │ ", kFaint);
        line.insert(line.end(), before, {});
        append(line, cells[i][depth]);
        if (i + 1 < widths.size()) line.insert(line.end(), slack - before, {});
      }
    }
  }
};

}  // namespace ix
