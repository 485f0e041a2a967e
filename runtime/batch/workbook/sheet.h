// One sheet of a workbook as the records that its CSV would have. Each also keeps its cells' own values.
#pragma once

#include <fmt/ranges.h>

#include "core/digest.h"
#include "runtime/batch/header.h"
#include "runtime/batch/workbook/workbook.h"

namespace ix {

class Sheet {
 public:
  // `choice` is a name, or a number from 1. Without it, only one sheet may have anything in it.
  Sheet(const std::string& path, const std::optional<std::string>& choice) : workbook_(path) {
    part_ = choice ? part_named(*choice) : only_filled_part();
    Digest digest;
    size_t width = 0;
    rewind();
    while (const std::optional<Record> record = next()) {
      width = std::max(width, record->cells.size());
      digest.add(json_text(Json{record->line, record->values}));
    }
    width_ = width;
    hash_ = digest.finish();
  }

  [[nodiscard]] const std::string& hash() const { return hash_; }

  void rewind() {
    rows_.emplace(workbook_.zip, part_, "row");
    line_ = 0;
  }

  // Skips empty rows, and pads the others to the widest.
  std::optional<Record> next() {
    while (const std::optional<XmlElement> row = rows_.value().next()) {
      line_ = whole_number_in((*row)["r"]).value_or(line_ + 1);
      if (Record record = record_of(*row); record.filled_cells() > 0) return record;
    }
    return std::nullopt;
  }

  std::vector<Header> possible_headers() {
    std::vector<Header> headers;
    rewind();
    while (headers.size() <= kMaxTitleLines) {
      std::optional<Record> record = next();
      if (!record) break;
      headers.push_back({std::move(*record), ','});
    }
    return headers;
  }

 private:
  struct Cell {
    std::string text;
    Json value;
    bool is_uncomputed = false;
  };

  [[noreturn]] void ask_for_sheet(const std::string& why) const {
    std::vector<std::string> names;
    names.reserve(workbook_.sheets.size());
    for (const Workbook::SheetEntry& sheet : workbook_.sheets) names.push_back(sheet.name);
    fail<UsageError>("{} {}; give --sheet with one of '{}'", workbook_.zip.path(), why, fmt::join(names, "', '"));
  }

  [[nodiscard]] std::string part_named(const std::string& choice) const {
    for (const Workbook::SheetEntry& sheet : workbook_.sheets)
      if (sheet.name == choice) return sheet.part;
    for (const Workbook::SheetEntry& sheet : workbook_.sheets)
      if (column_key(sheet.name) == column_key(choice)) return sheet.part;
    const uint32_t number = whole_number_in(choice).value_or(0);
    if (number < 1 || number > workbook_.sheets.size()) ask_for_sheet(fmt::format("has no sheet '{}'", choice));
    return workbook_.sheets[number - 1].part;
  }

  std::string only_filled_part() {
    std::string filled;
    for (const Workbook::SheetEntry& sheet : workbook_.sheets) {
      if (sheet.is_hidden) continue;
      part_ = sheet.part;
      rewind();
      if (!next()) continue;
      if (!filled.empty()) ask_for_sheet("has several sheets");
      filled = sheet.part;
    }
    if (filled.empty()) fail("{} has no rows; check the path", workbook_.zip.path());
    return filled;
  }

  // Of a reference such as AB12, counted from 1. It stops growing once it is past the limit.
  static size_t column_number(std::string_view reference) {
    size_t number = 0;
    for (const char letter : reference)
      if (letter >= 'A' && letter <= 'Z' && number <= kMaxColumns) number = number * 26 + (letter - 'A' + 1);
    return number;
  }

  [[nodiscard]] Record record_of(const XmlElement& row) const {
    Record record{.line = line_, .cells = std::vector<std::string>(width_), .values = Json::array()};
    size_t number = 0;
    size_t bytes = 0;
    for (const XmlElement& element : row.children) {
      if (element.name != "c") continue;
      const size_t named = column_number(element["r"]);
      number = named > 0 ? named : number + 1;
      Cell cell = cell_of(element);
      bytes += cell.text.size();
      if (bytes > kMaxRowBytes)
        fail("row {} of {} has more than {} MiB; shorten or remove it", line_, workbook_.zip.path(),
             kMaxRowBytes >> 20);
      // As in a CSV file, line breaks are \n and blanks around a cell do not count.
      std::string text = trimmed(replaced(cell.text, "\r\n", "\n"), " \t");
      if (text.empty()) continue;
      if (number > kMaxColumns) fail("{} has over {} columns; remove some", workbook_.zip.path(), kMaxColumns);
      record.cells.resize(std::max(record.cells.size(), number));
      record.cells[number - 1] = std::move(text);
      record.values[number - 1] = std::move(cell.value);
      if (cell.is_uncomputed) record.uncomputed.push_back(number - 1);
    }
    return record;
  }

  static Cell text_cell(const std::string& text) { return {text, text}; }

  [[nodiscard]] Cell cell_of(const XmlElement& cell) const {
    const std::string type = cell["t"];
    const XmlElement* stored = cell.child("v");
    const std::string value = stored != nullptr ? stored->text : "";
    if (const XmlElement* string = cell.child("is")) return text_cell(rich_text(*string));
    // Libraries write a formula with no value, or with 0. One that gives an empty text has the type "str".
    const bool lacks_value = value.empty() ? type != "str" : value == "0" && workbook_.wants_computing;
    if (const XmlElement* formula = cell.child("f"); formula != nullptr && lacks_value)
      return {"=" + formula->text, "=" + formula->text, true};
    if (value.empty()) return {};
    if (type == "s") return text_cell(workbook_.shared_string(value));
    if (type == "b") return {value == "0" ? "FALSE" : "TRUE", value != "0"};
    if (type == "d") {
      const std::string to_the_second = value.substr(0, value.find_first_of(".Z"));
      return text_cell(replaced(replaced(to_the_second, "T00:00:00", ""), "T", " "));
    }
    if (!type.empty() && type != "n") return text_cell(without_escapes(value));  // a formula's text, or an error
    return number_cell(value, workbook_.format_of(cell["s"]));
  }

  [[nodiscard]] Cell number_cell(const std::string& digits, const NumberFormat& format) const {
    constexpr int kDaysFrom1900To1904 = 1462;
    const Json parsed = Json::parse(digits, nullptr, false);
    if (!parsed.is_number()) return text_cell(digits);
    const double number =
        parsed.get<double>() + (workbook_.counts_from_1904 && format.has_date() ? kDaysFrom1900To1904 : 0);
    const Json kept_format = format.code.empty() ? Json(format.id) : Json(format.code);
    return {format.text_of(number), {{"number", number}, {"format", kept_format}}};
  }

  Workbook workbook_;
  std::string part_, hash_;
  std::optional<XmlReader> rows_;
  size_t width_ = 0;
  uint32_t line_ = 0;
};

}  // namespace ix
