// Reads a request's tool definitions, and the JSON Schemas of their parameters.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/json.h"

namespace ix {

// The value of `key`, or JSON null if there is none.
inline const Json& json_member(const Json& object, std::string_view key) {
  static const Json none;
  const auto found = object.find(std::string(key));
  return found == object.end() ? none : *found;
}

// A tool's function, with every key that chat templates rely on, and no other.
inline Json tool_function(const Json& tool) {
  const Json& function = json_member(tool, "function");
  const Json& name = json_member(function, "name");
  const Json& description = json_member(function, "description");
  if (!name.is_string()) fail("a tool has no function.name; give it one");
  Json parameters = json_member(function, "parameters");
  if (!parameters.is_object()) parameters = Json::object();
  if (!parameters.contains("type")) parameters["type"] = "object";
  if (!json_member(parameters, "properties").is_object()) parameters["properties"] = Json::object();
  return {
      {"name", name}, {"description", description.is_string() ? description : Json("")}, {"parameters", parameters}};
}

// The schema of each tool's parameters, by the tool's name.
using ToolSchemas = std::shared_ptr<const std::map<std::string, Json>>;

// `tools` is in the format of OpenAI's chat completions.
inline ToolSchemas schemas_of(const Json& tools) {
  std::map<std::string, Json> schemas;
  for (const Json& tool : tools) {
    Json function = tool_function(tool);
    schemas[function["name"].get<std::string>()] = std::move(function["parameters"]);
  }
  return std::make_shared<const std::map<std::string, Json>>(std::move(schemas));
}

// Resolves a $ref that is a JSON pointer into `document`. Null if that fails.
inline const Json* schema_at(const Json& reference, const Json& document) {
  if (!reference.is_string() || !reference.get_ref<const std::string&>().starts_with('#')) return nullptr;
  try {
    return &document.at(Json::json_pointer(reference.get<std::string>().substr(1)));
  } catch (const Json::exception&) {
    return nullptr;
  }
}

// A schema and all that it leads to by $ref, anyOf, oneOf and allOf, each once.
inline std::vector<const Json*> schema_branches(const Json& schema, const Json& document) {
  std::vector<const Json*> branches;
  std::set<const Json*> seen;
  const auto add = [&](const Json& branch) {
    if (branch.is_object() && seen.insert(&branch).second) branches.push_back(&branch);
  };
  add(schema);
  for (size_t done = 0; done < branches.size(); ++done) {  // `branches` grows
    const Json& branch = *branches[done];
    for (const char* key : {"anyOf", "oneOf", "allOf"})
      for (const Json& each : json_member(branch, key)) add(each);
    if (const Json* target = schema_at(json_member(branch, "$ref"), document)) add(*target);
  }
  return branches;
}

// The names of an object's properties, in any of its branches.
inline std::set<std::string> declared_properties(const Json& schema) {
  std::set<std::string> names;
  for (const Json* branch : schema_branches(schema, schema))
    for (const auto& each : json_member(*branch, "properties").items()) names.insert(each.key());
  return names;
}

// JSON Schema's name for a value's type.
inline std::string schema_type(const Json& value) { return value.is_number_integer() ? "integer" : value.type_name(); }

// The types that a schema allows; none if it does not say.
inline std::set<std::string> schema_types(const Json& schema, const Json& document) {
  std::set<std::string> types;
  for (const Json* branch : schema_branches(schema, document)) {
    for (const Json& type : json_member(*branch, "type"))  // a lone value iterates over itself
      if (type.is_string()) types.insert(type.get<std::string>());
    for (const Json& value : json_member(*branch, "enum")) types.insert(schema_type(value));
    if (branch->contains("const")) types.insert(schema_type((*branch)["const"]));
  }
  if (types.contains("number")) types.insert("integer");
  return types;
}

}  // namespace ix
