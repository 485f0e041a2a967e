// Finds a table's header, and with it the delimiter, by the columns that the prompt names.
#pragma once

#include <fmt/ranges.h>

#include "runtime/batch/prompt_template.h"
#include "runtime/batch/table.h"

namespace ix {

inline constexpr size_t kMaxTitleLines = 20, kMaxColumns = 4096;

struct Header {
  Record record;
  char delimiter = kNoCharacter;  // a single column has none: its commas are text

  // The column of each name, or an empty list if any is missing. An exact match wins over one that ignores case.
  [[nodiscard]] std::vector<size_t> columns_of(std::span<const std::string> names) const {
    std::vector<size_t> columns;
    for (const std::string& name : names) {
      auto found = std::ranges::find(record.cells, name);
      if (found == record.cells.end()) found = std::ranges::find(record.cells, column_key(name), column_key);
      if (found == record.cells.end()) return {};
      columns.push_back(found - record.cells.begin());
    }
    return columns;
  }
};

[[noreturn]] inline void refuse_columns(const std::string& path, std::span<const std::string> wanted,
                                        std::vector<std::string> present) {
  const Header header{{0, present}};
  const auto missing =
      std::ranges::find_if(wanted, [&](const auto& name) { return header.columns_of({&name, 1}).empty(); });
  std::erase(present, "");
  present.resize(std::min<size_t>(present.size(), 40));
  fail<UsageError>("{} has no column '{}'; put some of its own in the braces: {{{:.40}}}", path,
                   missing == wanted.end() ? wanted[0] : *missing, fmt::join(present, "}, {"));
}

// The first records of the file, parsed once with each delimiter. Title lines may come before the header.
inline std::vector<std::vector<Header>> possible_headers(Lines& lines) {
  std::vector<std::vector<Header>> parses;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    lines.rewind();
    std::vector<Header>& parse = parses.emplace_back();
    while (parse.size() <= kMaxTitleLines) {
      const std::optional<Record> record = next_record(lines, delimiter, 0);
      if (!record) break;
      parse.push_back({*record, record->cells.size() > 1 ? delimiter : kNoCharacter});
    }
  }
  return parses;
}

// The columns to name in an error message: the first record of the most common width.
inline std::vector<std::string> likeliest_columns(const std::vector<std::vector<Header>>& parses) {
  std::vector<std::string> columns;
  ptrdiff_t best_count = -1;
  for (const std::vector<Header>& parse : parses)
    for (const auto& [record, delimiter] : parse) {
      const auto width_of = [](const Header& other) { return other.record.cells.size(); };
      const ptrdiff_t same_width =
          record.filled_cells() > 1 ? std::ranges::count(parse, record.cells.size(), width_of) : 0;
      if (same_width <= best_count) continue;
      best_count = same_width;
      columns = record.cells;
    }
  return columns;
}

inline Header find_header(const std::vector<std::vector<Header>>& parses, const std::string& path,
                          std::span<const std::string> names) {
  const auto fits = [&](const Header& header) { return !header.columns_of(names).empty(); };
  Header best;
  std::pair<int64_t, ptrdiff_t> best_rank = {INT64_MAX, 0};  // the first line that fits, and then the widest parse
  for (const std::vector<Header>& parse : parses) {
    auto found = std::ranges::find_if(parse, fits);
    if (found == parse.end()) continue;
    const int64_t line = found->record.line;
    // A title line may hold just the column's name, with the real header below it.
    const auto next = found + 1;
    if (found->record.filled_cells() == 1 && next != parse.end() && next->record.filled_cells() > 1 && fits(*next))
      ++found;
    const std::pair rank{line, -found->record.filled_cells()};
    if (rank >= best_rank) continue;
    best_rank = rank;
    best = *found;
  }
  if (parses[0].empty()) fail("{} has no rows; check the path", path);
  if (best.record.cells.empty()) refuse_columns(path, names, likeliest_columns(parses));
  if (best.record.cells.size() > kMaxColumns) fail("{} has over {} columns; remove some", path, kMaxColumns);
  for (const size_t column : best.columns_of(names))
    if (const std::string& name = best.record.cells[column]; std::ranges::count(best.record.cells, name) > 1)
      fail("{} has two columns named '{}'; rename one", path, name);
  return best;
}

}  // namespace ix
