// Makes an .xlsx file of one sheet, a row at a time. It writes no formula, so no text can become one.
// libxlsxwriter would take a text in <r> and </r> for its own markup, and keeps the rows in the system's temporary
// folder.
#pragma once

#include "runtime/batch/workbook/workbook.h"
#include "runtime/text/json.h"

namespace ix {

class WorkbookWriter {
 public:
  static constexpr int64_t kMaxRows = 1 << 20;

  WorkbookWriter() {
    write_structure();
    zip_.open("xl/worksheets/sheet1.xml");
    zip_.write(fmt::format(R"({}<worksheet xmlns="{}"><sheetViews><sheetView workbookViewId="0">)"
                           R"(<pane ySplit="1" topLeftCell="A2" activePane="bottomLeft" state="frozen"/>)"
                           R"(</sheetView></sheetViews><sheetFormatPr defaultColWidth="20" defaultRowHeight="15"/>)"
                           "<sheetData>",
                           kDeclaration, kMain));
  }

  // A cell is null, a text, a boolean, or {"number", "format"} with a format's code or the id of a built-in one.
  // What a cell cannot hold of a text goes on in more cells at the end of the row.
  void add_row(Json cells) {
    std::string row = fmt::format(R"(<row r="{}">)", ++rows_);
    for (size_t column = 0; column < cells.size(); ++column) {
      if (cells[column].is_string()) spill(cells, column);
      row += cell_xml(cells[column], fmt::format("{}{}", column_name(column), rows_));
    }
    zip_.write(row + "</row>");
  }

  std::string finish() {
    zip_.write("</sheetData></worksheet>");
    write_styles();
    return zip_.finish();
  }

 private:
  static constexpr const char* kDeclaration = R"(<?xml version="1.0" encoding="UTF-8" standalone="yes"?>)";
  static constexpr const char* kMain = "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
  static constexpr const char* kRelations = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
  static constexpr const char* kPackage = "http://schemas.openxmlformats.org/package/2006";

  // The bytes at the start of `text` that fit in a cell. Excel counts UTF-16's units.
  static size_t fitting_bytes(std::string_view text) {
    constexpr int kMaxUnits = 32767;
    int units = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      if (!is_continuation_byte(text[at])) units += static_cast<uint8_t>(text[at]) >= 0xF0 ? 2 : 1;
      if (units > kMaxUnits) return at;
    }
    return text.size();
  }

  static void spill(Json& cells, size_t column) {
    const std::string text = cells[column];
    std::string_view rest = text;
    cells[column] = std::string(rest.substr(0, fitting_bytes(rest)));
    for (rest.remove_prefix(fitting_bytes(rest)); !rest.empty(); rest.remove_prefix(fitting_bytes(rest)))
      cells.push_back(std::string(rest.substr(0, fitting_bytes(rest))));
  }

  static std::string column_name(size_t column) {
    return (column < 26 ? "" : column_name(column / 26 - 1)) + static_cast<char>('A' + column % 26);
  }

  static std::string escaped(std::string_view text) {
    std::string xml;
    for (size_t at = 0; at < text.size(); ++at) {
      const auto byte = static_cast<uint8_t>(text[at]);
      if (byte == '<' || byte == '>' || byte == '&' || byte == '"' || byte == '\r') {
        xml += fmt::format("&#{};", byte);
      } else if ((byte < ' ' && byte != '\n' && byte != '\t') || escaped_character(text.substr(at))) {
        xml += fmt::format("_x{:04X}_", byte);
      } else {
        xml += text[at];
      }
    }
    return replaced(replaced(xml, "\uFFFE", "_xFFFE_"), "\uFFFF", "_xFFFF_");
  }

  std::string cell_xml(const Json& cell, const std::string& place) {
    if (cell.is_boolean()) return fmt::format(R"(<c r="{}" t="b"><v>{:d}</v></c>)", place, cell.get<bool>());
    if (cell.is_object()) {
      const auto [style, is_new] = styles_.try_emplace(json_text(cell["format"]), styles_.size() + 1);
      if (is_new) formats_.push_back(cell["format"]);
      return fmt::format(R"(<c r="{}" s="{}"><v>{}</v></c>)", place, style->second, cell["number"].get<double>());
    }
    if (cell.is_null() || cell.get_ref<const std::string&>().empty()) return "";
    return fmt::format(R"(<c r="{}" t="inlineStr"><is><t xml:space="preserve">{}</t></is></c>)", place,
                       escaped(cell.get_ref<const std::string&>()));
  }

  void write_part(const char* part, const std::string& xml) {
    zip_.open(part);
    zip_.write(kDeclaration + xml);
  }

  void write_structure() {
    const auto type = [](const char* part, const char* kind) {
      return fmt::format(R"(<Override PartName="/xl/{}.xml" )"
                         R"(ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{}+xml"/>)",
                         part, kind);
    };
    const auto relation = [](const char* kind, const char* target) {
      return fmt::format(R"(<Relationship Id="{1}" Type="{0}/{1}" Target="{2}"/>)", kRelations, kind, target);
    };
    const auto relations = [](const std::string& list) {
      return fmt::format(R"(<Relationships xmlns="{}/relationships">{}</Relationships>)", kPackage, list);
    };
    write_part("[Content_Types].xml",
               fmt::format(R"(<Types xmlns="{}/content-types"><Default Extension="rels" )"
                           R"(ContentType="application/vnd.openxmlformats-package.relationships+xml"/>{}{}{}</Types>)",
                           kPackage, type("workbook", "sheet.main"), type("worksheets/sheet1", "worksheet"),
                           type("styles", "styles")));
    write_part("_rels/.rels", relations(relation("officeDocument", "xl/workbook.xml")));
    write_part("xl/_rels/workbook.xml.rels",
               relations(relation("worksheet", "worksheets/sheet1.xml") + relation("styles", "styles.xml")));
    write_part("xl/workbook.xml",
               fmt::format(R"(<workbook xmlns="{}" xmlns:r="{}"><bookViews><workbookView/></bookViews>)"
                           R"(<sheets><sheet name="Answers" sheetId="1" r:id="worksheet"/></sheets></workbook>)",
                           kMain, kRelations));
  }

  void write_styles() {
    int next_id = 164;  // the first that is not built in
    const auto style = [](int id) {
      return fmt::format(R"(<xf numFmtId="{}" fontId="0" fillId="0" borderId="0" applyNumberFormat="1"/>)", id);
    };
    std::string codes;
    std::string styles = style(0);
    for (const Json& format : formats_) {
      if (format.is_string())
        codes += fmt::format(R"(<numFmt numFmtId="{}" formatCode="{}"/>)", next_id, escaped(format.get<std::string>()));
      styles += style(format.is_string() ? next_id++ : format.get<int>());
    }
    write_part("xl/styles.xml",
               fmt::format(R"(<styleSheet xmlns="{}">{}<fonts><font><sz val="11"/><name val="Calibri"/></font></fonts>)"
                           R"(<fills><fill><patternFill patternType="none"/></fill>)"
                           R"(<fill><patternFill patternType="gray125"/></fill></fills><borders><border/></borders>)"
                           R"(<cellStyleXfs>{}</cellStyleXfs><cellXfs>{}</cellXfs>)"
                           R"(<cellStyles><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>)",
                           kMain, codes.empty() ? "" : "<numFmts>" + codes + "</numFmts>", style(0), styles));
  }

  ZipWriter zip_;
  int64_t rows_ = 0;
  std::map<std::string, size_t> styles_;  // by format; style 0 is that of text
  std::vector<Json> formats_;
};

}  // namespace ix
