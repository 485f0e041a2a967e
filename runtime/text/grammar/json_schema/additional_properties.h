// `patternProperties` and `additionalProperties`: groups the names that an object's undeclared properties may have by
// the schemas that their values must satisfy.
#pragma once

#include "runtime/text/grammar/json_schema/schema_reader.h"

namespace ix::gbnf {

struct NameGroup {
  Term names;
  Schemas schemas = {};
  bool matches_any = false;   // the names match a pattern of any of the schemas
  bool matches_last = false;  // they match a pattern of the schema that is being read
};

// Splits all names by each of the `patternProperties`, as a Venn diagram does. Throws Unsupported.
inline std::vector<NameGroup> group_names(const Schemas& schemas, SchemaReader& reader, Terms& terms) {
  constexpr size_t kMaxGroups = 64;
  std::vector<NameGroup> groups{{Terms::kAnything}};
  for (const Json* schema : schemas) {
    for (const Json* patterns : reader.lookup({schema}, "patternProperties", kObject)) {
      for (const auto& entry : patterns->items()) {
        for (NameGroup& group : std::exchange(groups, {})) {
          NameGroup inside{terms.intersect({group.names, reader.pattern(entry.key())}), group.schemas, true, true};
          inside.schemas.push_back(&entry.value());
          group.names = terms.intersect({group.names, terms.complement(reader.pattern(entry.key(), true))});
          if (!terms.is_empty(inside.names)) groups.push_back(std::move(inside));
          if (!terms.is_empty(group.names)) groups.push_back(std::move(group));
        }
        if (groups.size() > kMaxGroups) fail<Unsupported>("its patterns overlap in more than {} ways", kMaxGroups);
      }
    }
    for (NameGroup& group : groups) {
      if (!group.matches_last)
        for (const Json* others : reader.lookup({schema}, "additionalProperties")) group.schemas.push_back(others);
      group.matches_last = false;
    }
  }
  const bool wants_others = reader.wants_additional_properties(schemas);
  std::erase_if(groups, [&](const NameGroup& group) {
    return !(group.matches_any || wants_others) || reader.types(reader.expand(group.schemas)) == 0;
  });
  return groups;
}

}  // namespace ix::gbnf
