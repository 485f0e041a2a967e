// GBNF rules for the values of one JSON Schema: alternatives, enums, arrays and objects.
#pragma once

#include "runtime/text/grammar/json_schema/additional_properties.h"
#include "runtime/text/grammar/json_schema/case_splitter.h"
#include "runtime/text/grammar/json_schema/punctuation.h"
#include "runtime/text/grammar/json_schema/scalar_rules.h"

namespace ix::gbnf {

// A rule is named when it is first needed and written later from a queue, so recursive schemas need no recursion here.
class ValueRules {
 public:
  ValueRules(const Json& document, bool strict, const Style& style, WorkBudget& budget, Terms& terms,
             RuleWriter& writer)
      : document_(document),
        style_(style),
        budget_(budget),
        terms_(terms),
        writer_(writer),
        reader_(document, strict, budget, terms),
        splitter_(reader_, budget),
        scalars_(reader_, terms, writer),
        punctuation_(style, writer) {}

  // Without `split_cases`, `oneOf` is read as `anyOf`, and `not` and conditions are not enforced.
  std::string compile(bool split_cases) {
    split_cases_ = split_cases;
    const Place untagged = style_.notation == Notation::Python ? Place::Arguments : Place::Inside;
    std::string name = rule_for({{&document_}, style_.tags ? Place::Tags : untagged});
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      const auto& [value, its_name] = *unwritten_.front();
      writer_.define(its_name, body(value));
    }
    return name;
  }

  [[nodiscard]] bool has_split() const { return has_split_; }

 private:
  static constexpr size_t kMaxCases = 128;          // of one value: the automaton follows them all at once
  static constexpr size_t kMaxUniqueValues = 1024;  // each is a rule that every item calls

  // All that is required of a value. Equal ones share a rule.
  struct Value {
    Schemas schemas;
    Place place = Place::Inside;
    std::map<const Json*, const Json*> chosen = {};  // the branch taken at each anyOf, oneOf, condition or negation
    size_t cases = 1;                                // how many cases the value has been split into
    auto operator<=>(const Value&) const = default;
  };

  std::string rule_for(Value value) {
    budget_.spend(64 + 8 * value.chosen.size());
    value.schemas = reader_.expand(value.schemas);
    const auto [entry, is_new] = names_.try_emplace(std::move(value));
    if (is_new) {
      entry->second = writer_.new_name();
      unwritten_.push_back(&*entry);
    }
    return entry->second;
  }

  std::string body(const Value& value) {
    const Schemas& schemas = value.schemas;
    unsigned types = reader_.types(schemas) & (value.place == Place::Tags ? kObject : kAnyType);
    if (types == 0) return kNoMatchRule;
    for (const Json* list : reader_.choices(schemas)) {
      if (value.chosen.contains(list)) continue;
      Schemas options;
      for (const Json& option : *list) options.push_back(&option);
      return choice(value, list, options);
    }
    reader_.report_unsupported(schemas, {"extends", "disallow"});
    const std::optional<SchemaReader::Values> enumerated = reader_.enum_values(schemas);
    if (types == kAnyType && !enumerated) {
      const unsigned implied = reader_.implied_types(schemas);
      if (implied != 0) {
        types = implied;
      } else if (value.place == Place::Parameter) {
        types = kString;  // raw text can express any value
      }
    }
    if (split_cases_)
      if (const std::optional<std::string> cases = split(value, types)) return *cases;
    if (enumerated && value.place != Place::Tags) return one_of(literals(schemas, types, *enumerated, value.place));
    if (enumerated) reader_.report_unenforced("enum", "it lists whole sets of arguments");
    return any_of_types(schemas, types, value.place);
  }

  std::string any_of_types(const Schemas& schemas, unsigned types, Place place) {
    const SchemaReader::Values excluded = reader_.excluded_values(schemas);
    for (const auto& [canonical, value] : excluded)
      if (type_of(*value) & types & (kArray | kObject)) reader_.report_unenforced("not", "it lists arrays or objects");
    std::vector<std::string> options;
    for (const Json& word : {Json(nullptr), Json(true), Json(false)})
      if ((type_of(word) & types) && !excluded.contains(word.dump()))
        options.push_back(punctuation_.literal(word, place));
    if (types & kNumber) options.push_back(scalars_.number(schemas, types));
    if (types & kArray) options.push_back(array(schemas));
    if (types & kObject) options.push_back(object(schemas, place));
    if (place == Place::Parameter) options = {json_parameter(one_of(options))};
    if (types & kString) options.push_back(string(schemas, place));
    return one_of(options);
  }

