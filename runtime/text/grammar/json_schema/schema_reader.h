// Combines the keywords of several JSON Schemas that one value must all satisfy: its types, bounds, properties and
// items.
#pragma once

#include <optional>
#include <set>

#include "runtime/text/grammar/json_schema/numerals.h"
#include "runtime/text/grammar/json_schema/pattern_parser.h"
#include "runtime/text/grammar/json_schema/schema_document.h"

namespace ix::gbnf {

// The functions take schemas that have been through expand().
class SchemaReader : public SchemaDocument {
 public:
  SchemaReader(const Json& document, bool strict, WorkBudget& budget, Terms& terms)
      : SchemaDocument(document, strict, budget), terms_(terms) {}

  // Throws Unsupported. See PatternParser for `wide`.
  Term pattern(const std::string& text, bool wide = false) {
    budget_.spend(8 + text.size() / 8);
    const auto known = patterns_.find({text, wide});
    if (known != patterns_.end()) return known->second;
    const Term term = PatternParser(terms_, text).parse(wide);
    patterns_[{text, wide}] = term;
    return term;
  }

  // The tightest values of a pair of keywords such as minItems and maxItems.
  std::pair<int, int> bounds(const Schemas& schemas, const char* min_keyword, const char* max_keyword) {
    const auto count = [](const Json* value) { return int(std::clamp<double>(value->get<double>(), 0, kUnbounded)); };
    int min = 0;
    int max = kUnbounded;
    for (const Json* value : lookup(schemas, min_keyword, kInteger)) min = std::max(min, count(value));
    for (const Json* value : lookup(schemas, max_keyword, kInteger)) max = std::min(max, count(value));
    return {min, max};
  }

  unsigned types(const Schemas& schemas) {
    unsigned allowed = kAnyType;
    for (const Json* schema : schemas)
      if (schema->is_boolean()) return 0;  // it is `false`, since expand() drops `true`
    for (const Json* set : lookup(schemas, kTypeSet)) allowed &= set->get<unsigned>();
    for (const Json* type : lookup(schemas, "type", kString | kArray)) {
      unsigned listed = 0;
      for (const Json& name : *type) listed |= type_named(name);  // a lone value iterates over itself
      allowed &= listed;
    }
    return allowed;
  }

  // The values that `enum` and `const` allow, keyed by their canonical text. nullopt if there is neither keyword.
  using Values = std::map<std::string, const Json*>;
  std::optional<Values> enum_values(const Schemas& schemas) {
    std::optional<Values> common;
    const auto keep = [&](Values listed) {
      if (common) std::erase_if(listed, [&](const auto& entry) { return !common->contains(entry.first); });
      common = std::move(listed);
    };
    for (const Json* value : lookup(schemas, "const")) keep({{canonical(*value), value}});
    for (const Json* list : lookup(schemas, "enum", kArray)) {
      Values listed;
      for (const Json& value : *list) listed.emplace(canonical(value), &value);
      keep(std::move(listed));
    }
    return common;
  }

  // The values that a negated `enum` or `const` forbids.
  Values excluded_values(const Schemas& schemas) {
    Values forbidden;
    for (const Json* negated : linked(schemas, kNotEnum)) forbidden.merge(*enum_values({negated}));
    return forbidden;
  }

  std::set<std::string> required(const Schemas& schemas) {
    std::set<std::string> names;
    for (const Json* list : lookup(schemas, "required", kArray)) {
      budget_.spend(8 * list->size());
      for (const Json& name : *list) {
        if (name.is_string()) {
          names.insert(text_of(name));
        } else {
          report_unenforced("required", "it lists something other than names");
        }
      }
    }
    return names;
  }

  // The declared properties, in their order, and then those that are only required or constrained.
  std::vector<std::string> property_names(const Schemas& schemas) {
    std::vector<std::string> names;
    std::set<std::string> seen;
    const auto add = [&](const std::string& name) {
      budget_.spend(8 + name.size() / 8);
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const Json* properties : lookup(schemas, "properties", kObject))
      for (const auto& entry : properties->items()) add(entry.key());
    for (const Json* list : lookup(schemas, "required", kArray))
      for (const Json& name : *list)
        if (name.is_string()) add(text_of(name));
    for (const Json* members : lookup(schemas, kExtraProperties))
      for (const auto& entry : members->items()) add(entry.key());
    return names;
  }

