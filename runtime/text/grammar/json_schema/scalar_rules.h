// GBNF rules for a JSON Schema's strings and numbers.
#pragma once

#include "runtime/text/grammar/json_schema/formats.h"
#include "runtime/text/grammar/json_schema/pattern_parser.h"
#include "runtime/text/grammar/json_schema/rule_writer.h"
#include "runtime/text/grammar/json_schema/schema_reader.h"

namespace ix::gbnf {

class ScalarRules {
 public:
  // What the keywords require of a string.
  struct StringSpec {
    Term content = Terms::kAnything;
    int min = 0;  // length, in characters
    int max = kUnbounded;
    Term forbidden = Terms::kNothing;  // by a negated schema
  };

  ScalarRules(SchemaReader& reader, Terms& terms, RuleWriter& writer)
      : reader_(reader), terms_(terms), writer_(writer) {}

  StringSpec string_spec(const Schemas& schemas) {
    StringSpec text;
    std::tie(text.min, text.max) = reader_.bounds(schemas, "minLength", "maxLength");
    const auto add = [&](const std::string& pattern) {
      text.content = terms_.intersect({text.content, reader_.pattern(pattern)});
    };
    for (const Json* pattern : reader_.lookup(schemas, "pattern", kString))
      reader_.try_enforce("pattern", [&] { add(text_of(*pattern)); });
    for (const Json* schema : schemas) {
      for (const Json* name : reader_.lookup({schema}, "format", kString)) {
        const auto format = formats().find(text_of(*name));
        if (format == formats().end()) continue;
        // Zod sends `time` beside a pattern that forbids the time zone that the format demands.
        if (format->first == "time" && schema->contains("pattern")) continue;
        add("^(" + format->second.pattern + ")$");
        text.max = std::min(text.max, format->second.max_length);
      }
    }
    TermList forbidden;
    for (const Json* pattern : reader_.lookup(schemas, kNotPattern))
      reader_.try_enforce("pattern", [&] { forbidden.push_back(reader_.pattern(text_of(*pattern), true)); });
    for (const auto& [canonical, value] : reader_.excluded_values(schemas))
      if (value->is_string()) forbidden.push_back(terms_.literal(text_of(*value)));
    text.forbidden = terms_.union_of(forbidden);
    return text;
  }

  bool fits(const StringSpec& text, std::string_view value) {
    const int length = count_characters(value);
    return length >= text.min && length <= text.max && terms_.matches(allowed(text), value);
  }

  // Throws Unsupported.
  std::string quoted(const StringSpec& text) {
    const std::string content =
        allowed(text) == Terms::kAnything
            ? writer_.write(terms_.repeat(Terms::kAnyCharacter, text.min, text.max), Escaping::JsonEscaped)
            : writer_.write(with_min_length(text), Escaping::JsonEscaped, text.max);
    return fmt::format(R"("\"" {} "\"")", content);
  }

  // Raw text up to and including the first `terminator`. Throws Unsupported.
  std::string unquoted(const StringSpec& text, std::string_view terminator) {
    const Term content = with_min_length(text);
    // The tool call parser also ends a value at the tag without its line break.
    const Term tag = terms_.literal(terminator.substr(terminator.starts_with('\n') ? 1 : 0));
    const Term broken = terms_.sequence({Terms::kAnything, terms_.literal("\n")});
    const Term unbroken =
        text.max == kUnbounded ? terms_.intersect({content, terms_.complement(broken)}) : Terms::kNothing;
    const Term ended =
        terms_.union_of({terms_.sequence({content, terms_.literal(terminator)}), terms_.sequence({unbroken, tag})});
    const Term overrun = terms_.sequence({Terms::kAnything, tag, Terms::kAnyCharacter, Terms::kAnything});
    const Term whole = terms_.intersect({ended, terminator.empty() ? Terms::kAnything : terms_.complement(overrun)});
    return writer_.write(whole, Escaping::Raw, std::min(text.max + count_characters(terminator), kUnbounded));
  }

