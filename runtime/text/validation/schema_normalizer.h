// Rewrites a JSON Schema of any draft as a plain one of draft 2020-12.
//
// Real schemas mix drafts, and name none or a misspelt one. A validator that followed one draft would ignore the other
// drafts' keywords, and so accept outputs that violate them.
#pragma once

#include <cmath>
#include <set>

#include "runtime/text/grammar/json_schema/formats.h"
#include "runtime/text/grammar/json_schema/references.h"
#include "runtime/text/validation/pattern_matcher.h"

namespace ix::validation {

class SchemaNormalizer {
 public:
  using Output = nlohmann::json;  // unlike Json, which keeps key order, it finds a key without a linear search

  // Throws Error if a keyword has a value of the wrong kind, or a reference leads nowhere.
  static Output of(const Json& document) {
    SchemaNormalizer normalizer(document);
    Output root = normalizer.reference_to(document);
    // jsoncons 1.3 registers a schema of `patternProperties` under its parent's URI. Wrapping each target in `allOf`
    // keeps it from being such a parent.
    for (size_t i = 0; i < normalizer.targets_.size(); ++i)
      root["$defs"][std::to_string(i)]["allOf"].push_back(normalizer.rewrite(*normalizer.targets_[i]));
    return root;
  }

 private:
  using Names = std::set<std::string_view>;

  explicit SchemaNormalizer(const Json& document) : references_(document) {}

  static void expect(bool holds, std::string_view keyword, std::string_view what) {
    if (!holds) fail("the schema's '{}' must be {}", keyword, what);
  }

  Output reference_to(const Json& target) {
    const auto [entry, is_new] = numbers_.try_emplace(&target, targets_.size());
    if (is_new) targets_.push_back(&target);
    return {{"$ref", fmt::format("#/$defs/{}", entry->second)}};
  }

  Output rewrite(const Json& schema) {
    if (schema.is_boolean()) return schema.get<bool>();
    if (!schema.is_object())
      fail("a schema must be an object, true or false, but one is of type {}", schema.type_name());
    Output out = Output::object();
    const bool only_reference = references_.ignores_siblings(schema);
    for (const auto& [keyword, value] : schema.get_ref<const Json::object_t&>()) {
      if (only_reference && keyword != "$ref") continue;
      // Schema generators write null for a keyword that they have not set.
      if (value.is_null() && keyword != "const") continue;
      add_reference(schema, keyword, value, out);
      add_subschemas(schema, keyword, value, out);
      add_assertion(schema, keyword, value, out);
    }
    return out;
  }

  void add_reference(const Json& schema, const std::string& keyword, const Json& value, Output& out) {
    if (std::ranges::count(gbnf::References::kKeywords, keyword) == 0) return;
    expect(value.is_string(), keyword, "a string");
    const std::string& uri = gbnf::text_of(value);
    if (const Json* target = references_.resolve(schema, keyword, uri)) {
      out["allOf"].push_back(reference_to(*target));
    } else if (uri.starts_with("http://json-schema.org/draft-0") || uri.starts_with("https://json-schema.org/draft/")) {
      out["allOf"].push_back({{"$ref", uri}});  // jsoncons has the drafts' own schemas built in
    } else {
      fail("the schema's '{}' to '{:.80}' is not one place in this schema; copy its target into '$defs'", keyword, uri);
    }
  }

  void add_subschemas(const Json& schema, const std::string& keyword, const Json& value, Output& out) {
    static const Names single{"not",
                              "if",
                              "then",
                              "else",
                              "contains",
                              "propertyNames",
                              "additionalProperties",
                              "unevaluatedProperties",
                              "unevaluatedItems"};
    static const Names lists{"allOf", "anyOf", "oneOf", "prefixItems"};
    static const Names maps{"properties", "patternProperties", "dependentSchemas", "dependentRequired", "dependencies"};
    if (keyword == "items" && value.is_array()) {
      if (!schema.contains("prefixItems")) add_subschemas(schema, "prefixItems", value, out);
      if (schema.contains("additionalItems")) out["items"] = rewrite(schema["additionalItems"]);
    } else if (keyword == "items" || single.contains(keyword)) {
      out[keyword] = rewrite(value);
    } else if (lists.contains(keyword)) {
      expect(value.is_array(), keyword, "an array of schemas");
      if (!out.contains(keyword)) out[keyword] = Output::array();
      for (const Json& each : value) out[keyword].push_back(rewrite(each));
    } else if (maps.contains(keyword)) {
      expect(value.is_object(), keyword, "an object");
      const bool is_dependency = keyword.starts_with("depend");
      for (const auto& [name, each] : value.get_ref<const Json::object_t&>()) {
        if (!is_dependency) {
          out[keyword][name] = rewrite(each);
        } else if (each.is_array()) {
          out["allOf"].push_back({{"dependentRequired", {{name, names(keyword, each)}}}});
        } else {
          out["allOf"].push_back({{"dependentSchemas", {{name, rewrite(each)}}}});
        }
      }
    }
  }

