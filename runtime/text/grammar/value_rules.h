// The rules for one schema: its choices, listed values, arrays and objects.
#pragma once

#include "runtime/text/grammar/scalar_rules.h"
#include "runtime/text/notation.h"

namespace ix::gbnf {

// A rule is named when it is first needed and written later, so recursive schemas need no recursion here.
class ValueRules {
 public:
  ValueRules(const Json& document, bool strict, Notation notation, Effort& effort, Terms& terms, RuleWriter& writer)
      : notation_(notation),
        effort_(effort),
        terms_(terms),
        writer_(writer),
        reader_(document, strict, effort),
        scalars_(reader_, terms, writer),
        space_(writer.rule(R"((" " | "\n" [ \t]{0,32})?)")),
        comma_(writer.rule("\",\" " + space_)) {}

  // With a terminator, only the schema's strings, unquoted and followed by it.
  std::string compile(const Json& schema, std::optional<std::string> terminator) {
    terminator_ = std::move(terminator);
    std::string name = rule_for({&schema}, {}, notation_ == Notation::Python);
    for (; !unwritten_.empty(); unwritten_.pop_front()) {
      const auto& [value, its_name] = *unwritten_.front();
      writer_.define(its_name, body(value));
    }
    return name;
  }

 private:
  // All that is asked of a value.
  struct Value {
    Schemas schemas;
    std::map<const Json*, const Json*> chosen = {};  // the option taken from each list of anyOf or oneOf
    bool is_call = false;                            // an object as keyword arguments
    auto operator<=>(const Value&) const = default;
  };

  std::string rule_for(const Schemas& schemas, const std::map<const Json*, const Json*>& chosen = {},
                       bool is_call = false) {
    effort_.spend(64 + 8 * chosen.size());
    const auto [entry, is_new] = names_.try_emplace({reader_.expand(schemas), chosen, is_call});
    if (is_new) {
      entry->second = writer_.new_name();
      unwritten_.push_back(&*entry);
    }
    return entry->second;
  }

  std::string body(const Value& value) {
    const Schemas& schemas = value.schemas;
    unsigned types = reader_.types(schemas) & (terminator_ ? kString : kAnyType);
    if (types == 0) return kNoText;
    for (const Json* list : reader_.choices(schemas))
      if (!value.chosen.contains(list)) return choice(value, *list);
    reader_.refuse(schemas, {"if", "extends", "disallow"});
    const std::optional<SchemaReader::Values> listed = reader_.values(schemas);
    if (const unsigned implied = reader_.implied_types(schemas); implied && types == kAnyType && !listed)
      types = implied;
    for (const Json* rival : reader_.all(schemas, "not")) keep_apart("not", schemas, types, *rival);
    if (reader_.strict())
      for (const Json* list : reader_.all(schemas, "oneOf", kArray))
        for (const Json& rival : *list)
          if (&rival != value.chosen.at(list)) keep_apart("oneOf", schemas, types, rival);
    if (listed) return literals(schemas, types, *listed, value.is_call);
    std::vector<std::string> options;
    if (types & kNull) options.push_back(literal(nullptr));
    if (types & kBoolean) options.push_back(literal(true) + " | " + literal(false));
    if (types & kNumber) options.push_back(scalars_.number(schemas, types & kFraction));
    if (types & kString)
      options.push_back(notation_ == Notation::Gemma
                            ? gbnf_literal(kGemmaQuote) + " " + scalars_.string(schemas, std::string(kGemmaQuote))
                            : scalars_.string(schemas, terminator_));
    if (types & kArray) options.push_back(array(schemas));
    if (types & kObject) options.push_back(object(schemas, value.is_call));
    return one_of(options);
  }

  // Each option is joined with the keywords that stand beside the list.
  std::string choice(const Value& value, const Json& list) {
    std::vector<std::string> options;
    for (const Json& option : list) {
      Value taken = value;
      taken.schemas.push_back(&option);
      taken.chosen[&list] = &option;
      options.push_back(rule_for(taken.schemas, taken.chosen, value.is_call));
    }
    return one_of(options);
  }

