// How a row and its outcome are written: as a line of JSON, or as the table's row with more cells.
#pragma once

#include "runtime/batch/input.h"
#include "runtime/batch/work.h"

namespace ix {

// A spreadsheet runs a cell that starts with one of these signs, unless an apostrophe comes first.
inline std::string without_formula(const std::string& cell) {
  const std::string text = trimmed(cell);
  if (Json::parse(text, nullptr, false).is_number()) return cell;
  for (const std::string_view sign : {"=", "+", "-", "@", "＝", "＋", "－", "＠"})
    if (text.starts_with(sign)) return "'" + cell;
  return cell;
}

class RowLayout {
 public:
  RowLayout(const BatchInput& input, const std::string& output, const Json& schema, bool has_labels,
            bool marks_encoding)
      : input_(input), has_schema_(!schema.is_null()), has_labels_(has_labels), marks_encoding_(marks_encoding) {
    refuse_workbook(output);
    const char own = input.header().delimiter;
    if (names_a_table(output) && !input.has_cells())
      fail<UsageError>("JSON Lines give JSON Lines; name the output with .jsonl");
    if (names_a_table(output)) {
      delimiter_ = extension_of(output) != ".csv" ? '\t' : own == '\t' || own == kNoCharacter ? ',' : own;
    } else if (input.kind() == BatchInput::Kind::Table && !names_json(output)) {
      delimiter_ = own == kNoCharacter ? ',' : own;
    }
    for (const std::string& name : input.header().record.cells) own_names_.push_back(free_name(name));
    if (is_table() && schema.contains("properties") && schema["properties"].is_object())
      for (const auto& field : schema["properties"].items()) fields_.push_back(field.key());
    for (const std::string& field : fields_) field_names_.push_back(free_name(field));
    for (std::string* name : {&answer_, &thinking_, &probability_, &status_, &error_}) *name = free_name(*name);
  }

  [[nodiscard]] bool is_table() const { return delimiter_ != kNoCharacter; }
  [[nodiscard]] std::string name() const { return is_table() ? std::string(1, delimiter_) : "json"; }

  [[nodiscard]] std::string header() const {
    if (!is_table()) return "";
    std::vector<std::string> names = fields_.empty() ? std::vector{answer_} : field_names_;
    if (has_labels_) names.push_back(probability_);
    names.insert(names.end(), {status_, error_});
    return std::string(marks_encoding_ ? kByteOrderMark : "") + table_row(input_.header().record, names);
  }

  [[nodiscard]] std::string write(const Row& row, const Outcome& outcome) const {
    if (is_table()) return table_row(row.source, cells_for(row, outcome));
    return json_text(input_.kind() == BatchInput::Kind::Requests ? reply_for(row, outcome) : object_for(row, outcome)) +
           "\n";
  }

 private:
  // None of the user's columns is replaced or hidden.
  std::string free_name(const std::string& wanted) {
    std::string name = wanted;
    for (int& count = repeats_[column_key(wanted)]; !taken_.insert(column_key(name)).second;)
      name = fmt::format("{}_{}", wanted, ++count + 1);
    return name;
  }

  [[nodiscard]] std::string table_row(const Record& source, const std::vector<std::string>& added) const {
    const bool is_verbatim = !source.text.empty() && delimiter_ == input_.header().delimiter;
    std::vector<std::string> cells;
    if (is_verbatim) cells = {source.text};
    for (size_t i = 0; !is_verbatim && i < source.cells.size(); ++i)
      cells.push_back(
          quoted_cell(input_.kind() == BatchInput::Kind::Text ? without_formula(source.cells[i]) : source.cells[i]));
    for (const std::string& cell : added) cells.push_back(quoted_cell(without_formula(cell)));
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
    cells.push_back(failed ? fmt::format("line {}: {}", row.source.line, outcome.text)
                    : !fields_.empty() && !answer.is_object() ? "the answer was: " + outcome.text
                                                              : "");
    return cells;
  }

  [[nodiscard]] Json object_for(const Row& row, const Outcome& outcome) const {
    Json object = row.object.is_object() ? row.object : Json::object();
    for (size_t i = 0; i < row.source.cells.size(); ++i) object[own_names_[i]] = row.source.cells[i];
    const bool failed = outcome.status == Outcome::Status::Failed;
    if (!outcome.thinking.empty()) object[thinking_] = outcome.thinking;
    object[answer_] = answer_of(outcome);
    if (has_labels_) object[probability_] = failed ? Json() : Json(rounded(outcome.probability));
    object[status_] = Outcome::kNames[static_cast<int>(outcome.status)];
    if (failed) object[error_] = {{"line", row.source.line}, {"message", outcome.text}};
    return object;
  }

  static Json reply_for(const Row& row, const Outcome& outcome) {
    Json line = {{"id", fmt::format("batch_req_{}", row.index + 1)},
                 {"custom_id", row.object.is_object() ? row.object.value("custom_id", Json()) : Json()},
                 {"response", nullptr},
                 {"error", nullptr}};
    if (outcome.status == Outcome::Status::Failed) {
      line["error"] = {{"code", "invalid_request"}, {"message", outcome.text}, {"line", row.source.line}};
    } else {
      line["response"] = {
          {"status_code", 200}, {"request_id", fmt::format("req_{}", row.index + 1)}, {"body", outcome.reply}};
    }
    return line;
  }

  const BatchInput& input_;
  bool has_schema_, has_labels_, marks_encoding_;
  char delimiter_ = kNoCharacter;
  std::set<std::string> taken_;
  std::map<std::string, int> repeats_;
  std::vector<std::string> own_names_, fields_, field_names_;
  std::string answer_ = "answer", thinking_ = "reasoning", probability_ = "probability", status_ = "status",
              error_ = "error";
};

}  // namespace ix
