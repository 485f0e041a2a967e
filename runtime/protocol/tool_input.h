// What the dialects share in reading tools. A model knows only functions, so every kind of tool becomes one.
#pragma once

#include <algorithm>
#include <string>

#include "runtime/protocol/api_task.h"
#include "runtime/protocol/content_parts.h"

namespace ix {

// The description, with what else a definition tells the model.
inline std::string tool_description(const Field& tool, std::string description = {}) {
  if (const Field callers = tool["allowed_callers"];
      callers.is_list() && std::ranges::count(callers.json(), "direct") == 0)
    callers.refuse("must include direct, since no code runs here that could call the tool");
  append_line(description, tool["description"].text_or(""));
  tool["input_examples"].each(
      [&](const Field& example) { append_line(description, "Example input: " + json_text(example.json())); });
  if (const Field schema = tool["output_schema"]; !schema.is_empty())
    append_line(description, "The result has this schema: " + json_text(schema.json()));
  return description;
}

inline void add_function(const std::string& name, const Field& tool, const Field& parameters, ApiTask& task) {
  if (!parameters)
    refuse_members(tool, "parameters input_schema inputSchema schema",
                   "a tool's schema goes in parameters, or for Anthropic's API in input_schema");
  task.add_tool(name, tool_description(tool), parameters ? parameters.object() : Json(), tool["strict"].flag());
}

// A custom tool takes free text, which becomes a function's single argument.
inline void add_custom_tool(const std::string& name, const Field& tool, ApiTask& task) {
  std::string description = tool_description(tool);
  Json parameters = parse_json(R"({"type":"object","properties":{"input":{"type":"string"}},"required":["input"]})");
  const Field grammar = tool["format"]["grammar"] | tool["format"];
  if (grammar["definition"]) description += "\nThe input follows this grammar:\n" + grammar["definition"].text();
  const bool is_regex = grammar["syntax"].is("regex");
  if (is_regex) parameters["properties"]["input"]["pattern"] = "^(?:" + grammar["definition"].text() + ")$";
  task.add_tool(name, description, parameters, is_regex || tool["strict"].flag());
}

inline std::string custom_arguments(const Field& input) { return json_text({{"input", input.text()}}); }

// If the model did not wrap it as it was told to, it is passed on as it came.
inline std::string custom_input(const std::string& arguments) try {
  const Json wrapped = parse_json(arguments);
  return wrapped.size() == 1 ? Field(&wrapped)["input"].text() : arguments;
} catch (const Error&) {
  return arguments;
}

// A tool that an API defines, and that the client runs. Its maker's models are trained on it; others need a
// description.
struct BuiltInTool {
  const char* description = "";
  const char* parameters = "{}";  // a schema without its type, which is object

  [[nodiscard]] Json schema() const {
    Json all = {{"type", "object"}};
    all.update(parse_json(parameters));
    return all;
  }
};

// What a hosted tool's record holds, less the ciphertext and the files, which would only fill the context.
inline Json readable_part(const Json& record) {
  if (!record.is_structured()) return record;
  if (record.is_object() && record.contains("type") && record["type"] == "base64")
    return "[an attachment that this model cannot see]";
  Json readable = record.is_array() ? Json::array() : Json::object();
  for (const auto& item : record.items()) {
    if (record.is_array()) {
      readable.push_back(readable_part(item.value()));
    } else if (!item.value().is_null() && !item.key().starts_with("encrypted_")) {
      readable[item.key()] = readable_part(item.value());
    }
  }
  return readable;
}

inline std::string record_text(const Field& record) {
  if (!record || record.is_text()) return record.text_or("");
  return json_text(readable_part(record.json()));
}

}  // namespace ix
