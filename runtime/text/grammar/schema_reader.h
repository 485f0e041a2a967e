// Reads the keywords of several schemas that one value must all satisfy.
#pragma once

#include <cmath>
#include <optional>
#include <set>
#include <unordered_map>

#include "runtime/text/grammar/numerals.h"
#include "runtime/text/grammar/pattern.h"
#include "runtime/text/grammar/references.h"

namespace ix::gbnf {

using Schemas = std::vector<const Json*>;

// Sets of JSON types.
inline constexpr unsigned kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32, kObject = 64;
inline constexpr unsigned kNumber = kInteger | kFraction, kAnyType = 127;

inline unsigned type_of(const Json& value) {
  if (value.is_number()) return std::trunc(value.get<double>()) == value.get<double>() ? kInteger : kFraction;
  return value.is_null()      ? kNull
         : value.is_boolean() ? kBoolean
         : value.is_string()  ? kString
         : value.is_array()   ? kArray
                              : kObject;
}

// Keywords of the schemas that CaseSplitter makes. They are not UTF-8, so no author can write them.
// A link is a number that stands for a schema: see SchemaReader::link.
inline constexpr const char* kTypes = "\xFFtypes";  // the set of types
inline constexpr const char* kHolds = "\xFFholds";  // like `$ref`, with a link
inline constexpr const char* kFails = "\xFFnot";    // like `not`, with a link
inline constexpr const char* kMembers =
    "\xFFmembers";  // like `properties`, but it does not keep others from being written
inline constexpr const char* kExcept = "\xFFunlisted";  // a link to a schema whose `enum` and `const` must fail
inline constexpr const char* kNoMatch = "\xFFpattern";  // a pattern that must not match

// Lives for as long as one schema is compiled: it knows subschemas by their addresses.
class SchemaReader {
 public:
  SchemaReader(const Json& document, bool strict, Effort& effort, Terms& terms)
      : references_(document), strict_(strict), effort_(effort), terms_(terms) {}

  // Returns only if the schema is not strict.
  void unenforced(std::string_view keyword, std::string_view why = "it is not supported") const {
    if (strict_) fail("a grammar cannot enforce the schema's '{}': {}; change it, or leave it out", keyword, why);
  }

  // Whether `work` ended without Unsupported.
  template <class Work>
  bool attempt(std::string_view keyword, const Work& work) {
    try {
      work();
      return true;
    } catch (const Unsupported& error) {
      unenforced(keyword, error.what());
      return false;
    }
  }

  size_t link(const Json& schema) {
    const auto [entry, is_new] = links_.try_emplace(&schema, linked_.size());
    if (is_new) linked_.push_back(&schema);
    return entry->second;
  }

  // The schemas that the keyword's links stand for.
  Schemas linked(const Schemas& schemas, const char* keyword) {
    Schemas targets = all(schemas, keyword);
    for (const Json*& each : targets) each = linked_[each->get<size_t>()];
    return targets;
  }

  // Throws Unsupported. See PatternParser for `wide`.
  Term pattern(const std::string& text, bool wide = false) {
    effort_.spend(8 + text.size() / 8);
    const auto known = patterns_.find({text, wide});
    if (known != patterns_.end()) return known->second;
    const Term term = PatternParser(terms_, text).parse(wide);
    return patterns_[{text, wide}] = term;
  }

  void refuse(const Schemas& schemas, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords)
      if (!all(schemas, keyword).empty()) unenforced(keyword);
  }

  // The keyword's values, which are to be of the given types.
  Schemas all(const Schemas& schemas, const char* keyword, unsigned types = kAnyType) {
    Schemas values;
    for (const Json* schema : schemas) {
      const Json* value = member(*schema, keyword);
      if (value && (type_of(*value) & types)) values.push_back(value);
      if (value && !(type_of(*value) & types)) unenforced(keyword, "its value has the wrong type");
    }
    return values;
  }

  // The tightest values of a pair of keywords such as minItems and maxItems.
  std::pair<int, int> bounds(const Schemas& schemas, const char* min_keyword, const char* max_keyword) {
    const auto count = [](const Json* value) { return int(std::clamp<double>(value->get<double>(), 0, kUnbounded)); };
    int min = 0, max = kUnbounded;
    for (const Json* value : all(schemas, min_keyword, kInteger)) min = std::max(min, count(value));
    for (const Json* value : all(schemas, max_keyword, kInteger)) max = std::min(max, count(value));
    return {min, max};
  }