  // No value that is written may satisfy `rival`.
  void keep_apart(std::string_view keyword, const Schemas& schemas, unsigned& types, const Json& rival) {
    const Schemas theirs = reader_.expand({&rival});
    const unsigned others = types & ~reader_.types(theirs);
    if (reader_.says_only_type(theirs) && (others & kNumber) != kFraction) {
      types = others;  // fractions cannot be had alone: 1.0 is an integer
    } else if (reader_.strict() && !reader_.excludes(schemas, types, theirs)) {
      reader_.unenforced(keyword,
                         "the schemas may overlap; tell them apart by type, a constant or a required property");
    }
  }

  std::string literals(const Schemas& schemas, unsigned types, const SchemaReader::Values& listed, bool is_call) {
    const ScalarRules::Text text = types & kString ? scalars_.text(schemas) : ScalarRules::Text();
    const unsigned described = reader_.implied_types(schemas) & (kArray | kObject);
    std::vector<std::string> options;
    for (const auto& [spelling, value] : listed) {
      if (!(type_of(*value) & types)) continue;
      if (type_of(*value) & described)
        reader_.unenforced("enum", "it or 'const' lists arrays or objects that other keywords describe too");
      if (value->is_string() && !scalars_.fits(text, text_of(*value))) continue;
      if (value->is_number() && !scalars_.fits(schemas, *value)) continue;
      if (!terminator_) {
        options.push_back(literal(*value, is_call));
      } else if (const std::string whole = text_of(*value) + *terminator_;
                 terminator_->empty() || whole.find(*terminator_) == text_of(*value).size()) {
        options.push_back(gbnf_literal(whole));
      }
    }
    return one_of(options);
  }

  std::string literal(const Json& value, bool is_call = false) {
    if (notation_ == Notation::Gemma && value.is_string())
      return gbnf_literal(fmt::format("{0}{1}{0}", kGemmaQuote, text_of(value)));
    if (notation_ != Notation::Json && (value.is_null() || value.is_boolean()))
      return fmt::format(R"(("{}" | "{}"))", value.dump(), value.is_null() ? "None" : value == true ? "True" : "False");
    if (!value.is_structured()) return gbnf_literal(value.dump());
    std::vector<std::string> members;
    for (const auto& entry : value.items())
      members.push_back((value.is_object() ? key(entry.key(), is_call) : "") + literal(entry.value()));
    return enclosed(value.is_array() ? "[]"
                    : is_call        ? "()"
                                     : "{}",
                    members.empty() ? kNoText : fmt::format("{}", fmt::join(members, " " + comma_ + " ")),
                    members.empty());
  }

  [[nodiscard]] bool has_bare_keys(bool is_call) const { return is_call || notation_ == Notation::Gemma; }

  std::string key(const std::string& name, bool is_call) {
    return has_bare_keys(is_call) ? gbnf_literal(name + (is_call ? '=' : ':')) + " " : literal(name) + kColon;
  }

  [[nodiscard]] std::string enclosed(std::string_view brackets, std::string_view members, bool may_be_empty) const {
    return fmt::format(R"("{0}" {1} ({2} {1}){3} "{4}")", brackets[0], space_, members, may_be_empty ? "?" : "",
                       brackets[1]);
  }

  std::string array(const Schemas& schemas) {
    reader_.refuse(schemas, {"contains", "unevaluatedItems"});
    const auto [min, max] = reader_.bounds(schemas, "minItems", "maxItems");
    for (const Json* unique : reader_.all(schemas, "uniqueItems", kBoolean))
      if (unique->get<bool>() && max > 1) reader_.unenforced("uniqueItems");
    if (min > max) return kNoText;
    if (max == 0) return enclosed("[]", kNoText, true);
    int singles = 1;  // items that are written one by one; the first has no comma
    for (const Json* schema : schemas)
      if (const Json* prefix = reader_.prefix(*schema)) singles = std::clamp(int(prefix->size()), singles, max);
    const auto item = [&](int index) { return rule_for(reader_.item(schemas, index)); };
    std::string rest = singles == max ? ""
                                      : repeated(comma_ + " " + item(singles), std::max(min - singles, 0),
                                                 max == kUnbounded ? max : max - singles);
    for (int index = singles - 1; index > 0; --index)
      rest = writer_.rule(fmt::format("({} {} {}){}", comma_, item(index), rest, index < min ? "" : "?"));
    return enclosed("[]", item(0) + " " + rest, min == 0);
  }

