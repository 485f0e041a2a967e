// Tools to call, and a way to show what a parser makes of a text.
#pragma once

#include <gtest/gtest.h>

#include "runtime/text/tools/tool_call_parser.h"
#include "runtime/text/utf8.h"

namespace ix::tool_calls {

using Texts = std::vector<std::string>;

inline const Json kTools = Json::parse(R"([
  {"type": "function", "function": {"name": "edit", "description": "Edits a file", "parameters": {
    "type": "object", "required": ["path"], "$defs": {"count": {"type": "integer"}}, "properties": {
      "path": {"type": "string", "maxLength": 100000},
      "line": {"$ref": "#/$defs/count"},
      "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "force": {"type": "boolean"},
      "mode": {"enum": ["1", "add"]},
      "size": {"type": ["string", "integer"]},
      "tags": {"type": "array", "items": {"type": "string"}}}}}},
  {"type": "function", "function": {"name": "now"}},
  {"type": "function", "function": {"name": "ping", "parameters": {"type": "object", "properties": {}}}}])");

inline const std::string kEdit =
    R"({"path": "  é \"x\"\n\t</b>\n", "line": 3, "note": null, "force": true, "mode": "1", )"
    R"("size": 7, "tags": ["a", "😀"]})";

// As that syntax gives it back.
inline std::string edit_in(const ToolCallSyntax& syntax) {
  if (syntax.notation != Notation::Gemma) return kEdit;
  return R"({"force": true, "line": 3, "mode": "1", "note": null, "path": "  é \"x\"\n\t</b>\n", "size": 7, )"
         R"("tags": ["a", "😀"]})";
}

inline const ToolCallSyntax& syntax(std::string_view name) {
  return *std::ranges::find(tool_call_syntaxes(), name, &ToolCallSyntax::name);
}

// Calls are shown as «name:arguments».
inline std::string parse_pieces(const ToolCallSyntax& syntax, const Texts& pieces) {
  static const ToolSchemas schemas = schemas_of(kTools);
  ToolCallParser parser(syntax, schemas);
  std::string shown;
  bool in_call = false;
  const auto show = [&](const std::vector<OutputDelta>& parts) {
    for (const auto& [kind, text] : parts) {
      EXPECT_EQ(text, replace_invalid_bytes(text));
      EXPECT_TRUE(in_call || kind != OutputDelta::Kind::Arguments);
      if (kind != OutputDelta::Kind::Arguments) {
        if (in_call) shown += "»";
        in_call = kind == OutputDelta::Kind::ToolCall;
      }
      shown += kind == OutputDelta::Kind::ToolCall ? "«" + text + ":" : text;
    }
  };
  for (const std::string& piece : pieces) show(parser.push(piece));
  show(parser.flush());
  if (parser.in_call()) return shown + "…";
  return in_call ? shown + "»" : shown;
}

inline Texts characters(const std::string& text) {
  Texts list;
  for (size_t at = 0; at < text.size(); at += list.back().size())
    list.push_back(text.substr(at, utf8_length(text[at])));
  return list;
}

// Whole, cut in two at every point, and a character at a time.
inline std::string parse(const ToolCallSyntax& syntax, const std::string& text) {
  std::string whole = parse_pieces(syntax, {text});
  EXPECT_EQ(parse_pieces(syntax, characters(text)), whole) << text;
  for (size_t at = 0; at < text.size(); at += utf8_length(text[at]))
    EXPECT_EQ(parse_pieces(syntax, {text.substr(0, at), text.substr(at)}), whole) << at << " of " << text;
  return whole;
}

using Cases = std::initializer_list<std::pair<std::string, const char*>>;

inline std::string hermes(const std::string& json) { return "<tool_call>\n" + json + "\n</tool_call>"; }

inline std::string xml(const std::string& name, const std::string& value) {
  return "<tool_call>\n<function=edit>\n<parameter=" + name + ">\n" + value +
         "\n</parameter>\n</function>\n</tool_call>";
}

}  // namespace ix::tool_calls