  [[nodiscard]] std::string json_parameter(const std::string& value) const {
    return fmt::format("{}{} {}", style_.tags->before_json, value, gbnf_literal(style_.tags->terminator));
  }

  std::string string(const Schemas& schemas, Place place) {
    if (place == Place::Parameter)
      return style_.tags->before_string + scalars_.string(schemas, style_.tags->terminator);
    if (style_.notation != Notation::Gemma) return scalars_.string(schemas, {});
    return gbnf_literal(kGemmaQuote) + " " + scalars_.string(schemas, std::string(kGemmaQuote));
  }

  // Each alternative is combined with the keywords that stand beside it.
  std::string choice(const Value& value, const Json* source, const Schemas& options) {
    std::vector<std::string> rules;
    for (const Json* option : options) {
      Value taken = value;
      taken.schemas.push_back(option);
      taken.chosen[source] = option;
      rules.push_back(rule_for(std::move(taken)));
    }
    return one_of(rules);
  }

  // Splits on the first condition that the value may still violate, or negated schema that it may still satisfy.
  // Returns nullopt if there is none.
  std::optional<std::string> split(Value value, unsigned types) {
    const auto choose = [&](const char* keyword, const Json* source,
                            const Schemas& cases) -> std::optional<std::string> {
      if (value.cases * cases.size() <= kMaxCases && !budget_.is_half_spent() && !writer_.is_getting_full()) {
        value.cases *= cases.size();
        has_split_ = true;
        return choice(value, source, cases);
      }
      reader_.report_unenforced(keyword, "it makes too many cases");
      value.chosen[source] = nullptr;
      return {};
    };
    for (const auto& [keyword, source, cases] : splitter_.conditions(value.schemas, types))
      if (!value.chosen.contains(source))
        if (std::optional<std::string> rule = choose(keyword, source, cases)) return rule;
    for (const auto& [keyword, negated] : negated_schemas(value)) {
      if (value.chosen.contains(negated)) continue;
      const Schemas theirs = reader_.expand({negated}, true);
      if (splitter_.excludes(value.schemas, types, theirs)) continue;
      const std::optional<Schemas> cases = splitter_.negation_cases(value.schemas, types, theirs);
      if (!cases) {
        reader_.report_unenforced(keyword, "the schemas overlap in a way that a grammar cannot tell");
      } else if (std::optional<std::string> rule = choose(keyword, negated, *cases)) {
        return rule;
      }
    }
    return {};
  }

  // The schemas that the value must not satisfy, each with the keyword that says so.
  std::vector<std::pair<const char*, const Json*>> negated_schemas(const Value& value) {
    std::vector<std::pair<const char*, const Json*>> found;
    for (const Json* negated : reader_.lookup(value.schemas, "not")) found.emplace_back("not", negated);
    for (const Json* negated : reader_.linked(value.schemas, kLinkedNot)) found.emplace_back("not", negated);
    for (const Json* list : reader_.lookup(value.schemas, "oneOf", kArray)) {
      if (budget_.is_half_spent()) {
        reader_.report_unenforced("oneOf", "it makes too many cases");
        break;
      }
      for (const Json& negated : *list)
        if (&negated != value.chosen.at(list)) found.emplace_back("oneOf", &negated);
    }
    return found;
  }