  // A JSON string, or with a `terminator` raw text. Keywords that cannot be enforced are dropped one after another.
  std::string string(const Schemas& schemas, const std::optional<std::string>& terminator) {
    const auto write = [&](const StringSpec& text) { return terminator ? unquoted(text, *terminator) : quoted(text); };
    StringSpec wanted = string_spec(schemas);
    std::string rule;
    if (wanted.forbidden != Terms::kNothing && reader_.try_enforce("not", [&] { rule = write(wanted); })) return rule;
    wanted.forbidden = Terms::kNothing;
    if (reader_.try_enforce(wanted.content == Terms::kAnything ? "minLength" : "pattern",
                            [&] { rule = write(wanted); }))
      return rule;
    return write({.max = wanted.max});
  }

  std::string number(const Schemas& schemas, unsigned types) {
    const bool fractions = types & kFraction;
    const std::vector<SchemaReader::Limit> limits = reader_.limits(schemas);
    const Schemas steps = this->steps(schemas);
    SchemaReader::Values excluded = reader_.excluded_values(schemas);
    std::erase_if(excluded, [](const auto& entry) { return !entry.second->is_number(); });
    if (limits.empty() && steps.empty() && excluded.empty() && (types & kInteger)) {
      const std::string whole = writer_.rule(R"("-"? ("0" | [1-9] [0-9]{0,18}))");
      return fractions ? writer_.rule(whole + R"( ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?)") : whole;
    }
    Numerals numerals(terms_);
    TermList conditions{numerals.any(fractions)};
    for (const auto& [value, is_lower, or_equal] : limits)
      conditions.push_back(is_lower ? numerals.above(Decimal(*value), or_equal)
                                    : numerals.below(Decimal(*value), or_equal));
    if (!(types & kInteger)) conditions.push_back(numerals.not_whole());
    for (const auto& [canonical, value] : excluded)
      conditions.push_back(
          terms_.union_of({numerals.above(Decimal(*value), false), numerals.below(Decimal(*value), false)}));
    const Term in_range = terms_.intersect(conditions);
    // Up to 15 digits, numerals compare as the doubles that they become.
    constexpr int kExactDigits = 15;
    constexpr int kIntegerLength = 19;
    std::string rule;
    const auto write_multiples = [&] {
      for (const Json* step : steps) conditions.push_back(numerals.multiples(Decimal(*step)));
      rule = writer_.write(terms_.intersect(conditions), Escaping::Raw, kExactDigits);
    };
    if (!steps.empty() && reader_.try_enforce("multipleOf", write_multiples)) return rule;
    return writer_.write(in_range, Escaping::Raw, fractions ? kExactDigits + 1 : kIntegerLength);
  }

  bool fits(const Schemas& schemas, const Json& number) {
    const Decimal value(number);
    for (const auto& limit : reader_.limits(schemas)) {
      const int order = value.compare(Decimal(*limit.value));
      if (order == 0 ? !limit.or_equal : (order > 0) != limit.is_lower) return false;
    }
    return std::ranges::all_of(steps(schemas), [&](const Json* step) { return value.is_multiple_of(Decimal(*step)); });
  }

 private:
  Term allowed(const StringSpec& text) { return terms_.intersect({text.content, terms_.complement(text.forbidden)}); }

  Term with_min_length(const StringSpec& text) {
    return terms_.intersect({allowed(text), terms_.repeat(Terms::kAnyCharacter, text.min, kUnbounded)});
  }

  Schemas steps(const Schemas& schemas) {
    reader_.report_unsupported(schemas, {"divisibleBy"});
    Schemas found;
    for (const Json* step : reader_.lookup(schemas, "multipleOf", kNumber)) {
      const auto size = step->get<double>();
      if (size > 0) {
        found.push_back(step);
      } else {
        reader_.report_unenforced("multipleOf", "it is not positive");
      }
    }
    return found;
  }

  SchemaReader& reader_;
  Terms& terms_;
  RuleWriter& writer_;
};

}  // namespace ix::gbnf