  // The schemas with all that their `$ref` and `allOf` bring in, less those that say nothing themselves.
  // Old drafts ignore what stands beside a `$ref`. Authors mean it, so it is kept, but not in a schema that must fail.
  Schemas expand(const Schemas& schemas, bool must_fail = false) {
    Schemas expanded;
    std::set<const Json*> seen;
    for (const Json* schema : schemas) {
      height(*schema, 0);
      gather(*schema, expanded, seen, must_fail);
    }
    return expanded;
  }

  // The lists of `anyOf`, then those of `oneOf`.
  Schemas choices(const Schemas& schemas) {
    Schemas lists = all(schemas, "anyOf", kArray);
    for (const Json* list : all(schemas, "oneOf", kArray)) lists.push_back(list);
    return lists;
  }

  unsigned types(const Schemas& schemas) {
    unsigned allowed = kAnyType;
    for (const Json* schema : schemas)
      if (schema->is_boolean()) return 0;  // `true` is gone by now
    for (const Json* set : all(schemas, kTypes)) allowed &= set->get<unsigned>();
    for (const Json* type : all(schemas, "type", kString | kArray)) {
      unsigned listed = 0;
      for (const Json& name : *type) listed |= type_named(name);  // a lone value iterates over itself
      allowed &= listed;
    }
    return allowed;
  }

  // The types that the keywords speak of.
  unsigned implied_types(const Schemas& schemas) {
    unsigned implied = 0;
    for (const Json* schema : schemas) implied |= mentioned_types(*schema) & kAnyType;
    return implied;
  }

  // Whether the types alone decide what is valid.
  bool says_only_type(const Schemas& schemas) {
    return std::ranges::all_of(schemas,
                               [&](const Json* schema) { return (mentioned_types(*schema) & ~kNamesType) == 0; });
  }

  // What `enum` and `const` leave, by a spelling that equal values share.
  using Values = std::map<std::string, const Json*>;
  std::optional<Values> values(const Schemas& schemas) {
    std::optional<Values> common;
    const auto keep = [&](Values listed) {
      if (common) std::erase_if(listed, [&](const auto& entry) { return !common->contains(entry.first); });
      common = std::move(listed);
    };
    for (const Json* value : all(schemas, "const")) keep({{canonical(*value), value}});
    for (const Json* list : all(schemas, "enum", kArray)) {
      Values listed;
      for (const Json& value : *list) listed.emplace(canonical(value), &value);
      keep(std::move(listed));
    }
    return common;
  }

  // The values that a schema which must fail lists.
  Values excepted(const Schemas& schemas) {
    Values barred;
    for (const Json* rival : linked(schemas, kExcept)) barred.merge(*values({rival}));
    return barred;
  }

  std::set<std::string> required(const Schemas& schemas) {
    std::set<std::string> names;
    for (const Json* list : all(schemas, "required", kArray)) {
      effort_.spend(8 * list->size());
      for (const Json& name : *list) {
        if (name.is_string()) names.insert(text_of(name));
        if (!name.is_string()) unenforced("required", "it lists something other than names");
      }
    }
    return names;
  }

  // The properties that are declared, in their order, then those that are only named.
  std::vector<std::string> property_names(const Schemas& schemas) {
    std::vector<std::string> names;
    std::set<std::string> seen;
    const auto add = [&](const std::string& name) {
      effort_.spend(8 + name.size() / 8);
      if (seen.insert(name).second) names.push_back(name);
    };
    for (const Json* properties : all(schemas, "properties", kObject))
      for (const auto& entry : properties->items()) add(entry.key());
    for (const Json* list : all(schemas, "required", kArray))
      for (const Json& name : *list)
        if (name.is_string()) add(text_of(name));
    for (const Json* members : all(schemas, kMembers))
      for (const auto& entry : members->items()) add(entry.key());
    return names;
  }