  // The schemas that a property's value must satisfy.
  Schemas property(const Schemas& schemas, const std::string& name) {
    Schemas found;
    for (const Json* schema : schemas) {
      const size_t before = found.size();
      for (const char* keyword : {"properties", kExtraProperties})
        for (const Json* declared : lookup({schema}, keyword, kObject))
          if (const Json* own = member(*declared, name)) found.push_back(own);
      bool is_certain = true;
      for (const Json* patterns : lookup({schema}, "patternProperties", kObject))
        for (const auto& entry : patterns->items())
          is_certain &= try_enforce("patternProperties", [&] {
            if (matches(entry.key(), name)) found.push_back(&entry.value());
          });
      const Json* others = member(*schema, "additionalProperties");
      if (others && is_certain && found.size() == before) found.push_back(others);
    }
    return found;
  }

  // A schema that lists properties or their patterns gets no others generated, unless it has `additionalProperties`.
  bool wants_additional_properties(const Schemas& schemas) {
    return !lookup(schemas, "additionalProperties").empty() ||
           (lookup(schemas, "properties").empty() && lookup(schemas, "patternProperties").empty());
  }

  // Whether the grammar may generate a property that is not among property_names().
  bool has_undeclared_properties(const Schemas& schemas) {
    if (!lookup(schemas, "patternProperties").empty()) return true;
    return wants_additional_properties(schemas) && types(expand(lookup(schemas, "additionalProperties"))) != 0;
  }

  // The schemas of an array's first items, or null. Before draft 2020-12 they were given as `items`.
  const Json* prefix(const Json& schema) {
    for (const Json* list : lookup({&schema}, "prefixItems", kArray)) return list;
    const Json* items = member(schema, "items");
    return items && items->is_array() ? items : nullptr;
  }

  // The schemas that an array's item must satisfy.
  Schemas item(const Schemas& schemas, size_t index) {
    Schemas found;
    for (const Json* schema : schemas) {
      const Json* first = prefix(*schema);
      const Json* own = member(*schema, "items");
      if (own && own->is_array()) own = member(*schema, "additionalItems");
      if (first && index < first->size()) own = &(*first)[index];
      if (own) found.push_back(own);
    }
    return found;
  }

  // A bound on a number.
  struct Limit {
    const Json* value;
    bool is_lower;
    bool or_equal;
  };

  std::vector<Limit> limits(const Schemas& schemas) {
    std::vector<Limit> found;
    for (const Json* schema : schemas) {
      for (const bool is_lower : {true, false}) {
        bool or_equal = true;  // in draft 4, the exclusive keywords are flags
        for (const Json* value :
             lookup({schema}, is_lower ? "exclusiveMinimum" : "exclusiveMaximum", kNumber | kBoolean)) {
          if (value->is_boolean()) or_equal = !value->get<bool>();
          if (value->is_number()) found.push_back({value, is_lower, false});
        }
        for (const Json* value : lookup({schema}, is_lower ? "minimum" : "maximum", kNumber))
          found.push_back({value, is_lower, or_equal});
      }
    }
    return found;
  }

 private:
  // Throws Unsupported.
  bool matches(const std::string& text, const std::string& name) {
    const bool is_found = terms_.matches(pattern(text), name);
    const bool is_plain = std::ranges::all_of(name, [](char byte) { return byte >= ' ' && byte <= '~'; });
    if (!is_plain && is_found != terms_.matches(pattern(text, true), name))
      fail<Unsupported>("validators differ on whether it matches '{:.80}'", name);
    return is_found;
  }

  [[nodiscard]] unsigned type_named(const Json& name) const {
    static const std::map<std::string, unsigned> types{
        {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
        {"string", kString}, {"array", kArray},     {"object", kObject}};
    budget_.spend(2);
    if (name.is_string() && types.contains(text_of(name))) return types.at(text_of(name));
    report_unenforced("type", "it names no JSON type");
    return kAnyType;
  }

  // A text that equal values share, whatever the order of their keys or the form of their numbers.
  std::string canonical(const Json& value) {
    std::string text;
    if (value.is_number()) {
      const Decimal number(value);
      text = (number.negative ? "-" : "") + number.whole + "." + number.fraction;
    } else if (value.is_structured()) {
      std::set<std::string> members;
      for (const auto& entry : value.items()) members.insert(Json(entry.key()).dump() + canonical(entry.value()));
      for (const std::string& entry : members) text += entry + ",";
      text = value.type_name() + ("(" + text + ")");
    } else {
      text = value.dump();
    }
    budget_.spend(16 + text.size() / 4);
    return text;
  }

  Terms& terms_;
  std::map<std::pair<std::string, bool>, Term> patterns_;
};

}  // namespace ix::gbnf