  std::vector<std::string> literals(const Schemas& schemas, unsigned types, const SchemaReader::Values& enumerated,
                                    Place place) {
    const ScalarRules::StringSpec text = types & kString ? scalars_.string_spec(schemas) : ScalarRules::StringSpec();
    const unsigned described = reader_.implied_types(schemas) & (kArray | kObject);
    const SchemaReader::Values excluded = reader_.excluded_values(schemas);
    std::vector<std::string> options;
    for (const auto& [canonical, value] : enumerated) {
      if (!(type_of(*value) & types) || excluded.contains(canonical)) continue;
      if (type_of(*value) & described)
        reader_.report_unenforced("enum", "it or 'const' lists arrays or objects that other keywords describe too");
      if (value->is_string() && !scalars_.fits(text, text_of(*value))) continue;
      if (value->is_number() && !scalars_.fits(schemas, *value)) continue;
      if (place != Place::Parameter) {
        options.push_back(punctuation_.literal(*value, place));
        continue;
      }
      const std::string& terminator = style_.tags->terminator;
      if (value->is_string()) {
        // A string that contains the terminator would be cut short by the parser.
        const std::string whole = text_of(*value) + terminator;
        if (whole.find(terminator) == text_of(*value).size())
          options.push_back(style_.tags->before_string + gbnf_literal(whole));
      } else {
        options.push_back(json_parameter(punctuation_.literal(*value, place)));
      }
    }
    return options;
  }

  static std::string member_list(bool any_order, int max, const std::string& separator,
                                 const std::vector<std::string>& members) {
    if (members.empty()) return kNoMatchRule;
    const std::string limit = max == kUnbounded ? "" : fmt::format("{{{}}}", max);
    return fmt::format("@{}{}({}, {})", any_order ? "unordered" : "ordered", limit, separator,
                       fmt::join(members, ", "));
  }

  std::string array(const Schemas& schemas) {
    reader_.report_unsupported(schemas, {"contains", "unevaluatedItems"});
    const auto [min, max] = reader_.bounds(schemas, "minItems", "maxItems");
    if (min > max) return kNoMatchRule;
    if (max == 0) return punctuation_.array(kNoMatchRule, true);
    for (const Json* unique : reader_.lookup(schemas, "uniqueItems", kBoolean)) {
      if (!unique->get<bool>() || max == 1) continue;
      const std::optional<std::string> items = min <= 1 ? unique_items(schemas, max) : std::nullopt;
      if (items) return punctuation_.array(*items, min == 0);
      reader_.report_unenforced("uniqueItems", "the items are not from one short 'enum', or 'minItems' is above 1");
    }
    int prefix_size = 1;  // items that are written one by one; the first has no comma
    for (const Json* schema : schemas)
      if (const Json* prefix = reader_.prefix(*schema)) prefix_size = std::clamp(int(prefix->size()), prefix_size, max);
    const auto item = [&](int index) { return rule_for({reader_.item(schemas, index)}); };
    const std::string& comma = punctuation_.comma();
    const int max_rest = max == kUnbounded ? max : max - prefix_size;
    std::string rest;
    if (prefix_size < max) rest = repeated(comma + " " + item(prefix_size), std::max(min - prefix_size, 0), max_rest);
    for (int index = prefix_size - 1; index > 0; --index)
      rest = writer_.rule(fmt::format("({} {} {}){}", comma, item(index), rest, index < min ? "" : "?"));
    return punctuation_.array(item(0) + " " + rest, min == 0);
  }

  // `uniqueItems` can be enforced if the items come from one `enum`: as a member list with each value at most once.
  std::optional<std::string> unique_items(const Schemas& schemas, int max) {
    if (std::ranges::any_of(schemas, [&](const Json* schema) { return reader_.prefix(*schema); })) return {};
    const Value item{reader_.expand(reader_.item(schemas, 0))};
    const std::optional<SchemaReader::Values> enumerated = reader_.enum_values(item.schemas);
    if (!enumerated || enumerated->size() > kMaxUniqueValues || !reader_.choices(item.schemas).empty()) return {};
    if (!negated_schemas(item).empty() || !splitter_.conditions(item.schemas, kAnyType).empty()) return {};
    std::vector<std::string> values = literals(item.schemas, reader_.types(item.schemas), *enumerated, Place::Inside);
    for (std::string& value : values) value = "(" + value + ")?";
    return member_list(true, max, punctuation_.comma(), values);
  }

