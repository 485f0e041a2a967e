// Turns `oneOf`, `not`, `if` and the dependencies into choices among cases that a grammar can write.
//
// A rival is a schema that the value must fail. Each of its keywords gives a case, in which the value breaks that one.
#pragma once

#include "runtime/text/grammar/formats.h"
#include "runtime/text/grammar/schema_reader.h"

namespace ix::gbnf {

class CaseSplitter {
 public:
  CaseSplitter(SchemaReader& reader, Effort& effort) : reader_(reader), effort_(effort) {}

  // A keyword that is satisfied by satisfying one of some cases.
  struct Condition {
    const char* keyword;
    const Json* source;  // tells it from every other
    Schemas cases;
  };

  // Those of `if` and the dependencies that a value of these schemas and types could break.
  std::vector<Condition> conditions(const Schemas& ours, unsigned types) {
    std::vector<Condition> found;
    for (const Json* schema : ours) {
      const Schemas test = reader_.all({schema}, "if");
      if (test.empty() || !(schema->contains("then") || schema->contains("else"))) continue;
      Json passed{{kHolds, reader_.link(*test[0])}, {kTypes, types}};
      Json failed{{kFails, reader_.link(*test[0])}, {kTypes, types}};
      for (const Json* then : reader_.all({schema}, "then")) passed["allOf"].push_back(holds(*then));
      for (const Json* otherwise : reader_.all({schema}, "else")) failed["allOf"].push_back(holds(*otherwise));
      found.push_back({"if", keep(holds(*schema)), {keep(passed), keep(failed)}});
    }
    if (types & kObject) add_dependencies(ours, types, found);
    return found;
  }

  // Whether every value of `type` that satisfies `ours` is sure to fail `rival`.
  // At depth 0, `ours` is all that the value is written from, so it has no properties but those invited.
  bool excludes(const Schemas& ours, unsigned type, const Schemas& rival, int depth = 0) {
    type &= reader_.types(ours) & reader_.types(rival);
    if (type == 0) return true;
    if (const std::optional<SchemaReader::Values> own = reader_.values(ours)) {
      const std::optional<SchemaReader::Values> theirs = reader_.values(rival);
      const auto is_shared = [&](const auto& entry) {
        return (type_of(*entry.second) & type) && (!theirs || theirs->contains(entry.first));
      };
      if (std::ranges::none_of(*own, is_shared)) return true;
    } else if (type == kObject && lacks_a_required_name(ours, rival, depth == 0)) {
      return true;
    }
    if (depth == kMaxProofDepth || effort_.is_half_spent()) return false;
    if (type == kObject)
      for (const std::string& name : reader_.required(ours))
        if (excludes(reader_.expand(reader_.property(ours, name)), kAnyType,
                     reader_.expand(reader_.property(rival, name), true), depth + 1))
          return true;
    const auto is_excluded = [&](const Json& option) {
      return excludes(ours, type, reader_.expand({&option}, true), depth + 1);
    };
    return std::ranges::any_of(reader_.choices(rival),
                               [&](const Json* list) { return std::all_of(list->begin(), list->end(), is_excluded); });
  }

  // The cases in which a value of `ours` fails `rival`: none if it cannot, and nothing if it can only in ways that a
  // grammar cannot write.
  std::optional<Schemas> ways_to_fail(const Schemas& ours, unsigned types, const Schemas& rival, int depth = 0) {
    Search search{ours, types, depth};
    add(search, ~reader_.types(rival), Json::object());
    search.types &= reader_.types(rival);
    for (const Json* schema : rival) {
      const auto says_the_same = [&](const Json* own) { return own == schema || *own == *schema; };
      if (search.types == 0 || std::ranges::any_of(ours, says_the_same)) continue;
      break_general(search, *schema);
      if (search.types & kNumber) break_number(search, *schema);
      if (search.types & kString) break_string(search, *schema);
      if (search.types & kArray) break_array(search, *schema);
      if (search.types & kObject) break_object(search, *schema);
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
    const Json* last_resort = nullptr;  // a case that writes a property only to break the rival
    bool is_incomplete = false;
  };

  // Equal cases get one address, so that a recursive schema leads back to the same rules.
  const Json* keep(const Json& schema) {
    effort_.spend(200);
    return &kept_.try_emplace(json_text(schema), schema).first->second;
  }

  Json holds(const Json& schema) { return {{kHolds, reader_.link(schema)}}; }
  Json fails(const Json& schema) { return {{kFails, reader_.link(schema)}}; }
  static Json without(const std::string& name) { return {{kMembers, {{name, false}}}}; }

  void add(Search& search, unsigned types, Json schema) {
    if ((types & search.types) == 0) return;
    schema[kTypes] = types & search.types;
    search.cases.push_back(keep(schema));
  }

  void note_unsupported(Search& search, const Json& rival, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords) search.is_incomplete |= !reader_.all({&rival}, keyword).empty();
  }

