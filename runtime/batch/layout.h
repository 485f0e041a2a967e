// How a row and its outcome are written: as a line of JSON, or as the table's row with more cells.
#pragma once

#include "runtime/batch/input.h"
#include "runtime/batch/work.h"
#include "runtime/batch/workbook/writer.h"

namespace ix {

// Prevents CSV injection: a spreadsheet takes a cell that starts with one of these signs for a formula.
inline std::string escape_formula(const std::string& cell) {
  const std::string text = trimmed(cell);
  if (Json::parse(text, nullptr, false).is_number()) return cell;
  for (const std::string_view sign : {"=", "+", "-", "@", "＝", "＋", "－", "＠"})
    if (text.starts_with(sign)) return "'" + cell;
  return cell;
}

// For a workbook. A text becomes a number only if that shows as the same text, so 007 and long ids stay as they are.
inline Json typed_cell(const std::string& text) {
  const Json number =
      text.find_first_not_of("-.0123456789") == std::string::npos ? Json::parse(text, nullptr, false) : Json();
  if (!number.is_number()) return text;
  const size_t point = text.find('.');
  const bool is_padded = point != std::string::npos && text.ends_with('0');
  const std::string code = is_padded ? "0." + std::string(text.size() - point - 1, '0') : "";
  constexpr size_t kMaxGeneralWidth = 11;  // Excel rounds a longer number, or shows it with an exponent
  if (text.size() > kMaxGeneralWidth || NumberFormat(0, code).text_of(number) != text) return text;
  return {{"number", number}, {"format", is_padded ? Json(code) : Json(0)}};
}

class RowLayout {
 public:
  RowLayout(const BatchInput& input, const std::string& output, const Json& schema, bool has_labels,
            bool writes_byte_order_mark)
      : input_(input),
        has_schema_(!schema.is_null()),
        has_labels_(has_labels),
        writes_byte_order_mark_(writes_byte_order_mark),
        is_workbook_(names_a_workbook(output)) {
    refuse_other_formats(output);
    if (is_workbook_ && input.rows() >= WorkbookWriter::kMaxRows)
      fail<UsageError>("a workbook cannot hold {} rows; name the output with .csv", input.rows());
    const char input_delimiter = input.header().delimiter;
    if ((names_a_table(output) || is_workbook_) && !input.has_cells())
      fail<UsageError>("JSON gives JSON; name the output with .jsonl or .json");
    if (names_a_table(output)) {
      const bool suits_csv = input_delimiter != '\t' && input_delimiter != kNoCharacter;
      const char csv_delimiter = suits_csv ? input_delimiter : ',';
      delimiter_ = extension_of(output) == ".csv" ? csv_delimiter : '\t';
    } else if (input.kind() == BatchInput::Kind::Table && !names_json(output)) {
      delimiter_ = input_delimiter == kNoCharacter ? ',' : input_delimiter;
    }
    for (const std::string& name : input.header().record.cells) input_names_.push_back(unique_name(name));
    if (is_table() && schema.contains("properties") && schema["properties"].is_object())
      for (const auto& field : schema["properties"].items()) fields_.push_back(field.key());
    for (const std::string& field : fields_) field_names_.push_back(unique_name(field));
    for (std::string* name : {&answer_, &reasoning_, &probability_, &status_, &error_}) *name = unique_name(*name);
  }

  [[nodiscard]] bool is_table() const { return is_workbook_ || delimiter_ != kNoCharacter; }

  // Progress files store it.
  [[nodiscard]] std::string name() const {
    if (is_workbook_) return "workbook rows, version 1";
    return is_table() ? std::string(1, delimiter_) : "json";
  }

  [[nodiscard]] std::string header() const {
    if (!is_table()) return "";
    std::vector<std::string> names = fields_.empty() ? std::vector{answer_} : field_names_;
    if (has_labels_) names.push_back(probability_);
    names.insert(names.end(), {status_, error_});
    return std::string(writes_byte_order_mark_ && !is_workbook_ ? kByteOrderMark : "") +
           table_row(input_.header().record, names);
  }

  [[nodiscard]] std::string write(const Row& row, const Outcome& outcome) const {
    if (is_table()) return table_row(row.source, cells_for(row, outcome));
    return json_text(input_.kind() == BatchInput::Kind::Requests ? reply_for(row, outcome) : object_for(row, outcome)) +
           "\n";
  }

 private:
  // Adds a number to a name that is taken, so that none of the user's columns is replaced or hidden.
  std::string unique_name(const std::string& wanted) {
    std::string name = wanted;
    int& repeats = repeats_[column_key(wanted)];
    while (!taken_.insert(column_key(name)).second) {
      ++repeats;
      name = fmt::format("{}_{}", wanted, repeats + 1);
    }
    return name;
  }

