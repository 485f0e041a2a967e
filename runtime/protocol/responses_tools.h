// The tools of OpenAI's /v1/responses, and the items that their calls come back as.
#pragma once

#include <limits>
#include <map>
#include <set>
#include <string>

#include "runtime/protocol/api_error.h"
#include "runtime/protocol/tool_input.h"

namespace ix {

struct ResponsesToolType {
  // Only OpenAI can run a hosted tool. Codex offers them unasked, so they are left out and not refused.
  enum Kind { Function, Custom, Namespace, Shell, LocalShell, ApplyPatch, ToolSearch, Hosted, NeedsVision };

  Kind kind;
  std::string_view types;
  BuiltInTool tool = {};
};

inline constexpr ResponsesToolType kResponsesToolTypes[] = {
    {ResponsesToolType::Function, "function"},
    {ResponsesToolType::Custom, "custom"},
    {ResponsesToolType::Namespace, "namespace"},
    {ResponsesToolType::Shell,
     "shell",
     {"Runs shell commands in order, and returns the output and the exit code of each.",
      R"({"properties": {"commands": {"type": "array", "items": {"type": "string"}}, "timeout_ms": {"type": "integer"},
          "max_output_length": {"type": "integer"}}, "required": ["commands"]})"}},
    {ResponsesToolType::LocalShell,
     "local_shell",
     {R"(Runs a program and returns its output. command is the program and its arguments, as in ["bash", "-c", "ls"].)",
      R"({"properties": {"command": {"type": "array", "items": {"type": "string"}},
          "working_directory": {"type": "string"}, "timeout_ms": {"type": "integer"},
          "env": {"type": "object", "additionalProperties": {"type": "string"}}}, "required": ["command"]})"}},
    {ResponsesToolType::ApplyPatch,
     "apply_patch",
     {"Creates, updates or deletes one file. For create_file, diff is the file's lines, each after a +. For "
      "update_file, each hunk of diff starts with a line @@, and its lines start with a space to stay, - to be removed "
      "or + to be added; give three unchanged lines around each change. delete_file takes no diff.",
      R"({"properties": {"type": {"type": "string", "enum": ["create_file", "update_file", "delete_file"]},
          "path": {"type": "string"}, "diff": {"type": "string"}}, "required": ["type", "path"]})"}},
    {ResponsesToolType::ToolSearch, "tool_search"},
    {ResponsesToolType::Hosted,
     "web_search web_search_2025_08_26 web_search_preview web_search_preview_2025_03_11 file_search code_interpreter "
     "image_generation mcp programmatic_tool_calling clock"},
    {ResponsesToolType::NeedsVision, "computer computer_use computer_use_preview video_read"},
};

// A model knows only functions, so a tool in a namespace gets a flat name, `namespace__tool`.
// A deferred tool is shown from the start.
class ResponsesTools {
 public:
  // Of a call, or of a tool that tool_choice names.
  static std::string flat_name(const Field& named) {
    return flat_name(named["namespace"].text_or(""), named["name"].text());
  }

  void add(const Field& tool, ApiTask& task, const std::string& name_space = {}) {
    const ResponsesToolType& type = row_for_type(tool, kResponsesToolTypes);
    const bool has_name = type.kind == Type::Function || type.kind == Type::Custom;
    if (!name_space.empty() && !has_name) tool["type"].refuse("must be function or custom inside a namespace");
    if (type.kind == Type::NeedsVision && task.sees_images())
      tool["type"].refuse("is {}, which is not supported; describe the tool as a function", tool["type"].text());
    if (type.kind == Type::NeedsVision)
      tool["type"].refuse("is {}, which needs a model that sees; leave the tool out", tool["type"].text());
    if (is_hosted(tool, type)) return task.ignore("tools." + tool["type"].text());
    if (type.kind == Type::Namespace) return add_namespace(tool, task);

    const std::string& own_name = has_name ? tool["name"].name() : tool["type"].text();
    const std::string name = flat_name(name_space, own_name);
    if (type.kind == Type::Custom) {
      add_custom_tool(name, tool, task);
    } else if (type.kind == Type::Function || type.kind == Type::ToolSearch) {
      add_function(name, tool, tool["parameters"], task);
    } else {
      task.add_tool(name, tool_description(tool, type.tool.description) + skills_of(tool), type.tool.schema(), false);
    }
    remember(name, {type.kind, name_space, own_name, task.tools.size() - 1}, tool, task);
  }

  // The flat names of the tools that an entry of tool_choice stands for.
  [[nodiscard]] std::set<std::string> chosen_by(const Field& entry) const {
    const ResponsesToolType& type = row_for_type(entry, kResponsesToolTypes, "function");
    if (type.kind == Type::Function || type.kind == Type::Custom) return {flat_name(entry)};
    if (type.kind == Type::Hosted) return {};
    if (type.kind != Type::Namespace) return {entry["type"].text()};
    const auto found = namespaces_.find(entry["name"].text());
    if (found == namespaces_.end()) entry["name"].refuse("is not among the namespaces");
    return found->second;
  }

  [[nodiscard]] bool is_function(const std::string& name) const { return find(name).kind == Type::Function; }
  [[nodiscard]] bool is_built_in(const std::string& name) const {
    return !is_function(name) && find(name).kind != Type::Custom;
  }

