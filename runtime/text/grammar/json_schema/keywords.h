// JSON Schema's types as bit sets, and the keywords that the compiler knows.
#pragma once

#include <cmath>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/text/json.h"

namespace ix::gbnf {

// Schemas that one value must all satisfy, or the values of one keyword in them.
using Schemas = std::vector<const Json*>;

inline constexpr unsigned kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr unsigned kNumber = kInteger | kFraction;
inline constexpr unsigned kAnyType = 127;
inline constexpr unsigned kTypeIndependent = 128;  // not a type: marks a keyword that applies to them all

inline unsigned type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  if (value.is_null()) return kNull;
  if (value.is_boolean()) return kBoolean;
  if (value.is_string()) return kString;
  return value.is_array() ? kArray : kObject;
}

// Internal keywords, for the schemas that CaseSplitter makes. They are not valid UTF-8, so no author can write them.
// A link is a number that stands for a schema: see SchemaDocument::link.
inline constexpr const char* kTypeSet = "\xFFtypes";            // like `type`, as a bit set
inline constexpr const char* kLinkedRef = "\xFFholds";          // like `$ref`, with a link
inline constexpr const char* kLinkedNot = "\xFFnot";            // like `not`, with a link
inline constexpr const char* kExtraProperties = "\xFFmembers";  // like `properties`, but others may still be generated
inline constexpr const char* kNotEnum = "\xFFunlisted";    // a link to a schema whose `enum` and `const` must not match
inline constexpr const char* kNotPattern = "\xFFpattern";  // a pattern that must not match

// The types that a keyword constrains. 0 for annotations, unknown keywords, `$ref` and `allOf`.
inline unsigned types_of_keyword(std::string_view keyword) {
  static const std::unordered_map<std::string_view, unsigned> keywords = [] {
    std::unordered_map<std::string_view, unsigned> table;
    const auto add = [&](unsigned types, std::initializer_list<std::string_view> names) {
      for (const std::string_view name : names) table[name] = types;
    };
    add(kTypeIndependent, {"type", "enum", "const", "anyOf", "oneOf", "not", "if", "extends", "disallow", kTypeSet,
                           kLinkedNot, kNotEnum});
    add(kNumber, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "divisibleBy"});
    add(kString, {"minLength", "maxLength", "pattern", "format", kNotPattern});
    add(kArray, {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"});
    add(kObject, {"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
                  "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas",
                  "unevaluatedProperties", kExtraProperties});
    return table;
  }();
  const auto found = keywords.find(keyword);
  return found == keywords.end() ? 0 : found->second;
}

}  // namespace ix::gbnf
