// Rewrites a tool's schema so that a chat template shows all of it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/tools/schema_probe.h"
#include "runtime/text/utf8.h"

namespace ix {

// Templates that print a schema as JSON get it as it is. The others know a few keywords, so references are replaced by
// what they refer to, and whatever would still be left out is added as JSON to the nearest description that is shown.
// Only the prompt changes: grammars and the parser of calls work from the request's own schema.
class SchemaFitter {
 public:
  SchemaFitter(SchemaProbe& probe, SchemaProbe::Render render) : probe_(probe), render_(std::move(render)) {}

  // `function` is as tool_function() gives it.
  void fit(Json& function) {
    Json& parameters = function["parameters"];
    const bool prints_json = shows("", parameters, "pattern") && shows("p", {{"type", "string"}}, "pattern");
    if (prints_json) return;
    document_ = parameters;
    bytes_left_ = kMaxGrowth * json_text(document_).size();
    for (const char* key : kDefinitions) parameters.erase(key);
    parameters.erase("title");
    Json hidden = fit_schema(parameters, "");
    // What is left of references is recursive, or would have made the prompt too long.
    if (json_text(parameters).find("\"$ref\"") != std::string::npos)
      for (const char* key : kDefinitions)
        if (document_.contains(key)) hidden[key] = document_[key];
    describe(function, hidden);
  }

 private:
  static constexpr const char* kDefinitions[] = {"$defs", "definitions"};
  static constexpr size_t kMaxGrowth = 8;  // references to references can double a schema at every level
  static constexpr size_t kMaxDepth = 5;   // what is deeper is shown as JSON

  bool shows(std::string_view path, const Json& schema, std::string_view keyword) {
    return probe_.shows(render_, path, schema, keyword);
  }

  static void describe(Json& described, const Json& hidden) {
    if (hidden.empty()) return;
    const Json& given = json_member(described, "description");
    const std::string words = given.is_string() ? given.get<std::string>() : "";
    described["description"] = fmt::format("{}{}JSON Schema: {}", words, words.empty() ? "" : " ", spaced_json(hidden));
  }

  // Returns the part that the template will leave out, for want of a description to put it in.
  Json fit_schema(Json& schema, const std::string& path) {
    Json hidden = Json::object();
    if (!schema.is_object()) return hidden;
    const size_t outer_references = open_references_.size();
    while (inline_reference(schema) || merge_single_branch(schema)) continue;
    spell_out_type(schema);
    std::vector<std::string> keywords;
    for (const auto& each : schema.items())
      if (!says_nothing(each.key(), each.value())) keywords.push_back(each.key());
    for (const std::string& keyword : keywords)
      if (Json part = hidden_part(schema, keyword, path); !part.is_discarded()) hidden[keyword] = std::move(part);
    open_references_.resize(outer_references);
    // Without this, Gemma 4's template takes an object's keywords for its properties.
    if (json_member(schema, "type") == "object" && !schema.contains("properties"))
      schema["properties"] = Json::object();
    if (hidden.empty() || path.empty() || !shows(path, schema, "description")) return hidden;
    describe(schema, hidden);
    return Json::object();
  }

  // A discarded value if the template shows all of it.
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
    Json hidden = keyword == "items" ? fit_schema(value, path + SchemaProbe::kToItems) : fit_properties(value, path);
    return hidden.empty() ? none : hidden;
  }

  Json fit_properties(Json& properties, const std::string& path) {
    Json fitted = Json::object();
    Json hidden = Json::object();
    for (auto& [name, schema] : properties.get_ref<Json::object_t&>()) {
      if (restates(json_member(schema, "title"), name)) schema.erase("title");
      if (Json part = fit_schema(schema, path + SchemaProbe::kToProperty); !part.empty())
        hidden[name] = std::move(part);
      // The mark makes it another name for the template, and is dropped from the prompt.
      fitted[probe_.hides_property_named(render_, name) ? name + kOwnTag : name] = std::move(schema);
    }
    properties = std::move(fitted);
    return hidden;
  }

  // A list of properties already reads as complete.
  static bool says_nothing(std::string_view keyword, const Json& value) {
    if (keyword == "additionalProperties" || keyword == "nullable") return value == false;
    if (keyword == "properties" || keyword == "required" || keyword == "items") return value.empty();
    return is_among_names(keyword, "type $schema $id $comment");
  }

  // Pydantic gives max_count the title "Max Count".
  static bool restates(const Json& title, const std::string& name) {
    return title.is_string() &&
           replaced(ascii_lowercase(title.get<std::string>()), " ", "_") == replaced(ascii_lowercase(name), " ", "_");
  }

  // Replaces `keyword` by the keywords of `more`, unless they clash with the schema's own. Its own words come first.
  static bool merge(Json& schema, const char* keyword, const Json& more) {
    if (!more.is_object()) return false;
    for (const auto& each : more.items()) {
      const bool is_annotation = is_among_names(each.key(), "title description default");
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
    if (!reference.is_string() || bytes_left_ == 0 || open_references_.size() > 4 * kMaxDepth) return false;
    const Json* target = schema_at(reference, document_);
    if (target == nullptr || target == &document_ || std::ranges::count(open_references_, target) > 0) return false;
    bytes_left_ -= std::min(bytes_left_, json_text(*target).size());
    open_references_.push_back(target);
    return merge(schema, "$ref", *target);
  }

  void inline_all_references(Json& value) {
    if (!value.is_structured() || depth_ > 4 * kMaxDepth) return;
    const size_t outer_references = open_references_.size();
    while (inline_reference(value)) continue;
    ++depth_;
    for (Json& inner : value) inline_all_references(inner);
    --depth_;
    open_references_.resize(outer_references);
  }

  // allOf with one branch, and anyOf or oneOf with one branch and null.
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

  // Templates look for an enum, properties or items only beside the one type that has them.
  static void spell_out_type(Json& schema) {
    if (json_member(schema, "const").is_string() && !schema.contains("enum")) {
      schema["enum"] = Json::array({schema["const"]});
      schema.erase("const");
    }
    const Json& choices = json_member(schema, "enum");
    const bool has_words = choices.is_array() && !choices.empty() && std::ranges::all_of(choices, &Json::is_string);
    const char* implied = has_words                       ? "string"
                          : schema.contains("properties") ? "object"
                          : schema.contains("items")      ? "array"
                                                          : nullptr;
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