  std::string object(const Schemas& schemas, Place place) {
    reader_.report_unsupported(schemas, {"unevaluatedProperties"});
    const std::vector<std::string> names = reader_.property_names(schemas);
    const std::set<std::string> required = reader_.required(schemas);
    const auto [min, max] = reader_.bounds(schemas, "minProperties", "maxProperties");
    if (min > max) return kNoMatchRule;
    if (min > std::max<int>(1, int(required.size())))
      reader_.report_unenforced("minProperties", "it is above 1 and above the number of required properties");
    const ScalarRules::StringSpec keys = key_rule(schemas);
    std::vector<std::string> members;
    for (const std::string& name : names) {
      const std::string member =
          scalars_.fits(keys, name) ? member_rule(punctuation_.key(name, place), reader_.property(schemas, name), place)
                                    : kNoMatchRule;
      members.push_back(required.contains(name) ? member : member + "?");
    }
    for (const std::string& member : undeclared_members(schemas, names, keys, place)) members.push_back(member + "*");
    const std::string separator = place == Place::Tags ? R"("")" : punctuation_.comma();
    return punctuation_.object(member_list(style_.any_order, max, separator, members), required.empty() && min == 0,
                               place);
  }

  std::string member_rule(const std::string& key, const Schemas& schemas, Place place) {
    const std::string value = rule_for({schemas, place == Place::Tags ? Place::Parameter : Place::Inside});
    return writer_.rule(punctuation_.member(key, value, place));
  }

  // What `propertyNames` allows.
  ScalarRules::StringSpec key_rule(const Schemas& schemas) {
    const Schemas keys = reader_.expand(reader_.lookup(schemas, "propertyNames"));
    for (const char* keyword : {"anyOf", "oneOf", "not", "if"})
      if (!reader_.lookup(keys, keyword).empty())
        reader_.report_unenforced("propertyNames", fmt::format("it uses '{}'", keyword));
    ScalarRules::StringSpec rule = scalars_.string_spec(keys);
    if (!(reader_.types(keys) & kString)) rule.content = Terms::kNothing;
    if (const std::optional<SchemaReader::Values> enumerated = reader_.enum_values(keys)) {
      TermList options;
      for (const auto& [canonical, value] : *enumerated)
        if (value->is_string()) options.push_back(terms_.literal(text_of(*value)));
      rule.content = terms_.intersect({rule.content, terms_.union_of(options)});
    }
    return rule;
  }

  // The undeclared properties, if any may be generated. Declared names are excluded, since a repeated key would replace
  // that property's value.
  std::vector<std::string> undeclared_members(const Schemas& schemas, const std::vector<std::string>& names,
                                              ScalarRules::StringSpec keys, Place place) {
    if (!reader_.has_undeclared_properties(schemas)) return {};
    TermList taken;
    for (const std::string& name : names) taken.push_back(terms_.literal(name));
    const bool is_bare = punctuation_.has_bare_keys(place);
    const Term valid_names = is_bare ? reader_.pattern(R"(^[-\w.]{1,64}$)") : Terms::kAnything;
    const Term unused = terms_.intersect({keys.content, valid_names, terms_.complement(terms_.union_of(taken))});
    std::vector<std::string> members;
    const auto add = [&](Term group, const Schemas& value) {
      keys.content = terms_.intersect({unused, group});
      members.push_back(member_rule(is_bare ? scalars_.unquoted(keys, "") : scalars_.quoted(keys), value, place));
    };
    const auto add_groups = [&] {
      for (const NameGroup& group : group_names(schemas, reader_, terms_)) add(group.names, group.schemas);
    };
    try {
      if (reader_.lookup(schemas, "patternProperties").empty()) {
        add_groups();
      } else if (!reader_.try_enforce("patternProperties", add_groups)) {
        add(Terms::kAnything, {});
      }
    } catch (const Unsupported&) {
      return members;  // the object is valid without more
    }
    return members;
  }

  const Json& document_;
  const Style& style_;
  WorkBudget& budget_;
  Terms& terms_;
  RuleWriter& writer_;
  SchemaReader reader_;
  CaseSplitter splitter_;
  ScalarRules scalars_;
  Punctuation punctuation_;
  bool split_cases_ = true;
  bool has_split_ = false;
  std::map<Value, std::string> names_;
  std::deque<const std::pair<const Value, std::string>*> unwritten_;
};

}  // namespace ix::gbnf
