// Turns `oneOf`, `not`, `if` and the dependencies into alternatives that a grammar can express.
//
// They all come down to negated schemas, which the value must not satisfy. Each keyword of a negated schema gives one
// case: a synthetic schema for the values that violate that keyword. `ours` is the schemas that the value must satisfy.
#pragma once

#include "runtime/text/grammar/json_schema/formats.h"
#include "runtime/text/grammar/json_schema/schema_reader.h"

namespace ix::gbnf {

class CaseSplitter {
 public:
  CaseSplitter(SchemaReader& reader, WorkBudget& budget) : reader_(reader), budget_(budget) {}

  // A keyword that holds if any of its cases does.
  struct Condition {
    const char* keyword;
    const Json* source;  // identifies the condition
    Schemas cases;
  };

  // The `if` and dependency keywords that a value of these schemas and types could violate.
  std::vector<Condition> conditions(const Schemas& ours, unsigned types) {
    std::vector<Condition> found;
    for (const Json* schema : ours) {
      const Schemas test = reader_.lookup({schema}, "if");
      if (test.empty() || !(schema->contains("then") || schema->contains("else"))) continue;
      Json passed{{kLinkedRef, reader_.link(*test[0])}, {kTypeSet, types}};
      Json failed{{kLinkedNot, reader_.link(*test[0])}, {kTypeSet, types}};
      for (const Json* then : reader_.lookup({schema}, "then")) passed["allOf"].push_back(holds(*then));
      for (const Json* otherwise : reader_.lookup({schema}, "else")) failed["allOf"].push_back(holds(*otherwise));
      found.push_back({"if", intern(holds(*schema)), {intern(passed), intern(failed)}});
    }
    if (types & kObject) add_dependencies(ours, types, found);
    return found;
  }

  // Whether every value of `type` that satisfies `ours` provably violates `negated`. At depth 0, the value is generated
  // from `ours` alone, so it has only the properties that the grammar generates.
  bool excludes(const Schemas& ours, unsigned type, const Schemas& negated, int depth = 0) {
    type &= reader_.types(ours) & reader_.types(negated);
    if (type == 0) return true;
    if (const std::optional<SchemaReader::Values> own = reader_.enum_values(ours)) {
      const std::optional<SchemaReader::Values> theirs = reader_.enum_values(negated);
      const auto is_shared = [&](const auto& entry) {
        return (type_of(*entry.second) & type) && (!theirs || theirs->contains(entry.first));
      };
      if (std::ranges::none_of(*own, is_shared)) return true;
    } else if (type == kObject && lacks_a_required_name(ours, negated, depth == 0)) {
      return true;
    }
    if (depth == kMaxProofDepth || budget_.is_half_spent()) return false;
    if (type == kObject)
      for (const std::string& name : reader_.required(ours))
        if (excludes(reader_.expand(reader_.property(ours, name)), kAnyType,
                     reader_.expand(reader_.property(negated, name), true), depth + 1))
          return true;
    const auto is_excluded = [&](const Json& option) {
      return excludes(ours, type, reader_.expand({&option}, true), depth + 1);
    };
    return std::ranges::any_of(reader_.choices(negated),
                               [&](const Json* list) { return std::all_of(list->begin(), list->end(), is_excluded); });
  }

  // The cases in which a value of `ours` violates `negated`. Empty if it cannot, and nullopt if it can only in ways
  // that a grammar cannot express.
  std::optional<Schemas> negation_cases(const Schemas& ours, unsigned types, const Schemas& negated, int depth = 0) {
    Search search{ours, types, depth};
    add(search, ~reader_.types(negated), Json::object());
    search.types &= reader_.types(negated);
    for (const Json* schema : negated) {
      const auto says_the_same = [&](const Json* own) { return own == schema || *own == *schema; };
      if (search.types == 0 || std::ranges::any_of(ours, says_the_same)) continue;
      violate_general(search, *schema);
      if (search.types & kNumber) violate_number(search, *schema);
      if (search.types & kString) violate_string(search, *schema);
      if (search.types & kArray) violate_array(search, *schema);
      if (search.types & kObject) violate_object(search, *schema);
    }
    if (search.cases.empty() && search.last_resort) search.cases.push_back(search.last_resort);
    if (search.cases.empty() && search.is_incomplete) return {};
    return search.cases;
  }

 private:
  static constexpr int kMaxProofDepth = 3;

