// A batch's input as a stream of rows: a table, a workbook's sheet, a prompt on each line, or JSON.
#pragma once

#include <set>

#include "core/digest.h"
#include "runtime/batch/file_kinds.h"
#include "runtime/batch/header.h"
#include "runtime/batch/json_array.h"
#include "runtime/batch/json_fields.h"
#include "runtime/batch/workbook/sheet.h"
#include "runtime/text/json.h"

namespace ix {

struct Row {
  int64_t index = 0;  // among the rows, so blank lines and titles change no seed
  Record source;      // JSON has no cells
  Json object = {};
  std::string prompt = {};               // empty if the object has its own messages, or is an OpenAI request
  std::vector<std::string> images = {};  // the files that --image names
  std::string error = {};
  std::optional<int64_t> element = {};  // of a JSON array, from 1

  [[nodiscard]] bool has_own_messages() const { return prompt.empty() && images.empty(); }
};

inline std::string cell_text(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : json_text(value);
}

class BatchInput {
 public:
  // CSV, TSV or a sheet; a prompt on each line; JSON objects; or the requests of OpenAI's Batch API.
  enum class Kind { Table, Text, Records, Requests };

  // Reads the whole file once, so that a fault of the whole file is reported before the model loads.
  BatchInput(const std::string& path, const std::string& encoding, const std::optional<std::string>& prompt_template,
             const std::vector<std::string>& image_templates = {}, const std::optional<std::string>& sheet = {})
      : lines_(path, encoding),
        has_template_(prompt_template || !image_templates.empty()),
        template_(prompt_template.value_or("{prompt}")),
        image_templates_(image_templates.begin(), image_templates.end()),
        names_(template_.names()) {
    refuse_other_formats(path);
    if (sheet && !names_a_workbook(path)) fail<UsageError>("--sheet is for .xlsx files, and {} is none", path);
    for (const PromptTemplate& image : image_templates_)
      names_.insert(names_.end(), image.names().begin(), image.names().end());
    if (names_.empty())
      fail<UsageError>("--prompt-template{} names no column; put one in braces, as in {{text}}",
                       image_templates.empty() ? "" : " or --image");
    for (const std::string& name : names_) fields_.emplace_back(name);
    if (names_a_workbook(path)) {
      kind_ = Kind::Table;
      hash_ = sheet_.emplace(path, sheet).hash();
      header_ = find_header({sheet_->possible_headers()}, path, names_);
    } else {
      open_text(encoding);
    }
    if (kind_ == Kind::Text) header_.record.cells = {"prompt"};
    columns_ = header_.columns_of(names_);
    scan_rows();
  }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool has_cells() const { return kind_ == Kind::Table || kind_ == Kind::Text; }
  [[nodiscard]] bool has_byte_order_mark() const { return lines_.has_byte_order_mark(); }
  [[nodiscard]] bool is_workbook() const { return sheet_.has_value(); }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] const std::string& hash() const { return hash_; }
  [[nodiscard]] const Header& header() const { return header_; }  // for JSON, the keys that occur
  [[nodiscard]] bool may_have_images() const { return !image_templates_.empty() || (has_image_keys_ && !has_cells()); }

  std::optional<Row> next() {
    std::optional<Row> row = kind_ == Kind::Table ? next_of_table() : next_of_lines();
    if (!row) return row;
    row->index = index_++;
    if (array_) row->element = index_;
    return row;
  }

 private:
  static constexpr size_t kMaxKeys = 4096;

  // Every dialect's images come under one of these.
  static bool has_image_key(std::string_view line) {
    const auto has = [&](std::string_view key) { return line.find(key) != std::string_view::npos; };
    return has(R"("image_url")") || has(R"("image")") || has(R"("images")") || has(R"("multimodal_data")");
  }

  void open_text(const std::string& encoding) {
    if (names_json(lines_.path()) && !array_.emplace(lines_.path(), encoding).rewind()) array_.reset();
    Digest digest;
    while (const std::optional<Line> line = array_ ? array_->next() : lines_.next()) {
      digest.add(line->text).add("\n");
      if (!has_template_ && has_image_key(line->text)) has_image_keys_ = true;
    }
    hash_ = digest.finish();
    kind_ = array_ ? Kind::Records : choose_kind();
    if (kind_ == Kind::Table) header_ = find_header(possible_headers(lines_), lines_.path(), names_);
  }

  Kind choose_kind() {
    if (names_a_table(lines_.path())) return Kind::Table;
    lines_.rewind();
    const std::string first = trimmed(lines_.next_with_text().value_or(Line()).text);
    if (first.empty()) fail("{} has no rows; check the path", lines_.path());
    if (names_json(lines_.path()) && (first == "{" || (first.starts_with('{') && first.ends_with('['))))
      refuse_one_object();
    if (names_json(lines_.path()) || first.starts_with("{\"")) return Kind::Records;
    const auto is_prompt = [](const std::string& name) { return column_key(name) == "prompt"; };
    return std::ranges::all_of(names_, is_prompt) ? Kind::Text : Kind::Table;
  }

  [[noreturn]] void refuse_one_object() const {
    fail("{} is neither an array nor has an object on each line; `jq .KEY` takes an array out of an object",
         lines_.path());
  }

  // No row has the field `name`.
  [[noreturn]] void refuse_field(const std::string& name) {
    constexpr int64_t kSampledRows = 100;
    std::vector<std::string> paths = header_.record.cells;
    rewind();
    for (std::optional<Row> row = next(); row && row->index < kSampledRows; row = next()) {
      if (!row->object.is_object()) continue;
      if (!array_ && rows_ == 1 && wraps_rows(row->object)) refuse_one_object();
      add_field_paths(row->object, "", paths);
    }
    refuse_columns(lines_.path(), {&name, 1}, std::move(paths));
  }

