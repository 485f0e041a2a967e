// The tools of Anthropic's /v1/messages.
#pragma once

#include <string>

#include "runtime/protocol/tool_input.h"

namespace ix {

struct AnthropicToolType {
  // Only Anthropic can run a hosted tool. Agents offer them unasked, so they are left out and not refused.
  enum Kind { Function, BuiltIn, Hosted, Refused };

  Kind kind;
  std::string_view types;
  BuiltInTool tool = {};
};

inline constexpr BuiltInTool kBashTool = {
    "Runs a command in a bash shell, which keeps its state between calls. With restart, starts a new shell instead.",
    R"({"properties": {"command": {"type": "string"}, "restart": {"type": "boolean"}}})"};

inline constexpr BuiltInTool kTextEditorTool = {
    "Views and edits text files. view shows a folder, a file, or the first to the last line of view_range. create "
    "writes file_text. str_replace replaces old_str, which must occur exactly once, with new_str. insert adds text "
    "after the line insert_line, or at the start if that is 0.",
    R"({"properties": {"command": {"type": "string", "enum": ["view", "create", "str_replace", "insert"]},
        "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
        "file_text": {"type": "string"}, "old_str": {"type": "string"}, "new_str": {"type": "string"},
        "insert_line": {"type": "integer"}}, "required": ["command", "path"]})"};

inline constexpr BuiltInTool kMemoryTool = {
    "Keeps notes between conversations, as files under /memories. view shows a folder or a file at path. create writes "
    "file_text. str_replace replaces old_str with new_str. insert adds insert_text after the line insert_line. delete "
    "removes path. rename moves old_path to new_path.",
    R"({"properties": {
        "command": {"type": "string", "enum": ["view", "create", "str_replace", "insert", "delete", "rename"]},
        "path": {"type": "string"}, "view_range": {"type": "array", "items": {"type": "integer"}},
        "file_text": {"type": "string"}, "old_str": {"type": "string"}, "new_str": {"type": "string"},
        "insert_line": {"type": "integer"}, "insert_text": {"type": "string"},
        "old_path": {"type": "string"}, "new_path": {"type": "string"}}, "required": ["command"]})"};

inline constexpr BuiltInTool kComputerTool = {
    "Works a computer's keyboard and mouse. text is what to type, or for key a combination such as ctrl+s. coordinate "
    "is x and y in pixels.",
    R"({"properties": {"action": {"type": "string", "enum": ["key", "type", "mouse_move", "left_click",
        "left_click_drag", "right_click", "middle_click", "double_click", "screenshot", "cursor_position"]},
        "text": {"type": "string"}, "coordinate": {"type": "array", "items": {"type": "integer"}}},
        "required": ["action"]})"};

inline constexpr AnthropicToolType kAnthropicToolTypes[] = {
    {AnthropicToolType::Function, "custom"},
    {AnthropicToolType::BuiltIn, "bash_20241022 bash_20250124", kBashTool},
    {AnthropicToolType::BuiltIn, "text_editor_20241022 text_editor_20250124 text_editor_20250429 text_editor_20250728",
     kTextEditorTool},
    {AnthropicToolType::BuiltIn, "memory_20250818", kMemoryTool},
    {AnthropicToolType::BuiltIn, "computer_20241022 computer_20250124 computer_20251124", kComputerTool},
    {AnthropicToolType::Hosted,
     "web_search_20250305 web_search_20260209 web_search_20260318 web_fetch_20250910 web_fetch_20260209 "
     "web_fetch_20260309 web_fetch_20260318 code_execution_20250522 code_execution_20250825 code_execution_20260120 "
     "code_execution_20260521 advisor_20260301 mcp_toolset tool_search_tool_bm25 tool_search_tool_bm25_20251119 "
     "tool_search_tool_regex tool_search_tool_regex_20251119"},
    {AnthropicToolType::Refused, "browser_toolset_20260801 computer_toolset_20260801 wait_20261101"},
};

// The versions of a tool differ in a few details.
inline void add_anthropic_built_in(const Field& tool, const BuiltInTool& built_in, ApiTask& task) {
  const std::string& type = tool["type"].text();
  std::string description = built_in.description;
  Json schema = built_in.schema();
  Json& properties = schema["properties"];
  if (type == "text_editor_20250728") {
    description += " The text to insert is insert_text.";
    properties["insert_text"] = {{"type", "string"}};
  } else if (type.starts_with("text_editor")) {
    description += " The text to insert is new_str.";
  }
  if (is_among(type, "text_editor_20241022 text_editor_20250124")) {
    description += " undo_edit takes back the file's last edit.";
    properties["command"]["enum"].push_back("undo_edit");
  }
  if (tool["display_width_px"]) {
    constexpr int kMaxPixels = 1 << 20;
    description += fmt::format(" The screen is {} by {}.", tool["display_width_px"].number(1, kMaxPixels),
                               tool["display_height_px"].number(1, kMaxPixels));
  }
  task.add_tool(tool["name"].name(), tool_description(tool, description), schema, tool["strict"].flag());
}

// A deferred tool is shown from the start, which leaves nothing for a tool search to find.
inline void add_anthropic_tool(const Field& tool, ApiTask& task) {
  const AnthropicToolType& type = row_for_type(tool, kAnthropicToolTypes, "custom");
  switch (type.kind) {
    case AnthropicToolType::Function:
      return add_function(tool["name"].name(), tool, tool["input_schema"], task);
    case AnthropicToolType::BuiltIn:
      return add_anthropic_built_in(tool, type.tool, task);
    case AnthropicToolType::Hosted:
      return task.ignore("tools." + tool["type"].text());
    case AnthropicToolType::Refused:
      tool["type"].refuse("is {}, which is not supported; give its functions as custom tools", tool["type"].text());
  }
}

}  // namespace ix