  std::string object(const Schemas& schemas, bool is_call) {
    reader_.refuse(schemas, {"patternProperties", "dependencies", "dependentRequired", "dependentSchemas",
                             "unevaluatedProperties"});
    std::vector<std::string> names = reader_.property_names(schemas);
    order_keys(notation_, names);
    const std::set<std::string> required = reader_.required(schemas);
    const ScalarRules::Text keys = key_rule(schemas);
    const std::string other = other_member(schemas, names, keys, is_call);
    auto [min, max] = reader_.bounds(schemas, "minProperties", "maxProperties");
    if (min > max) return kNoText;
    if (min > std::max<int>(1, int(required.size())))
      reader_.unenforced("minProperties", "it is above 1 and above the number of required properties");
    if (max < std::ssize(names)) reader_.unenforced("maxProperties", "it is below the number of declared properties");
    const int room = max == kUnbounded ? max : max - int(names.size());

    // From the last property back: what may follow an earlier member, and what may come if there was none.
    std::string later = "\"\"", first = kNoText;
    if (!other.empty() && room > 0) {
      later = writer_.rule(repeated(comma_ + " " + other, 0, room));
      first = writer_.rule(other + " " + repeated(comma_ + " " + other, 0, room - int(room != kUnbounded)));
    }
    for (size_t i = names.size(); i-- > 0;) {
      const std::string value =
          scalars_.fits(keys, names[i]) ? rule_for(reader_.property(schemas, &names[i])) : kNoText;
      const std::string member = writer_.rule(key(names[i], is_call) + value);
      const bool optional = !required.contains(names[i]);
      first = writer_.rule(member + " " + later + (optional ? " | " + first : ""));
      later = writer_.rule(fmt::format("({} {}){} {}", comma_, member, optional ? "?" : "", later));
    }
    return enclosed(is_call ? "()" : "{}", first, required.empty() && min == 0);
  }

  // What `propertyNames` allows.
  ScalarRules::Text key_rule(const Schemas& schemas) {
    const Schemas keys = reader_.expand(reader_.all(schemas, "propertyNames"));
    for (const char* keyword : {"anyOf", "oneOf", "not", "if"})
      if (!reader_.all(keys, keyword).empty())
        reader_.unenforced("propertyNames", fmt::format("it uses '{}'", keyword));
    ScalarRules::Text rule = scalars_.text(keys);
    if (!(reader_.types(keys) & kString)) rule.content = Terms::kNothing;
    if (const std::optional<SchemaReader::Values> listed = reader_.values(keys)) {
      TermList options;
      for (const auto& [spelling, value] : *listed)
        if (value->is_string()) options.push_back(terms_.literal(text_of(*value)));
      rule.content = terms_.both({rule.content, terms_.either(options)});
    }
    return rule;
  }

  // A member that is not declared, if there may be any. Under a declared name it would replace that property.
  std::string other_member(const Schemas& schemas, const std::vector<std::string>& names, ScalarRules::Text keys,
                           bool is_call) {
    if (!reader_.invites_other_properties(schemas)) return "";
    TermList taken;
    for (const std::string& name : names) taken.push_back(terms_.literal(name));
    try {
      keys.content = terms_.both({keys.content, terms_.other_than(terms_.either(taken))});
      if (has_bare_keys(is_call))
        keys.content = terms_.both({keys.content, PatternParser(terms_, "^[-\\w.]{1,64}$").parse()});
      const std::string name =
          has_bare_keys(is_call) ? scalars_.bare(keys, is_call ? "=" : ":") + " " : scalars_.quoted(keys) + kColon;
      return writer_.rule(name + rule_for(reader_.property(schemas, nullptr)));
    } catch (const Unsupported&) {
      return "";  // the object is valid without
    }
  }

  static constexpr const char* kColon = R"( ":" " "? )";

  Notation notation_;
  Effort& effort_;
  Terms& terms_;
  RuleWriter& writer_;
  SchemaReader reader_;
  ScalarRules scalars_;
  std::string space_, comma_;
  std::optional<std::string> terminator_;
  std::map<Value, std::string> names_;
  std::deque<const std::pair<const Value, std::string>*> unwritten_;
};

}  // namespace ix::gbnf