  struct Search {
    const Schemas& ours;
    unsigned types;
    int depth;
    Schemas cases = {};
    const Json* last_resort = nullptr;  // a case that adds a property only to violate the negated schema
    bool is_incomplete = false;         // some keyword has no case
  };

  // Equal cases get one address, so that a recursive schema leads back to the same rules.
  const Json* intern(const Json& schema) {
    budget_.spend(200);
    return &interned_.try_emplace(json_text(schema), schema).first->second;
  }

  Json holds(const Json& schema) { return {{kLinkedRef, reader_.link(schema)}}; }
  Json fails(const Json& schema) { return {{kLinkedNot, reader_.link(schema)}}; }
  static Json without(const std::string& name) { return {{kExtraProperties, {{name, false}}}}; }

  void add(Search& search, unsigned types, Json schema) {
    if ((types & search.types) == 0) return;
    schema[kTypeSet] = types & search.types;
    search.cases.push_back(intern(schema));
  }

  void note_unsupported(Search& search, const Json& negated, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords) search.is_incomplete |= !reader_.lookup({&negated}, keyword).empty();
  }

  void add_dependencies(const Schemas& ours, unsigned types, std::vector<Condition>& found) {
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const Json* dependencies : reader_.lookup(ours, keyword, kObject)) {
        const std::set<std::string> required = reader_.required(ours);
        const std::vector<std::string> names = reader_.property_names(ours);
        const auto is_required = [&](const Json& name) { return name.is_string() && required.contains(text_of(name)); };
        for (const auto& entry : dependencies->items()) {
          const std::string& name = entry.key();
          const Json& wanted = entry.value();
          budget_.spend(names.size());
          if (std::ranges::count(names, name) == 0 && !reader_.has_undeclared_properties(ours)) continue;
          if (wanted.is_array() && std::all_of(wanted.begin(), wanted.end(), is_required)) continue;
          Json present = wanted.is_array() ? Json{{"required", wanted}} : holds(wanted);
          present["required"].push_back(name);
          present[kTypeSet] = kObject;
          Json absent = without(name);
          absent[kTypeSet] = types;
          found.push_back({keyword, intern(holds(wanted)), {intern(present)}});
          if (!required.contains(name) || types != kObject) found.back().cases.push_back(intern(absent));
        }
      }
    }
  }

  bool lacks_a_required_name(const Schemas& ours, const Schemas& negated, bool only_generated) {
    std::set<std::string> wanted = reader_.required(negated);
    const auto is_forbidden = [&](const std::string& name) {
      return reader_.types(reader_.expand(reader_.property(ours, name))) == 0;
    };
    if (std::ranges::any_of(wanted, is_forbidden)) return true;
    if (!only_generated || reader_.has_undeclared_properties(ours)) return false;
    for (const std::string& name : reader_.property_names(ours)) wanted.erase(name);
    return !wanted.empty();
  }

  // A false positive is harmless: the case then matches no text.
  bool may_fail(const Search& search, const Schemas& inner, const Json& negated) {
    const Schemas ours = reader_.expand(inner);
    const Schemas theirs = reader_.expand({&negated}, true);
    const unsigned types = reader_.types(ours);
    if (types == 0 || theirs.empty()) return false;
    if (search.depth == kMaxProofDepth - 1 || budget_.is_half_spent()) return true;
    const std::optional<Schemas> ways = negation_cases(ours, types, theirs, search.depth + 1);
    return !ways || !ways->empty();
  }

  void violate_general(Search& search, const Json& negated) {
    note_unsupported(search, negated, {"if", "oneOf", "extends", "disallow"});
    if (const std::optional<SchemaReader::Values> theirs = reader_.enum_values({&negated})) {
      const std::optional<SchemaReader::Values> own = reader_.enum_values(search.ours);
      if (!own || std::ranges::any_of(*own, [&](const auto& entry) { return !theirs->contains(entry.first); }))
        add(search, kAnyType, {{kNotEnum, reader_.link(negated)}});
    }
    for (const Json* inner : reader_.lookup({&negated}, "not")) add(search, kAnyType, holds(*inner));
    for (const Json* list : reader_.choices({&negated})) {
      Json each = Json::array();
      for (const Json& option : *list) each.push_back(fails(option));
      add(search, kAnyType, {{"allOf", each}});
    }
  }

  void violate_bounds(Search& search, const Json& negated, unsigned type, const char* min_keyword,
                      const char* max_keyword) {
    const auto [own_min, own_max] = reader_.bounds(search.ours, min_keyword, max_keyword);
    const auto [min, max] = reader_.bounds({&negated}, min_keyword, max_keyword);
    if (own_min < min) add(search, type, {{max_keyword, min - 1}});
    if (own_max > max) add(search, type, {{min_keyword, max + 1}});
  }

  void violate_number(Search& search, const Json& negated) {
    note_unsupported(search, negated, {"multipleOf", "divisibleBy"});
    for (const auto& [value, is_lower, or_equal] : reader_.limits({&negated})) {
      const char* exclusive = is_lower ? "exclusiveMaximum" : "exclusiveMinimum";
      const char* inclusive = is_lower ? "maximum" : "minimum";
      add(search, kNumber, {{or_equal ? exclusive : inclusive, *value}});
    }
  }

  void violate_string(Search& search, const Json& negated) {
    violate_bounds(search, negated, kString, "minLength", "maxLength");
    for (const Json* pattern : reader_.lookup({&negated}, "pattern", kString)) {
      const auto is_same = [&](const Json* own) { return *own == *pattern; };
      if (std::ranges::none_of(reader_.lookup(search.ours, "pattern"), is_same))
        add(search, kString, {{kNotPattern, *pattern}});
    }
    for (const Json* name : reader_.lookup({&negated}, "format", kString)) {
      const auto format = formats().find(text_of(*name));
      if (format == formats().end()) continue;
      // A format's regex leaves out rare forms. Free text could be one of them, but a string of another format cannot.
      const Schemas own = reader_.lookup(search.ours, "format", kString);
      if (own.empty() || !formats().contains(text_of(*own[0]))) {
        search.is_incomplete = true;
      } else if (*own[0] != *name) {
        add(search, kString, {{kNotPattern, "^(" + format->second.pattern + ")$"}});
      }
    }
  }

  // Among the items that share a schema, only the first is made to violate it.
  void violate_array(Search& search, const Json& negated) {
    note_unsupported(search, negated, {"contains", "uniqueItems", "unevaluatedItems"});
    violate_bounds(search, negated, kArray, "minItems", "maxItems");
    size_t prefix_size = 0;
    for (const Schemas& schemas : {search.ours, Schemas{&negated}})
      for (const Json* schema : schemas)
        if (const Json* prefix = reader_.prefix(*schema)) prefix_size = std::max(prefix_size, prefix->size());
    for (size_t index = 0; index <= prefix_size; ++index) {
      for (const Json* theirs : reader_.item({&negated}, index)) {
        if (!may_fail(search, reader_.item(search.ours, index), *theirs)) continue;
        budget_.spend(16 * index);
        Json items(index, true);
        items.push_back(fails(*theirs));
        add(search, kArray, {{"minItems", index + 1}, {"prefixItems", items}});
      }
    }
  }

  void violate_object(Search& search, const Json& negated) {
    note_unsupported(
        search, negated,
        {"propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"});
    const bool is_open = reader_.has_undeclared_properties(search.ours);
    if (is_open) note_unsupported(search, negated, {"additionalProperties", "patternProperties"});
    violate_bounds(search, negated, kObject, "minProperties", "maxProperties");
    const std::set<std::string> required = reader_.required(search.ours);
    for (const std::string& name : reader_.required({&negated}))
      if (!required.contains(name)) add(search, kObject, without(name));
    const std::vector<std::string> own_names = reader_.property_names(search.ours);
    const std::set<std::string> named(own_names.begin(), own_names.end());
    Schemas combined = search.ours;
    combined.push_back(&negated);
    for (const std::string& name : reader_.property_names(combined)) {
      const bool is_written = is_open || named.contains(name);
      if (!is_written && search.last_resort) continue;
      for (const Json* theirs : reader_.property({&negated}, name)) {
        if (!may_fail(search, reader_.property(search.ours, name), *theirs)) continue;
        add(search, kObject, {{"required", Json::array({name})}, {kExtraProperties, {{name, fails(*theirs)}}}});
        if (is_written) continue;
        search.last_resort = search.cases.back();
        search.cases.pop_back();
      }
    }
  }

  SchemaReader& reader_;
  WorkBudget& budget_;
  std::map<std::string, Json> interned_;
};

}  // namespace ix::gbnf
