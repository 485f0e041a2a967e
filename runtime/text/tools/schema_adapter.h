// Rewrites a tool's JSON Schema so that a chat template renders all of it into the prompt.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/text/text_run.h"
#include "runtime/text/tools/schema_probe.h"
#include "runtime/text/utf8.h"

namespace ix {

// Templates that print a schema as JSON get it unchanged. The others know only a few keywords, so references are
// inlined, and whatever would still be hidden is appended as JSON to the nearest description that is shown. Only the
// prompt changes: grammars and the tool call parser work from the request's own schema.
class ToolSchemaAdapter {
 public:
  ToolSchemaAdapter(SchemaProbe& probe, SchemaProbe::Render render) : probe_(probe), render_(std::move(render)) {}

  // `function` comes from tool_function().
  void adapt(Json& function) {
    Json& parameters = function["parameters"];
    const bool prints_json = shows("", parameters, "pattern") && shows("p", {{"type", "string"}}, "pattern");
    if (prints_json) return;
    document_ = parameters;
    bytes_left_ = kMaxGrowth * json_text(document_).size();
    for (const char* key : kDefinitions) parameters.erase(key);
    parameters.erase("title");
    Json hidden = adapt_schema(parameters, "");
    // Any reference that is left is recursive, or would have made the prompt too long.
    if (json_text(parameters).find("\"$ref\"") != std::string::npos)
      for (const char* key : kDefinitions)
        if (document_.contains(key)) hidden[key] = document_[key];
    append_to_description(function, hidden);
  }

 private:
  static constexpr const char* kDefinitions[] = {"$defs", "definitions"};
  static constexpr size_t kMaxGrowth = 8;  // references to references can double a schema at every level
  static constexpr size_t kMaxDepth = 5;   // anything deeper is shown as JSON
  static constexpr size_t kMaxInliningDepth = 20;

  bool shows(std::string_view path, const Json& schema, std::string_view keyword) {
    return probe_.shows(render_, path, schema, keyword);
  }

  static void append_to_description(Json& described, const Json& hidden) {
    if (hidden.empty()) return;
    const Json& given = json_member(described, "description");
    const std::string description = given.is_string() ? given.get<std::string>() : "";
    described["description"] =
        fmt::format("{}{}JSON Schema: {}", description, description.empty() ? "" : " ", spaced_json(hidden));
  }

  // Returns the part that stays hidden because no description at this level is shown.
  Json adapt_schema(Json& schema, const std::string& path) {
    Json hidden = Json::object();
    if (!schema.is_object()) return hidden;
    const size_t outer_references = open_references_.size();
    while (inline_reference(schema) || merge_single_branch(schema)) continue;
    make_type_explicit(schema);
    std::vector<std::string> keywords;
    for (const auto& each : schema.items())
      if (!is_redundant(each.key(), each.value())) keywords.push_back(each.key());
    for (const std::string& keyword : keywords)
      if (Json part = hidden_part(schema, keyword, path); !part.is_discarded()) hidden[keyword] = std::move(part);
    open_references_.resize(outer_references);
    // Without this, Gemma 4's template takes an object's keywords for its properties.
    if (json_member(schema, "type") == "object" && !schema.contains("properties"))
      schema["properties"] = Json::object();
    if (hidden.empty() || path.empty() || !shows(path, schema, "description")) return hidden;
    append_to_description(schema, hidden);
    return Json::object();
  }

  // The part of the keyword's value that the template hides, or a discarded value if there is none.
  Json hidden_part(Json& schema, const std::string& keyword, const std::string& path) {
    Json& value = schema[keyword];
    Json none(Json::value_t::discarded);
    const bool has_schemas = (keyword == "properties" || keyword == "items") && value.is_object();
    const bool is_tuple = keyword == "items" && !value.is_object();
    if (is_tuple || !shows(path, schema, keyword) || (has_schemas && path.size() >= kMaxDepth)) {
      inline_all_references(value);
      return value;
    }
    if (!has_schemas) return none;
    Json hidden =
        keyword == "items" ? adapt_schema(value, path + SchemaProbe::kToItems) : adapt_properties(value, path);
    return hidden.empty() ? none : hidden;
  }

  Json adapt_properties(Json& properties, const std::string& path) {
    Json adapted = Json::object();
    Json hidden = Json::object();
    for (auto& [name, schema] : properties.get_ref<Json::object_t&>()) {
      if (restates(json_member(schema, "title"), name)) schema.erase("title");
      if (Json part = adapt_schema(schema, path + SchemaProbe::kToProperty); !part.empty())
        hidden[name] = std::move(part);
      // With a mark, the template does not take the name for a keyword. The mark is dropped after rendering.
      adapted[probe_.hides_property_named(render_, name) ? name + kTrustMark : name] = std::move(schema);
    }
    properties = std::move(adapted);
    return hidden;
  }