  static std::string workbook_row(const Record& source, const std::vector<std::string>& added) {
    Json cells = source.values.is_null() ? Json::array() : source.values;
    for (size_t i = cells.size(); i < source.cells.size(); ++i) cells.push_back(typed_cell(source.cells[i]));
    for (const std::string& cell : added) cells.push_back(typed_cell(cell));
    return json_text(cells) + "\n";
  }

  [[nodiscard]] std::string table_row(const Record& source, const std::vector<std::string>& added) const {
    if (is_workbook_) return workbook_row(source, added);
    // A CSV file's own formulas stay. In other inputs, such a cell was text.
    const bool may_have_formulas = input_.kind() == BatchInput::Kind::Table && !input_.is_workbook();
    const bool is_verbatim = !source.text.empty() && delimiter_ == input_.header().delimiter;
    std::vector<std::string> cells;
    if (is_verbatim) cells = {source.text};
    for (size_t i = 0; !is_verbatim && i < source.cells.size(); ++i)
      cells.push_back(quoted_cell(may_have_formulas ? source.cells[i] : escape_formula(source.cells[i])));
    for (const std::string& cell : added) cells.push_back(quoted_cell(escape_formula(cell)));
    return fmt::format("{}\n", fmt::join(cells, std::string_view(&delimiter_, 1)));
  }

  // The text itself, if it is not JSON that a schema asked for.
  [[nodiscard]] Json answer_of(const Outcome& outcome) const try {
    if (outcome.status == Outcome::Status::Failed) return nullptr;
    if (!outcome.vector.is_null()) return outcome.vector;
    return has_schema_ && outcome.status == Outcome::Status::Ok ? parse_json(outcome.text) : Json(outcome.text);
  } catch (const Error&) {
    return outcome.text;
  }

  static double rounded(double probability) { return std::round(probability * 1e4) / 1e4; }

  [[nodiscard]] std::vector<std::string> cells_for(const Row& row, const Outcome& outcome) const {
    const bool failed = outcome.status == Outcome::Status::Failed;
    const Json answer = answer_of(outcome);
    std::vector<std::string> cells;
    cells.reserve(fields_.size());
    for (const std::string& field : fields_) cells.push_back(answer.contains(field) ? cell_text(answer[field]) : "");
    if (fields_.empty()) cells.push_back(cell_text(answer));
    if (has_labels_) cells.push_back(failed ? "" : fmt::format("{:.4f}", outcome.probability));
    cells.emplace_back(Outcome::kNames[static_cast<int>(outcome.status)]);
    std::string& error = cells.emplace_back();
    if (failed) {
      error = fmt::format("line {}: {}", row.source.line, outcome.text);
    } else if (!fields_.empty() && !answer.is_object()) {
      error = "the answer was: " + outcome.text;
    }
    return cells;
  }

  [[nodiscard]] Json object_for(const Row& row, const Outcome& outcome) const {
    Json object = row.object.is_object() ? row.object : Json::object();
    for (size_t i = 0; i < row.source.cells.size(); ++i) object[input_names_[i]] = row.source.cells[i];
    const bool failed = outcome.status == Outcome::Status::Failed;
    if (!outcome.reasoning.empty()) object[reasoning_] = outcome.reasoning;
    object[answer_] = answer_of(outcome);
    if (has_labels_) object[probability_] = failed ? Json() : Json(rounded(outcome.probability));
    object[status_] = Outcome::kNames[static_cast<int>(outcome.status)];
    if (failed) object[error_] = {{"line", row.source.line}, {"message", outcome.text}};
    if (failed && row.element) object[error_]["element"] = *row.element;
    return object;
  }

  // An output line of OpenAI's Batch API.
  static Json reply_for(const Row& row, const Outcome& outcome) {
    Json line = {{"id", fmt::format("batch_req_{}", row.index + 1)},
                 {"custom_id", row.object.is_object() ? row.object.value("custom_id", Json()) : Json()},
                 {"response", nullptr},
                 {"error", nullptr}};
    if (outcome.status == Outcome::Status::Failed) {
      line["error"] = {{"code", "invalid_request"}, {"message", outcome.text}, {"line", row.source.line}};
      if (row.element) line["error"]["element"] = *row.element;
    } else {
      line["response"] = {
          {"status_code", 200}, {"request_id", fmt::format("req_{}", row.index + 1)}, {"body", outcome.reply}};
    }
    return line;
  }

  const BatchInput& input_;
  bool has_schema_, has_labels_, writes_byte_order_mark_, is_workbook_;
  char delimiter_ = kNoCharacter;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  std::vector<std::string> input_names_, fields_, field_names_;
  std::string answer_ = "answer", reasoning_ = "reasoning", probability_ = "probability", status_ = "status",
              error_ = "error";
};

}  // namespace ix
