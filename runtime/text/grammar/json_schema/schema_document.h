// One JSON Schema under compilation: looks keywords up, expands `$ref` and `allOf`, and reports what is not enforced.
#pragma once

#include <set>
#include <unordered_map>

#include "runtime/text/grammar/json_schema/keywords.h"
#include "runtime/text/grammar/json_schema/references.h"
#include "runtime/text/grammar/json_schema/regex_terms.h"

namespace ix::gbnf {

// Identifies subschemas by their addresses, so the document must not change or move.
class SchemaDocument {
 public:
  SchemaDocument(const Json& document, bool strict, WorkBudget& budget)
      : budget_(budget), references_(document), strict_(strict) {}

  // Throws Error if the schema is strict. Otherwise the keyword is left to the validator.
  void report_unenforced(std::string_view keyword, std::string_view why = "it is not supported") const {
    if (strict_) fail("a grammar cannot enforce the schema's '{}': {}; change it, or leave it out", keyword, why);
  }

  // Runs `work`. If that throws Unsupported, reports the keyword as unenforced and returns false.
  template <class Work>
  bool try_enforce(std::string_view keyword, const Work& work) {
    try {
      work();
      return true;
    } catch (const Unsupported& error) {
      report_unenforced(keyword, error.what());
      return false;
    }
  }

  // A number by which a synthetic schema can refer to `schema`.
  size_t link(const Json& schema) {
    const auto [entry, is_new] = links_.try_emplace(&schema, linked_.size());
    if (is_new) linked_.push_back(&schema);
    return entry->second;
  }

  // The schemas that the keyword's links stand for.
  Schemas linked(const Schemas& schemas, const char* keyword) {
    Schemas targets = lookup(schemas, keyword);
    for (const Json*& each : targets) each = linked_[each->get<size_t>()];
    return targets;
  }

  void report_unsupported(const Schemas& schemas, std::initializer_list<const char*> keywords) {
    for (const char* keyword : keywords)
      if (!lookup(schemas, keyword).empty()) report_unenforced(keyword);
  }

  // The keyword's values in all the schemas. One that is not of the given types is reported and left out.
  Schemas lookup(const Schemas& schemas, const char* keyword, unsigned types = kAnyType) {
    Schemas values;
    for (const Json* schema : schemas) {
      const Json* value = member(*schema, keyword);
      if (value == nullptr) continue;
      if (type_of(*value) & types) {
        values.push_back(value);
      } else {
        report_unenforced(keyword, "its value has the wrong type");
      }
    }
    return values;
  }

  // The schemas and all that their `$ref` and `allOf` bring in, without those that constrain nothing themselves.
  // Old drafts ignore the keywords beside a `$ref`. Authors mean them, so they are kept, except in a negated schema.
  Schemas expand(const Schemas& schemas, bool is_negated = false) {
    Schemas expanded;
    std::set<const Json*> seen;
    for (const Json* schema : schemas) {
      check_nesting(*schema, 0);
      gather(*schema, expanded, seen, is_negated);
    }
    return expanded;
  }

  // The lists of `anyOf`, then those of `oneOf`.
  Schemas choices(const Schemas& schemas) {
    Schemas lists = lookup(schemas, "anyOf", kArray);
    for (const Json* list : lookup(schemas, "oneOf", kArray)) lists.push_back(list);
    return lists;
  }

  // The types that the schemas' keywords constrain, such as strings for `pattern`.
  unsigned implied_types(const Schemas& schemas) {
    unsigned implied = 0;
    for (const Json* schema : schemas) implied |= constrained_types(*schema) & kAnyType;
    return implied;
  }

 protected:
  // Null if there is none. Json searches an object's keys linearly, so a large one gets an index.
  const Json* member(const Json& object, std::string_view name) {
    constexpr size_t kMaxUnindexed = 16;
    budget_.spend(2);
    if (!object.is_object()) return nullptr;
    const auto& members = object.get_ref<const Json::object_t&>();
    if (members.size() <= kMaxUnindexed) {
      const auto found = std::ranges::find_if(members, [&](const auto& entry) { return entry.first == name; });
      return found == members.end() ? nullptr : &found->second;
    }
    const auto [index, is_new] = indexes_.try_emplace(&object);
    if (is_new) {
      budget_.spend(4 * members.size());
      for (const auto& [key, value] : members) index->second.emplace(key, &value);
    }
    const auto found = index->second.find(name);
    return found == index->second.end() ? nullptr : found->second;
  }

  WorkBudget& budget_;

 private:
  static constexpr int kMaxNesting = 100;

  // 0 if the schema has only annotations and keywords that expand() follows.
  unsigned constrained_types(const Json& schema) {
    if (schema.is_boolean()) return schema.get<bool>() ? 0 : kTypeIndependent;
    if (!schema.is_object()) {
      if (strict_) fail("a schema must be an object, true or false, but one is of type {}", schema.type_name());
      return 0;
    }
    budget_.spend(2 * schema.size());
    unsigned types = 0;
    for (const auto& [key, value] : schema.get_ref<const Json::object_t&>()) types |= types_of_keyword(key);
    return types;
  }

  // The targets of the schema's references, and the parts of its `allOf`.
  Schemas included(const Json& schema, bool only_reference = false) {
    Schemas parts = linked({&schema}, kLinkedRef);
    for (const char* keyword : References::kKeywords)
      for (const Json* reference : lookup({&schema}, keyword, kString)) {
        budget_.spend(32 + text_of(*reference).size());
        if (const Json* target = references_.resolve(schema, keyword, text_of(*reference))) {
          parts.push_back(target);
        } else {
          report_unenforced(keyword, fmt::format("'{:.80}' is not one place in this schema", text_of(*reference)));
        }
      }
    if (only_reference) return parts;
    for (const Json* list : lookup({&schema}, "allOf", kArray))
      for (const Json& part : *list) parts.push_back(&part);
    return parts;
  }

  void gather(const Json& schema, Schemas& out, std::set<const Json*>& seen, bool is_negated) {
    budget_.spend(8);
    if (!seen.insert(&schema).second) return;
    const bool only_reference = is_negated && references_.ignores_siblings(schema);
    if (!only_reference && constrained_types(schema) != 0) out.push_back(&schema);
    for (const Json* part : included(schema, only_reference)) gather(*part, out, seen, is_negated);
  }

  // Returns how deeply the schemas for one and the same value nest. Rejects a cycle of them, which describes nothing.
  int check_nesting(const Json& schema, int depth) {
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
    for (const Json* part : parts) tallest = std::max(tallest, 1 + check_nesting(*part, depth + 1));
    heights_[&schema] = tallest;
    return tallest;
  }

  References references_;
  bool strict_;
  Schemas linked_;
  std::unordered_map<const Json*, size_t> links_;
  std::unordered_map<const Json*, int> heights_;
  std::unordered_map<const Json*, std::unordered_map<std::string_view, const Json*>> indexes_;
};

}  // namespace ix::gbnf