  // Counts the rows, and collects the keys of JSON objects.
  void scan_rows() {
    std::set<std::string> keys;
    std::vector<FieldPath> missing = fields_;
    rewind();
    while (const std::optional<Row> row = next()) {
      if (!row->object.is_object()) continue;
      std::erase_if(missing, [&](const FieldPath& field) { return field.find_in(row->object) != nullptr; });
      if (keys.empty() && row->object.contains("custom_id") && row->object.contains("body") && !has_template_)
        kind_ = Kind::Requests;
      for (const auto& item : row->object.items())
        if (keys.size() < kMaxKeys && keys.insert(item.key()).second) header_.record.cells.push_back(item.key());
    }
    rows_ = index_;
    if (rows_ == 0) fail("{} has no rows{}; check the path", lines_.path(), array_ ? "" : " below its header");
    if (!has_cells() && keys.empty()) fail("no row of {} is a JSON object; check the file", lines_.path());
    if (kind_ == Kind::Records && !missing.empty() && (has_template_ || !keys.contains("messages")))
      refuse_field(missing[0].name());
    rewind();
  }

  void rewind() {
    lines_.rewind();
    index_ = 0;
    if (array_) array_->rewind();
    if (kind_ != Kind::Table) return;
    if (sheet_) {
      sheet_->rewind();
      while (sheet_->next().value().line != header_.record.line) continue;
      return;
    }
    const int64_t last_header_line = header_.record.line + std::ranges::count(header_.record.text, '\n');
    while (lines_.next().value().number < last_header_line) continue;
  }

  std::optional<Row> next_of_table() {
    const size_t width = header_.record.cells.size();
    std::optional<Record> record = sheet_ ? sheet_->next() : next_record(lines_, header_.delimiter, width);
    if (!record) return std::nullopt;
    Row row{.source = std::move(*record)};
    std::vector<std::string>& cells = row.source.cells;
    if (cells.size() != width) row.source.text.clear();
    while (cells.size() > width && cells.back().empty()) cells.pop_back();
    if (cells.size() > width)
      row.error = fmt::format("it has {} cells and the header {}; put quotes around a cell that holds '{}'",
                              cells.size(), width, header_.delimiter);
    for (size_t i = width; i < cells.size(); ++i) cells[width - 1] += header_.delimiter + cells[i];
    cells.resize(width);
    for (const size_t column : columns_)
      if (std::ranges::count(row.source.uncomputed, column) > 0)
        row.error = fmt::format("the formula of '{}' has never been computed; open the workbook and save it",
                                header_.record.cells[column]);
    fill_prompt(row, values_in(cells));
    return row;
  }

  std::optional<Row> next_of_lines() {
    const std::optional<Line> line = array_ ? array_->next() : lines_.next_with_text();
    if (!line) return std::nullopt;
    Row row{.source = {line->number, {}}};
    if (kind_ == Kind::Text) {
      row.source.cells = {trimmed(line->text)};
      fill_prompt(row, values_in(row.source.cells));
    } else {
      read_object(line->text, row);
    }
    return row;
  }

  void read_object(const std::string& text, Row& row) const {
    try {
      Json value = parse_json(text);
      if (array_ && value.is_string()) value = Json{{"prompt", value}};
      if (value.is_object()) row.object = std::move(value);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the parser's message would give a wrong line number
    }
    if (!row.object.is_object()) {
      row.error = "it is not a JSON object, or is nested too deep or too wide";
      return;
    }
    if (kind_ == Kind::Requests || (!has_template_ && !row.object.value("messages", Json()).is_null())) return;
    std::vector<std::string> values;
    for (const FieldPath& field : fields_) {
      const Json* value = field.find_in(row.object);
      if (value == nullptr) {
        row.error = fmt::format("it needs '{}'", fmt::join(names_, "' and '"));
        return;
      }
      values.push_back(cell_text(*value));
    }
    fill_prompt(row, values);
  }

  [[nodiscard]] std::vector<std::string> values_in(const std::vector<std::string>& cells) const {
    std::vector<std::string> values;
    values.reserve(columns_.size());
    for (const size_t column : columns_) values.push_back(cells[column]);
    return values;
  }

  // `values` has one for each name.
  void fill_prompt(Row& row, const std::vector<std::string>& values) const {
    row.prompt = template_.fill(values);
    if (row.error.empty() &&
        std::ranges::all_of(values, [](const std::string& value) { return trimmed(value).empty(); }))
      row.error = fmt::format("'{}' is empty", names_[0]);
    std::span<const std::string> rest = std::span(values).subspan(template_.names().size());
    for (const PromptTemplate& image : image_templates_) {
      std::vector<std::string> parts;
      for (const std::string& name : image.names()) {
        parts.push_back(trimmed(rest[parts.size()]));
        if (row.error.empty() && parts.back().empty()) row.error = fmt::format("'{}' is empty", name);
      }
      row.images.push_back(image.fill(parts));
      rest = rest.subspan(parts.size());
    }
  }

  Lines lines_;
  std::optional<Sheet> sheet_;      // read in place of the lines
  std::optional<JsonArray> array_;  // the same
  bool has_template_;
  PromptTemplate template_;
  std::vector<PromptTemplate> image_templates_;
  std::vector<std::string> names_;  // of the columns in the prompt's template, then in the images'
  std::vector<FieldPath> fields_;   // the same, for JSON
  bool has_image_keys_ = false;
  Kind kind_ = Kind::Text;
  Header header_;
  std::vector<size_t> columns_;  // of those names
  std::string hash_;
  int64_t rows_ = 0, index_ = 0;
};

}  // namespace ix
