// A task as the APIs fill it in: with what only a reply needs, and with readers for the fields that dialects share.
#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "runtime/session/fields.h"
#include "runtime/session/task.h"
#include "runtime/text/grammar/json_schema/schema_to_gbnf.h"

namespace ix {

struct ApiTask : Task {
  explicit ApiTask(Task defaults) : Task(std::move(defaults)) {}

  bool stream = false;
  std::string ignored;  // the request's unknown fields and hosted tools, as a list that is safe in a header

  void ignore(std::string name) {
    constexpr size_t kMaxNameBytes = 64, kMaxListBytes = 1024;
    if (ignored.size() > kMaxListBytes) return;
    name.resize(std::min(name.size(), kMaxNameBytes));
    for (char& byte : name)
      if (byte <= ' ' || byte > '~' || byte == ',') byte = '?';
    ignored.append(ignored.empty() ? "" : ", ").append(name);
  }

  void add_tool(const std::string& name, const std::string& description, const Json& parameters, bool strict) {
    Json function = {{"name", name}, {"description", description}, {"parameters", parameters}};
    if (parameters.is_null()) function["parameters"] = {{"type", "object"}, {"properties", Json::object()}};
    if (strict) function["strict"] = true;
    tools.push_back({{"type", "function"}, {"function", std::move(function)}});
  }

  void set_tool_choice(const Field& mode) {
    const std::string name = mode.text_or("auto");
    if (name == "auto") {
      tool_choice = ToolChoice::Auto;
    } else if (name == "none") {
      tool_choice = ToolChoice::None;
    } else if (name == "required" || name == "any") {
      tool_choice = ToolChoice::Required;
    } else {
      mode.refuse("cannot be '{:.40}'", name);
    }
  }

  void force_call(const std::string& name) {
    tool_choice = ToolChoice::Required;
    allowed_tools = {name};
    parallel_calls = false;
  }

  // `list` is the field that named the tools, for the error.
  void allow_only(std::set<std::string> names, const Field& list) {
    if (names.empty() && tool_choice == ToolChoice::Required) list.refuse("has no tool that the model can call");
    if (names.empty()) tool_choice = ToolChoice::None;
    allowed_tools = std::move(names);
  }

  void set_grammar(std::string gbnf) {
    grammar = std::move(gbnf);
    schema = nullptr;
  }

  // Every schema is as good as strict: what the grammar cannot enforce is checked in the finished answer.
  void set_schema(const Field& field) {
    schema = field.json();
    try {
      grammar = schema_to_gbnf(schema, false);
    } catch (const Error& error) {
      field.refuse("cannot be used: {}", error.what());
    }
  }

  // `details` has the schema: in chat completions it is inside `format`, and elsewhere it is `format` itself.
  void set_format(const Field& format, const Field& details) {
    const std::string type = format ? format["type"].text() : "text";
    if (type == "text") return;
    if (type != "json_object" && type != "json_schema")
      format["type"].refuse("must be text, json_object or json_schema");
    if (const Field given = details["schema"] | format["schema"]; given || type == "json_schema")
      return set_schema(given);
    const Json any_object = {{"type", "object"}};
    set_schema(Field(&any_object));
  }

  void set_effort(const Field& effort) {
    if (effort.is("none") || effort.is("minimal")) {
      reasoning = false;
    } else if (effort && !effort.is("")) {
      variables["reasoning_effort"] = effort.text();
    }
  }
};

}  // namespace ix
