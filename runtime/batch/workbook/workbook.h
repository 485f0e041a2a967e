// What the sheets of an .xlsx file share: their names, the table of strings, and the formats of numbers.
#pragma once

#include <charconv>
#include <filesystem>

#include "runtime/batch/workbook/number_format.h"
#include "runtime/batch/workbook/xml.h"

namespace ix {

// Nothing unless all of the text is such a number.
inline std::optional<uint32_t> whole_number_in(std::string_view text, int base = 10) {
  uint32_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

// What XML cannot hold is written as _xHHHH_. This is the character of such an escape at the start of `text`.
inline constexpr size_t kXmlEscapeSize = 7;
inline std::optional<uint32_t> escaped_character(std::string_view text) {
  if (!text.starts_with("_x") || text.size() < kXmlEscapeSize || text[kXmlEscapeSize - 1] != '_') return std::nullopt;
  return whole_number_in(text.substr(2, 4), 16);
}

inline std::string without_escapes(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    std::optional<uint32_t> code = escaped_character(text);
    const char byte = text[0];
    text.remove_prefix(code ? kXmlEscapeSize : 1);
    if (const uint32_t low = code ? escaped_character(text).value_or(0) : 0;
        low >> 10 == 0x37 && code.value() >> 10 == 0x36) {
      code = 0x10000 + ((code.value() & 0x3FF) << 10) + (low & 0x3FF);  // a surrogate pair
      text.remove_prefix(kXmlEscapeSize);
    }
    plain += code ? to_utf8(int32_t(*code)) : std::string(1, byte);
  }
  return replace_invalid_bytes(plain);
}

// Its runs of differently styled text, but not the hints to their pronunciation.
inline std::string rich_text(const XmlElement& string) {
  std::string text;
  for (const XmlElement& child : string.children) {
    if (child.name == "t") text += without_escapes(child.text);
    if (child.name == "r") text += rich_text(child);
  }
  return text;
}

class Workbook {
 public:
  struct SheetEntry {
    std::string name, part;
    bool is_hidden = false;
  };

  ZipReader zip;
  std::vector<SheetEntry> sheets;
  bool counts_from_1904 = false;
  bool wants_computing = false;  // its writer asks for every formula to be computed on opening

  explicit Workbook(const std::string& path) : zip(path) {
    const std::vector<Relation> roots = relations_of("");
    const auto main = std::ranges::find(roots, "officeDocument", &Relation::type);
    if (main == roots.end()) zip.refuse("it names no workbook");
    std::map<std::string, std::string> sheet_parts;
    for (const Relation& relation : relations_of(main->part)) {
      if (relation.type == "worksheet") sheet_parts[relation.id] = relation.part;
      if (relation.type == "sharedStrings" && string_ends_.empty()) read_strings(relation.part);
      if (relation.type == "styles" && formats_.empty()) read_formats(relation.part);
    }
    XmlReader reader(zip, main->part, "workbookPr calcPr sheet");
    while (const std::optional<XmlElement> element = reader.next()) {
      const auto is_on = [&](const char* name) { return (*element)[name] == "1" || (*element)[name] == "true"; };
      counts_from_1904 |= is_on("date1904");
      wants_computing |= is_on("fullCalcOnLoad");
      const auto part = sheet_parts.extract((*element)["id"]);  // a sheet that is only a chart has none
      const std::string state = (*element)["state"];
      if (part) sheets.push_back({without_escapes((*element)["name"]), part.mapped(), state.ends_with("idden")});
    }
  }

  [[nodiscard]] std::string shared_string(const std::string& number) const {
    const uint32_t index = whole_number_in(number).value_or(UINT32_MAX);
    if (index >= string_ends_.size()) zip.refuse("a cell's text is missing");
    const size_t start = index == 0 ? 0 : string_ends_[index - 1];
    return strings_.substr(start, string_ends_[index] - start);
  }

  [[nodiscard]] const NumberFormat& format_of(const std::string& style) const {
    static const NumberFormat general;
    const uint32_t index = whole_number_in(style).value_or(0);
    return index < formats_.size() ? formats_[index] : general;
  }

 private:
  static constexpr size_t kMaxRelations = 4096, kMaxFormatBytes = 1024;

  struct Relation {
    std::string id, type, part;
  };

  std::vector<Relation> relations_of(const std::filesystem::path& part) {
    const std::filesystem::path folder = part.parent_path();
    XmlReader reader(zip, (folder / "_rels" / part.filename()).generic_string() + ".rels", "Relationship");
    std::vector<Relation> relations;
    while (const std::optional<XmlElement> element = reader.next()) {
      if (relations.size() == kMaxRelations) fail("{} has too many sheets; save the one alone", zip.path());
      const std::string type = (*element)["Type"];
      const std::filesystem::path target = (folder / (*element)["Target"]).lexically_normal().relative_path();
      relations.push_back({(*element)["Id"], type.substr(type.rfind('/') + 1), target.generic_string()});
    }
    return relations;
  }

  void read_strings(const std::string& part) {
    XmlReader reader(zip, part, "si");
    while (const std::optional<XmlElement> string = reader.next()) {
      strings_ += rich_text(*string);
      string_ends_.push_back(strings_.size());
    }
  }

  void read_formats(const std::string& part) {
    std::map<std::string, std::string> codes;
    XmlReader reader(zip, part, "numFmts cellXfs");
    while (const std::optional<XmlElement> list = reader.next()) {
      for (const XmlElement& item : list->children) {
        const std::string id = item["numFmtId"];
        if (item.name == "numFmt" && item["formatCode"].size() <= kMaxFormatBytes) codes[id] = item["formatCode"];
        if (item.name == "xf") formats_.emplace_back(int(whole_number_in(id).value_or(0)), codes[id]);
      }
      if (list->name == "cellXfs") return;
    }
  }

  std::string strings_;
  std::vector<uint32_t> string_ends_;
  std::vector<NumberFormat> formats_;  // by a cell's style
};

}  // namespace ix