  void add_dependencies(const Schemas& ours, unsigned types, std::vector<Condition>& found) {
    for (const char* keyword : {"dependencies", "dependentRequired", "dependentSchemas"}) {
      for (const Json* dependencies : reader_.all(ours, keyword, kObject)) {
        const std::set<std::string> required = reader_.required(ours);
        const std::vector<std::string> names = reader_.property_names(ours);
        const auto is_required = [&](const Json& name) { return name.is_string() && required.contains(text_of(name)); };
        for (const auto& entry : dependencies->items()) {
          const std::string& name = entry.key();
          const Json& wanted = entry.value();
          effort_.spend(names.size());
          if (std::ranges::count(names, name) == 0 && !reader_.has_open_names(ours)) continue;
          if (wanted.is_array() && std::all_of(wanted.begin(), wanted.end(), is_required)) continue;
          Json present = wanted.is_array() ? Json{{"required", wanted}} : holds(wanted);
          present["required"].push_back(name);
          present[kTypes] = kObject;
          Json absent = without(name);
          absent[kTypes] = types;
          found.push_back({keyword, keep(holds(wanted)), {keep(present)}});
          if (!required.contains(name) || types != kObject) found.back().cases.push_back(keep(absent));
        }
      }
    }
  }

  bool lacks_a_required_name(const Schemas& ours, const Schemas& rival, bool only_invited) {
    std::set<std::string> wanted = reader_.required(rival);
    const auto is_barred = [&](const std::string& name) {
      return reader_.types(reader_.expand(reader_.property(ours, name))) == 0;
    };
    if (std::ranges::any_of(wanted, is_barred)) return true;
    if (!only_invited || reader_.has_open_names(ours)) return false;
    for (const std::string& name : reader_.property_names(ours)) wanted.erase(name);
    return !wanted.empty();
  }

  // It may say yes wrongly: the case then turns out to have no text.
  bool may_fail(const Search& search, const Schemas& inner, const Json& rival) {
    const Schemas ours = reader_.expand(inner);
    const Schemas theirs = reader_.expand({&rival}, true);
    const unsigned types = reader_.types(ours);
    if (types == 0 || theirs.empty()) return false;
    if (search.depth == kMaxProofDepth - 1 || effort_.is_half_spent()) return true;
    const std::optional<Schemas> ways = ways_to_fail(ours, types, theirs, search.depth + 1);
    return !ways || !ways->empty();
  }

  void break_general(Search& search, const Json& rival) {
    note_unsupported(search, rival, {"if", "oneOf", "extends", "disallow"});
    if (const std::optional<SchemaReader::Values> theirs = reader_.values({&rival})) {
      const std::optional<SchemaReader::Values> own = reader_.values(search.ours);
      if (!own || std::ranges::any_of(*own, [&](const auto& entry) { return !theirs->contains(entry.first); }))
        add(search, kAnyType, {{kExcept, reader_.link(rival)}});
    }
    for (const Json* inner : reader_.all({&rival}, "not")) add(search, kAnyType, holds(*inner));
    for (const Json* list : reader_.choices({&rival})) {
      Json each = Json::array();
      for (const Json& option : *list) each.push_back(fails(option));
      add(search, kAnyType, {{"allOf", each}});
    }
  }

