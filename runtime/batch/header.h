// Finds a table's header, and with it the delimiter, by the columns that the prompt names.
#pragma once

#include <fmt/ranges.h>

#include "runtime/batch/prompt_template.h"
#include "runtime/batch/table.h"

namespace ix {

struct Header {
  Record record;
  char delimiter = kNoCharacter;  // a single column has none: its commas are text

  // Where each name is; nothing if one is not there. Of two that differ in case alone, the exact one counts.
  [[nodiscard]] std::vector<size_t> places_of(std::span<const std::string> names) const {
    std::vector<size_t> places;
    for (const std::string& name : names) {
      auto found = std::ranges::find(record.cells, name);
      if (found == record.cells.end()) found = std::ranges::find(record.cells, column_key(name), column_key);
      if (found == record.cells.end()) return {};
      places.push_back(found - record.cells.begin());
    }
    return places;
  }
};

[[noreturn]] inline void refuse_columns(const std::string& path, std::span<const std::string> wanted,
                                        std::vector<std::string> present) {
  const Header header{{0, present}};
  const auto missing =
      std::ranges::find_if(wanted, [&](const auto& name) { return header.places_of({&name, 1}).empty(); });
  present.resize(std::min<size_t>(present.size(), 40));
  fail<UsageError>("{} has no column '{}'; name some of its own in --prompt-template: {{{:.40}}}", path,
                   missing == wanted.end() ? wanted[0] : *missing, fmt::join(present, "}, {"));
}

// The first records as each delimiter reads them.
inline std::vector<std::vector<Header>> possible_headers(Lines& lines) {
  constexpr size_t kMostTitles = 20;
  std::vector<std::vector<Header>> readings;
  for (const char delimiter : {',', ';', '\t', '|'}) {
    lines.rewind();
    std::vector<Header>& reading = readings.emplace_back();
    for (std::optional<Record> record; reading.size() <= kMostTitles && (record = next_record(lines, delimiter, 0));)
      reading.push_back({*record, record->cells.size() > 1 ? delimiter : kNoCharacter});
  }
  return readings;
}

// For a message: the record that most of the others are as wide as.
inline std::vector<std::string> likeliest_columns(const std::vector<std::vector<Header>>& readings) {
  std::vector<std::string> columns;
  ptrdiff_t most = -1;
  for (const std::vector<Header>& reading : readings)
    for (const auto& [record, delimiter] : reading) {
      const auto width_of = [](const Header& other) { return other.record.cells.size(); };
      const ptrdiff_t alike =
          record.filled_cells() > 1 ? std::ranges::count(reading, record.cells.size(), width_of) : 0;
      if (alike > most) most = alike, columns = record.cells;
    }
  return columns;
}

inline Header find_header(Lines& lines, std::span<const std::string> names) {
  constexpr size_t kMostColumns = 4096;
  const auto fits = [&](const Header& header) { return !header.places_of(names).empty(); };
  const std::vector<std::vector<Header>> readings = possible_headers(lines);
  Header best;
  std::pair<int64_t, ptrdiff_t> best_rank = {INT64_MAX, 0};  // the first line that fits, and then the widest reading
  for (const std::vector<Header>& reading : readings) {
    auto found = std::ranges::find_if(reading, fits);
    if (found == reading.end()) continue;
    const int64_t line = found->record.line;
    // A title may be just the column's name.
    const auto next = found + 1;
    if (found->record.filled_cells() == 1 && next != reading.end() && next->record.filled_cells() > 1 && fits(*next))
      ++found;
    if (const std::pair rank{line, -found->record.filled_cells()}; rank < best_rank) best_rank = rank, best = *found;
  }
  if (readings[0].empty()) fail("{} has no rows; check the path", lines.path());
  if (best.record.cells.empty()) refuse_columns(lines.path(), names, likeliest_columns(readings));
  if (best.record.cells.size() > kMostColumns) fail("{} has over {} columns; remove some", lines.path(), kMostColumns);
  for (const size_t place : best.places_of(names))
    if (const std::string& name = best.record.cells[place]; std::ranges::count(best.record.cells, name) > 1)
      fail("{} has two columns named '{}'; rename one", lines.path(), name);
  return best;
}

}  // namespace ix