  // Keywords that the model need not see. A list of properties already reads as complete, for example.
  static bool is_redundant(std::string_view keyword, const Json& value) {
    if (keyword == "additionalProperties" || keyword == "nullable") return value == false;
    if (keyword == "properties" || keyword == "required" || keyword == "items") return value.empty();
    return is_among(keyword, "type $schema $id $comment");
  }

  // Pydantic gives max_count the title "Max Count".
  static bool restates(const Json& title, const std::string& name) {
    return title.is_string() &&
           replaced(ascii_lowercase(title.get<std::string>()), " ", "_") == replaced(ascii_lowercase(name), " ", "_");
  }

  // Replaces `keyword` by the keywords of `more`, unless they conflict with the schema's own. Descriptions are joined.
  static bool merge(Json& schema, const char* keyword, const Json& more) {
    if (!more.is_object()) return false;
    for (const auto& each : more.items()) {
      const bool is_annotation = is_among(each.key(), "title description default");
      const Json& own = json_member(schema, each.key());
      if (!is_annotation && each.key() != keyword && !own.empty() && own != each.value()) return false;
    }
    const Json added = more;  // NOLINT(performance-unnecessary-copy-initialization): it may be part of `schema`
    schema.erase(keyword);
    for (const auto& each : added.items()) {
      Json& own = schema[each.key()];
      if (own.empty()) {
        own = each.value();
      } else if (each.key() == "description" && own.is_string() && each.value().is_string() && own != each.value()) {
        own = own.get<std::string>() + ' ' + each.value().get<std::string>();
      }
    }
    return true;
  }

  bool inline_reference(Json& schema) {
    const Json reference = json_member(schema, "$ref");
    if (!reference.is_string() || bytes_left_ == 0 || open_references_.size() > kMaxInliningDepth) return false;
    const Json* target = schema_at(reference, document_);
    if (target == nullptr || target == &document_ || std::ranges::count(open_references_, target) > 0) return false;
    bytes_left_ -= std::min(bytes_left_, json_text(*target).size());
    open_references_.push_back(target);
    return merge(schema, "$ref", *target);
  }

  void inline_all_references(Json& value) {
    if (!value.is_structured() || depth_ > kMaxInliningDepth) return;
    const size_t outer_references = open_references_.size();
    while (inline_reference(value)) continue;
    ++depth_;
    for (Json& inner : value) inline_all_references(inner);
    --depth_;
    open_references_.resize(outer_references);
  }

  // Flattens allOf, anyOf or oneOf if it has one branch, or one branch and null.
  static bool merge_single_branch(Json& schema) {
    const Json null_type{{"type", "null"}};
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      const Json& branches = json_member(schema, keyword);
      if (!branches.is_array()) continue;
      if (branches.size() == 1 && merge(schema, keyword, branches[0])) return true;
      const bool is_optional = branches.size() == 2 && std::ranges::count(branches, null_type) == 1;
      if (!is_optional || !merge(schema, keyword, branches[branches[0] == null_type ? 1 : 0])) continue;
      schema["nullable"] = true;
      return true;
    }
    return false;
  }

  // Templates look for `enum`, `properties` or `items` only beside the matching `type`.
  static void make_type_explicit(Json& schema) {
    if (json_member(schema, "const").is_string() && !schema.contains("enum")) {
      schema["enum"] = Json::array({schema["const"]});
      schema.erase("const");
    }
    const Json& choices = json_member(schema, "enum");
    const bool has_strings = choices.is_array() && !choices.empty() && std::ranges::all_of(choices, &Json::is_string);
    const char* implied = nullptr;
    if (schema.contains("items")) implied = "array";
    if (schema.contains("properties")) implied = "object";
    if (has_strings) implied = "string";
    if (implied == nullptr) return;
    const Json& type = json_member(schema, "type");
    const bool is_optional = type == Json::array({implied, "null"}) || type == Json::array({"null", implied});
    if (type.is_null() || is_optional) schema["type"] = implied;
    if (is_optional) schema["nullable"] = true;
  }

  SchemaProbe& probe_;
  SchemaProbe::Render render_;
  Json document_;
  std::vector<const Json*> open_references_;
  size_t bytes_left_ = 0;
  size_t depth_ = 0;  // of inline_all_references
};

}  // namespace ix