  static void add_assertion(const Json& schema, const std::string& keyword, const Json& value, Output& out) {
    static const Names counts{"minLength",     "maxLength",     "minItems",    "maxItems",
                              "minProperties", "maxProperties", "minContains", "maxContains"};
    if (counts.contains(keyword)) {
      const bool is_whole = value.is_number() && std::trunc(value.get<double>()) == value.get<double>();
      expect(is_whole && value >= 0, keyword, "a whole number that is not negative");
      out[keyword] = int(std::min<double>(value.get<double>(), gbnf::kUnbounded));
    } else if (keyword == "minimum" || keyword == "maximum") {
      expect(value.is_number(), keyword, "a number");
      // In draft 4, the exclusive keywords are flags.
      const char* exclusive = keyword == "minimum" ? "exclusiveMinimum" : "exclusiveMaximum";
      out[schema.value(exclusive, Json()) == true ? exclusive : keyword] = Output(value);
    } else if (keyword == "exclusiveMinimum" || keyword == "exclusiveMaximum") {
      expect(value.is_number() || value.is_boolean(), keyword, "a number");
      if (value.is_number()) out[keyword] = Output(value);
    } else if (keyword == "multipleOf" || keyword == "divisibleBy") {
      expect(value.is_number() && value > 0, keyword, "a number above 0");
      out["allOf"].push_back({{"multipleOf", Output(value)}});
    } else if (keyword == "required") {
      if (value != false) out[keyword] = names(keyword, value);  // draft 3's `false` asks for nothing
    } else if (keyword == "type") {
      add_type(value, out);
    } else if (keyword == "format") {
      expect(value.is_string(), keyword, "a string");
      add_format(schema, gbnf::text_of(value), out);
    } else if (keyword == "const" || keyword == "enum" || keyword == "pattern" || keyword == "uniqueItems") {
      expect(keyword != "enum" || value.is_array(), keyword, "an array");
      expect(keyword != "pattern" || value.is_string(), keyword, "a string");
      expect(keyword != "uniqueItems" || value.is_boolean(), keyword, "true or false");
      out[keyword] = Output(value);
    } else if (keyword == "extends" || keyword == "disallow") {
      fail("the schema's '{}' is from draft 3; write it with 'allOf' or 'not'", keyword);
    }
  }

  static Output names(std::string_view keyword, const Json& list) {
    const auto is_name = [](const Json& name) { return name.is_string(); };
    expect(list.is_array() && std::all_of(list.begin(), list.end(), is_name), keyword, "an array of property names");
    return Output(list);
  }

  static void add_type(const Json& value, Output& out) {
    static const Names known{"null", "boolean", "integer", "number", "string", "array", "object"};
    Output types = Output::array();
    for (const Json& name : value) {  // a lone value iterates over itself
      if (name == "any") return;
      expect(name.is_string() && known.contains(gbnf::text_of(name)), "type",
             "null, boolean, integer, number, string, array or object");
      types.push_back(gbnf::text_of(name));
    }
    if (std::count(types.begin(), types.end(), "integer") == 0) {
      out["type"] = types;
      return;
    }
    // To jsoncons, a whole number beyond 64 bits is no integer.
    out["allOf"].push_back({{"if", {{"type", "number"}, {"multipleOf", 1}}}, {"else", {{"type", types}}}});
  }

  // The grammar's regex for the format is tried first, since jsoncons lacks some formats and rejects values such as
  // 0.0.0.0. Where that regex leaves out rare forms, jsoncons's check of the format in `wider` may still accept them.
  static void add_format(const Json& schema, const std::string& name, Output& out) {
    static const std::map<std::string, std::string> wider{{"time", "time"},
                                                          {"date-time", "date-time"},
                                                          {"email", "email"},
                                                          {"regex", "regex"},
                                                          {"uri-reference", "uri-reference"},
                                                          {"iri-reference", "uri-reference"},
                                                          {"uri", "uri"},
                                                          {"idn-email", "email"},
                                                          {"iri", "uri"}};
    const auto format = gbnf::formats().find(name);
    if (format == gbnf::formats().end()) return;
    if (name == "time" && schema.contains("pattern")) return;  // as in the grammar, for Zod
    Output check{{"pattern", fmt::format("{}{})^({})$", PatternMatcher::kFormatMark, name, format->second.pattern)},
                 {"maxLength", format->second.max_length}};
    if (wider.contains(name)) check = {{"if", check}, {"else", {{"format", wider.at(name)}}}};
    out["allOf"].push_back(std::move(check));
  }

  gbnf::References references_;
  std::vector<const Json*> targets_;
  std::unordered_map<const Json*, size_t> numbers_;
};

}  // namespace ix::validation