  void break_bounds(Search& search, const Json& rival, unsigned type, const char* min_keyword,
                    const char* max_keyword) {
    const auto [own_min, own_max] = reader_.bounds(search.ours, min_keyword, max_keyword);
    const auto [min, max] = reader_.bounds({&rival}, min_keyword, max_keyword);
    if (own_min < min) add(search, type, {{max_keyword, min - 1}});
    if (own_max > max) add(search, type, {{min_keyword, max + 1}});
  }

  void break_number(Search& search, const Json& rival) {
    note_unsupported(search, rival, {"multipleOf", "divisibleBy"});
    for (const auto& [value, is_lower, or_equal] : reader_.limits({&rival})) {
      const char* exclusive = is_lower ? "exclusiveMaximum" : "exclusiveMinimum";
      const char* inclusive = is_lower ? "maximum" : "minimum";
      add(search, kNumber, {{or_equal ? exclusive : inclusive, *value}});
    }
  }

  void break_string(Search& search, const Json& rival) {
    break_bounds(search, rival, kString, "minLength", "maxLength");
    for (const Json* pattern : reader_.all({&rival}, "pattern", kString)) {
      const auto is_same = [&](const Json* own) { return *own == *pattern; };
      if (std::ranges::none_of(reader_.all(search.ours, "pattern"), is_same))
        add(search, kString, {{kNoMatch, *pattern}});
    }
    for (const Json* name : reader_.all({&rival}, "format", kString)) {
      const auto format = formats().find(text_of(*name));
      if (format == formats().end()) continue;
      // A format's pattern leaves out rare forms. Free text could take one of them, but another format does not.
      const Schemas own = reader_.all(search.ours, "format", kString);
      if (own.empty() || !formats().contains(text_of(*own[0]))) {
        search.is_incomplete = true;
      } else if (*own[0] != *name) {
        add(search, kString, {{kNoMatch, "^(" + format->second.pattern + ")$"}});
      }
    }
  }

  // Of the items that share a schema, the first is the one that breaks it.
  void break_array(Search& search, const Json& rival) {
    note_unsupported(search, rival, {"contains", "uniqueItems", "unevaluatedItems"});
    break_bounds(search, rival, kArray, "minItems", "maxItems");
    size_t singles = 0;
    for (const Schemas& schemas : {search.ours, Schemas{&rival}})
      for (const Json* schema : schemas)
        if (const Json* prefix = reader_.prefix(*schema)) singles = std::max(singles, prefix->size());
    for (size_t index = 0; index <= singles; ++index) {
      for (const Json* theirs : reader_.item({&rival}, index)) {
        if (!may_fail(search, reader_.item(search.ours, index), *theirs)) continue;
        effort_.spend(16 * index);
        Json items(index, true);
        items.push_back(fails(*theirs));
        add(search, kArray, {{"minItems", index + 1}, {"prefixItems", items}});
      }
    }
  }

  void break_object(Search& search, const Json& rival) {
    note_unsupported(
        search, rival,
        {"propertyNames", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"});
    const bool is_open = reader_.has_open_names(search.ours);
    if (is_open) note_unsupported(search, rival, {"additionalProperties", "patternProperties"});
    break_bounds(search, rival, kObject, "minProperties", "maxProperties");
    const std::set<std::string> required = reader_.required(search.ours);
    for (const std::string& name : reader_.required({&rival}))
      if (!required.contains(name)) add(search, kObject, without(name));
    const std::vector<std::string> own_names = reader_.property_names(search.ours);
    const std::set<std::string> named(own_names.begin(), own_names.end());
    Schemas both = search.ours;
    both.push_back(&rival);
    for (const std::string& name : reader_.property_names(both)) {
      const bool is_written = is_open || named.contains(name);
      if (!is_written && search.last_resort) continue;
      for (const Json* theirs : reader_.property({&rival}, name)) {
        if (!may_fail(search, reader_.property(search.ours, name), *theirs)) continue;
        add(search, kObject, {{"required", Json::array({name})}, {kMembers, {{name, fails(*theirs)}}}});
        if (is_written) continue;
        search.last_resort = search.cases.back();
        search.cases.pop_back();
      }
    }
  }

  SchemaReader& reader_;
  Effort& effort_;
  std::map<std::string, Json> kept_;
};

}  // namespace ix::gbnf
