// The records of a CSV or TSV file, through libcsv. A stray quote spoils no other row.
#pragma once

#include <csv.h>

#include <algorithm>
#include <vector>

#include "runtime/batch/lines.h"
#include "runtime/text/json.h"

namespace ix {

inline constexpr char kNoCharacter = '\0';  // no line holds one

struct Record {
  int64_t line = 0;
  std::vector<std::string> cells;
  std::string text = {};                // as it was written; empty if that was not proper CSV
  Json values = {};                     // of a workbook: the cells as WorkbookWriter takes them
  std::vector<size_t> uncomputed = {};  // the columns whose formulas have no value

  [[nodiscard]] ptrdiff_t filled_cells() const { return std::ssize(cells) - std::ranges::count(cells, ""); }
};

class CellParser {
 public:
  CellParser(char delimiter, char quote, bool strict) {
    csv_init(&parser_, strict ? CSV_STRICT : 0);
    csv_set_delim(&parser_, delimiter);
    csv_set_quote(&parser_, quote);
    csv_set_blk_size(&parser_, 1 << 16);
  }
  CellParser(const CellParser&) = delete;
  ~CellParser() { csv_free(&parser_); }

  std::vector<std::string> cells;
  bool has_ended = false;

  // False at a misplaced quote.
  bool feed(std::string_view text) {
    return csv_parse(&parser_, text.data(), text.size(), add_cell, end_record, this) == text.size();
  }

  std::vector<std::string> cells_of_line(std::string_view text) {
    feed(text);
    csv_fini(&parser_, add_cell, end_record, this);
    return std::move(cells);
  }

 private:
  static void add_cell(void* text, size_t size, void* self) {
    static_cast<CellParser*>(self)->cells.emplace_back(size > 0 ? static_cast<const char*>(text) : "", size);
  }
  static void end_record(int /*terminator*/, void* self) { static_cast<CellParser*>(self)->has_ended = true; }

  csv_parser parser_ = {};
};

// A line with a stray quote is a record by itself. Its quotes are text if that gives it the header's `width`.
inline Record read_record(const Line& first, Lines& lines, char delimiter, size_t width) {
  CellParser parser(delimiter, '"', true);
  std::string text = first.text;
  std::vector<Line> more;
  for (bool proper = parser.feed(text + "\n"); proper && text.size() <= kMaxRowBytes;) {
    if (parser.has_ended) return {first.number, std::move(parser.cells), std::move(text)};
    std::optional<Line> line = lines.next();
    if (!line) break;
    text += "\n" + line->text;
    proper = parser.feed(line->text + "\n");
    more.push_back(std::move(*line));
  }
  for (; !more.empty(); more.pop_back()) lines.put_back(std::move(more.back()));
  std::vector<std::string> unquoted = CellParser(delimiter, kNoCharacter, false).cells_of_line(first.text);
  if (unquoted.size() == width) return {first.number, std::move(unquoted)};
  return {first.number, CellParser(delimiter, '"', false).cells_of_line(first.text)};
}

// Skips empty rows.
inline std::optional<Record> next_record(Lines& lines, char delimiter, size_t width) {
  while (std::optional<Line> line = lines.next_with_text())
    if (Record record = read_record(*line, lines, delimiter, width); record.filled_cells() > 0) return record;
  return std::nullopt;
}

inline std::string quoted_cell(const std::string& cell) {
  const bool is_padded = cell.starts_with(' ') || cell.ends_with(' ');
  if (cell.find_first_of("\",;\t|\r\n") == std::string::npos && !is_padded) return cell;
  std::string quoted(2 * cell.size() + 2, '\0');
  quoted.resize(csv_write(quoted.data(), quoted.size(), cell.data(), cell.size()));
  return quoted;
}

}  // namespace ix