  // The members of an output item that say what is called, and with what.
  [[nodiscard]] Json call_item(const std::string& name, const std::string& arguments) const {
    const Tool tool = find(name);
    if (is_built_in(name))
      if (Json item = built_in_item(tool.kind, arguments); !item.is_null()) return item;
    Json item = {{"type", tool.kind == Type::Custom ? "custom_tool_call" : "function_call"}, {"name", tool.name}};
    if (!tool.name_space.empty()) item["namespace"] = tool.name_space;
    if (tool.kind == Type::Custom) {
      item["input"] = custom_input(arguments);
    } else {
      item["arguments"] = arguments;
    }
    return item;
  }

 private:
  using Type = ResponsesToolType;

  struct Tool {
    Type::Kind kind;
    std::string name_space, name;
    size_t index = 0;  // among the task's tools
  };

  static std::string flat_name(const std::string& name_space, const std::string& name) {
    return name_space.empty() || name_space.ends_with('_') ? name_space + name : name_space + "__" + name;
  }

  static bool is_hosted(const Field& tool, const Type& type) {
    if (type.kind == Type::Shell) return tool["environment"]["type"].text_or("local") != "local";
    if (type.kind == Type::ToolSearch) return !tool["execution"].is("client");
    return type.kind == Type::Hosted;
  }

  static std::string skills_of(const Field& tool) {
    std::string text;
    tool["environment"]["skills"].each([&](const Field& skill) {
      text += fmt::format("\nThe skill {} is in {}: {}", skill["name"].text(), skill["path"].text(),
                          skill["description"].text_or(""));
    });
    return text;
  }

  // A namespace's description goes once, before that of its first tool.
  void add_namespace(const Field& group, ApiTask& task) {
    const size_t first = task.tools.size();
    const std::string& name_space = group["name"].name();
    group["tools"].each([&](const Field& tool) { add(tool, task, name_space); });
    std::string description = group["description"].text_or("");
    if (description.empty() || task.tools.size() == first) return;
    Json& own = task.tools[first]["function"]["description"];
    append_line(description, own.get_ref<const std::string&>());
    own = std::move(description);
  }

  // A history may define a tool again, and the later definition counts.
  void remember(const std::string& name, const Tool& tool, const Field& definition, ApiTask& task) {
    if (!tool.name_space.empty()) namespaces_[tool.name_space].insert(name);
    const auto [known, is_new] = tools_.emplace(name, tool);
    if (is_new) return;
    if (known->second.kind != tool.kind || known->second.name_space != tool.name_space)
      definition.refuse("has the name '{:.64}', as another tool has; rename one of them", name);
    task.tools[known->second.index] = std::move(task.tools.back());
    task.tools.erase(tool.index);
  }

  [[nodiscard]] Tool find(const std::string& name) const {
    const auto found = tools_.find(name);
    return found != tools_.end() ? found->second : Tool{Type::Function, "", name};
  }

  // Null if the arguments do not fit the item. The call then stays a function call with them as they are: a client
  // must not run a command that has lost a part of what the model wrote.
  static Json built_in_item(Type::Kind kind, const std::string& arguments) try {
    const Json parsed = parse_json(arguments);
    const Field whole(&parsed);
    if (kind == Type::ToolSearch)
      return {{"type", "tool_search_call"}, {"execution", "client"}, {"arguments", whole.object()}};
    // A model that knows the API may wrap the arguments as the item does.
    const char* key = kind == Type::ApplyPatch ? "operation" : "action";
    const Field given = parsed.size() == 1 && whole[key] ? whole[key] : whole;
    Json item;
    if (kind == Type::Shell) {
      item = {{"type", "shell_call"}, {key, shell_action(given)}, {"environment", nullptr}};
    } else if (kind == Type::LocalShell) {
      item = {{"type", "local_shell_call"}, {key, local_shell_action(given)}};
    } else {
      item = {{"type", "apply_patch_call"}, {key, patch_operation(given)}};
    }
    for (const auto& argument : given.object().items())
      if (!item[key].contains(argument.key()) && !given[argument.key()].is_empty()) return nullptr;
    return item;
  } catch (const Error&) {
    return nullptr;
  }

  static Json texts_of(const Field& list) {
    list.each([](const Field& text) { std::ignore = text.text(); });
    return list.json();
  }

  static Json count_or_null(const Field& count) {
    return count ? Json(count.number(0, std::numeric_limits<int>::max())) : Json();
  }

  static Json shell_action(const Field& given) {
    const Field commands = given["commands"];
    return {{"commands", commands.is_text() ? Json::array({commands.text()}) : texts_of(commands)},
            {"timeout_ms", count_or_null(given["timeout_ms"])},
            {"max_output_length", count_or_null(given["max_output_length"])}};
  }

  static Json local_shell_action(const Field& given) {
    const Json env = given["env"] ? given["env"].object() : Json::object();
    for (const Json& value : env) std::ignore = Field(&value).text();
    return {{"type", "exec"},
            {"command", texts_of(given["command"])},
            {"working_directory", text_or_null(given["working_directory"].text_or(""))},
            {"timeout_ms", count_or_null(given["timeout_ms"])},
            {"env", env}};
  }

  static Json patch_operation(const Field& given) {
    const std::string& type = given["type"].text();
    if (!is_among(type, "create_file update_file delete_file")) given["type"].refuse("is no operation");
    Json operation = {{"type", type}, {"path", given["path"].text()}};
    if (type != "delete_file") operation["diff"] = given["diff"].text();
    return operation;
  }

  std::map<std::string, Tool> tools_;                        // by flat name
  std::map<std::string, std::set<std::string>> namespaces_;  // the flat names in each
};

}  // namespace ix