  // The schemas that a property's value must satisfy.
  Schemas property(const Schemas& schemas, const std::string& name) {
    Schemas found;
    for (const Json* schema : schemas) {
      const size_t before = found.size();
      for (const char* keyword : {"properties", kMembers})
        for (const Json* declared : all({schema}, keyword, kObject))
          if (const Json* own = member(*declared, name)) found.push_back(own);
      bool is_certain = true;
      for (const Json* patterns : all({schema}, "patternProperties", kObject))
        for (const auto& entry : patterns->items())
          is_certain &= attempt("patternProperties", [&] {
            if (matches(entry.key(), name)) found.push_back(&entry.value());
          });
      const Json* others = member(*schema, "additionalProperties");
      if (others && is_certain && found.size() == before) found.push_back(others);
    }
    return found;
  }

  // Whoever lists properties or their patterns wants no others, unless the schema speaks of them.
  bool invites_other_properties(const Schemas& schemas) {
    return !all(schemas, "additionalProperties").empty() ||
           (all(schemas, "properties").empty() && all(schemas, "patternProperties").empty());
  }

  // Whether an object may be written with a property that `property_names` lacks.
  bool has_open_names(const Schemas& schemas) {
    if (!all(schemas, "patternProperties").empty()) return true;
    return invites_other_properties(schemas) && types(expand(all(schemas, "additionalProperties"))) != 0;
  }

  // The lists that describe an array's first items; before 2020 they were given as `items`.
  const Json* prefix(const Json& schema) {
    for (const Json* list : all({&schema}, "prefixItems", kArray)) return list;
    const Json* items = member(schema, "items");
    return items && items->is_array() ? items : nullptr;
  }

  Schemas item(const Schemas& schemas, size_t index) {
    Schemas found;
    for (const Json* schema : schemas) {
      const Json *first = prefix(*schema), *own = member(*schema, "items");
      if (own && own->is_array()) own = member(*schema, "additionalItems");
      if (first && index < first->size()) own = &(*first)[index];
      if (own) found.push_back(own);
    }
    return found;
  }

  struct Limit {
    const Json* value;
    bool is_lower, or_equal;
  };

  std::vector<Limit> limits(const Schemas& schemas) {
    std::vector<Limit> found;
    for (const Json* schema : schemas) {
      for (const bool is_lower : {true, false}) {
        bool or_equal = true;  // in draft 4, the exclusive keywords are flags
        for (const Json* value :
             all({schema}, is_lower ? "exclusiveMinimum" : "exclusiveMaximum", kNumber | kBoolean)) {
          if (value->is_boolean()) or_equal = !value->get<bool>();
          if (value->is_number()) found.push_back({value, is_lower, false});
        }
        for (const Json* value : all({schema}, is_lower ? "minimum" : "maximum", kNumber))
          found.push_back({value, is_lower, or_equal});
      }
    }
    return found;
  }

 private:
  static constexpr int kMaxNesting = 100;
  static constexpr unsigned kNamesType = 128, kGeneral = 256;  // beside the types, for keywords that apply to all

  // Throws Unsupported.
  bool matches(const std::string& text, const std::string& name) {
    const bool is_found = terms_.matches(pattern(text), name);
    const bool is_plain = std::ranges::all_of(name, [](char byte) { return byte >= ' ' && byte <= '~'; });
    if (!is_plain && is_found != terms_.matches(pattern(text, true), name))
      fail<Unsupported>("validators differ on whether it matches '{:.80}'", name);
    return is_found;
  }

  // Objects are searched in order, so large ones get an index.
  const Json* member(const Json& object, std::string_view name) {
    effort_.spend(2);
    if (!object.is_object()) return nullptr;
    const auto& members = object.get_ref<const Json::object_t&>();
    if (members.size() <= 16) {
      const auto found = std::ranges::find_if(members, [&](const auto& entry) { return entry.first == name; });
      return found == members.end() ? nullptr : &found->second;
    }
    const auto [index, is_new] = indexes_.try_emplace(&object);
    if (is_new) {
      effort_.spend(4 * members.size());
      for (const auto& [key, value] : members) index->second.emplace(key, &value);
    }
    const auto found = index->second.find(name);
    return found == index->second.end() ? nullptr : found->second;
  }

  [[nodiscard]] unsigned type_named(const Json& name) const {
    static const std::map<std::string, unsigned> types{
        {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
        {"string", kString}, {"array", kArray},     {"object", kObject}};
    effort_.spend(2);
    if (name.is_string() && types.contains(text_of(name))) return types.at(text_of(name));
    unenforced("type", "it names no JSON type");
    return kAnyType;
  }

  // 0 if the schema has only annotations and keywords that `expand` follows.
  unsigned mentioned_types(const Json& schema) {
    static const std::unordered_map<std::string_view, unsigned> keywords = [] {
      std::unordered_map<std::string_view, unsigned> table{{"type", kNamesType}, {kTypes, kNamesType}};
      const auto add = [&](unsigned types, std::initializer_list<std::string_view> names) {
        for (const std::string_view name : names) table[name] = types;
      };
      add(kGeneral, {"enum", "const", "anyOf", "oneOf", "not", "if", "extends", "disallow", kFails, kExcept});
      add(kNumber, {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "divisibleBy"});
      add(kString, {"minLength", "maxLength", "pattern", "format", kNoMatch});
      add(kArray, {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"});
      add(kObject, {"properties", "required", "additionalProperties", "patternProperties", "propertyNames",
                    "minProperties", "maxProperties", "dependencies", "dependentRequired", "dependentSchemas",
                    "unevaluatedProperties", kMembers});
      return table;
    }();
    if (schema.is_boolean()) return schema.get<bool>() ? 0 : kNamesType;
    if (!schema.is_object()) {
      if (strict_) fail("a schema must be an object, true or false, but one is of type {}", schema.type_name());
      return 0;
    }
    effort_.spend(2 * schema.size());
    unsigned mentioned = 0;
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>())
      if (const auto keyword = keywords.find(key); keyword != keywords.end()) mentioned |= keyword->second;
    return mentioned;
  }

  Schemas included(const Json& schema, bool only_reference = false) {
    Schemas parts = linked({&schema}, kHolds);
    for (const char* keyword : References::kKeywords)
      for (const Json* reference : all({&schema}, keyword, kString)) {
        effort_.spend(32 + text_of(*reference).size());
        if (const Json* target = references_.resolve(schema, keyword, text_of(*reference))) {
          parts.push_back(target);
        } else {
          unenforced(keyword, fmt::format("'{:.80}' is not one place in this schema", text_of(*reference)));
        }
      }
    if (only_reference) return parts;
    for (const Json* list : all({&schema}, "allOf", kArray))
      for (const Json& part : *list) parts.push_back(&part);
    return parts;
  }

  void gather(const Json& schema, Schemas& out, std::set<const Json*>& seen, bool must_fail) {
    effort_.spend(8);
    if (!seen.insert(&schema).second) return;
    const bool only_reference = must_fail && references_.ignores_siblings(schema);
    if (!only_reference && mentioned_types(schema) != 0) out.push_back(&schema);
    for (const Json* part : included(schema, only_reference)) gather(*part, out, seen, must_fail);
  }

  // How deeply schemas for one and the same value nest. Refuses a circle of them, which describes nothing.
  int height(const Json& schema, int depth) {
    const auto known = heights_.find(&schema);
    int tallest = known == heights_.end() ? 0 : known->second;
    if (depth + tallest > kMaxNesting)
      fail("the schema's '$ref' goes in a circle, or more than {} levels deep, without entering a value", kMaxNesting);
    if (known != heights_.end()) return tallest;
    Schemas parts = included(schema);
    for (const char* keyword : {"not", "if", "then", "else"})
      if (const Json* part = member(schema, keyword)) parts.push_back(part);
    for (const Json* list : choices({&schema}))
      for (const Json& option : *list) parts.push_back(&option);
    for (const Json* part : parts) tallest = std::max(tallest, 1 + height(*part, depth + 1));
    return heights_[&schema] = tallest;
  }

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
    effort_.spend(16 + text.size() / 4);
    return text;
  }

  References references_;
  bool strict_;
  Effort& effort_;
  Terms& terms_;
  Schemas linked_;
  std::unordered_map<const Json*, size_t> links_;
  std::map<std::pair<std::string, bool>, Term> patterns_;
  std::unordered_map<const Json*, int> heights_;
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> indexes_;
};

}  // namespace ix::gbnf
