// The rules for a schema's strings and numbers.
#pragma once

#include "runtime/text/grammar/formats.h"
#include "runtime/text/grammar/pattern.h"
#include "runtime/text/grammar/rule_writer.h"
#include "runtime/text/grammar/schema_reader.h"

namespace ix::gbnf {

class ScalarRules {
 public:
  // What the keywords ask of a string.
  struct Text {
    Term content = Terms::kAnything;
    int min = 0, max = kUnbounded;
    Term barred = Terms::kNothing;  // by a schema that must fail
  };

  ScalarRules(SchemaReader& reader, Terms& terms, RuleWriter& writer)
      : reader_(reader), terms_(terms), writer_(writer) {}

  Text text(const Schemas& schemas) {
    Text text;
    std::tie(text.min, text.max) = reader_.bounds(schemas, "minLength", "maxLength");
    const auto add = [&](const std::string& pattern) {
      text.content = terms_.both({text.content, reader_.pattern(pattern)});
    };
    for (const Json* pattern : reader_.all(schemas, "pattern", kString))
      reader_.attempt("pattern", [&] { add(text_of(*pattern)); });
    for (const Json* schema : schemas) {
      for (const Json* name : reader_.all({schema}, "format", kString)) {
        const auto format = formats().find(text_of(*name));
        if (format == formats().end()) continue;
        // Zod sends `time` beside a pattern that forbids the time zone that the format demands.
        if (format->first == "time" && schema->contains("pattern")) continue;
        add("^(" + format->second.pattern + ")$");
        text.max = std::min(text.max, format->second.max_length);
      }
    }
    TermList barred;
    for (const Json* pattern : reader_.all(schemas, kNoMatch))
      reader_.attempt("pattern", [&] { barred.push_back(reader_.pattern(text_of(*pattern), true)); });
    for (const auto& [spelling, value] : reader_.excepted(schemas))
      if (value->is_string()) barred.push_back(terms_.literal(text_of(*value)));
    text.barred = terms_.either(barred);
    return text;
  }

  bool fits(const Text& text, std::string_view value) {
    const int length = count_characters(value);
    return length >= text.min && length <= text.max && terms_.matches(allowed(text), value);
  }

  // Throws Unsupported.
  std::string quoted(const Text& text) {
    const std::string content =
        allowed(text) == Terms::kAnything
            ? writer_.write(terms_.repeat(Terms::kAnyCharacter, text.min, text.max), Spelling::JsonEscaped)
            : writer_.write(long_enough(text), Spelling::JsonEscaped, text.max);
    return fmt::format(R"("\"" {} "\"")", content);
  }

  std::string bare(const Text& text, std::string_view terminator) {
    // The parser also ends a value at the tag without its line break.
    const Term content = long_enough(text),
               tag = terms_.literal(terminator.substr(terminator.starts_with('\n') ? 1 : 0));
    const Term broken = terms_.sequence({Terms::kAnything, terms_.literal("\n")});
    const Term unbroken = text.max == kUnbounded ? terms_.both({content, terms_.other_than(broken)}) : Terms::kNothing;
    const Term ended =
        terms_.either({terms_.sequence({content, terms_.literal(terminator)}), terms_.sequence({unbroken, tag})});
    const Term overrun = terms_.sequence({Terms::kAnything, tag, Terms::kAnyCharacter, Terms::kAnything});
    const Term whole = terms_.both({ended, terminator.empty() ? Terms::kAnything : terms_.other_than(overrun)});
    return writer_.write(whole, Spelling::Raw, std::min(text.max + count_characters(terminator), kUnbounded));
  }

  // With a terminator: the raw text, up to and including the first place where the terminator stands.
  std::string string(const Schemas& schemas, const std::optional<std::string>& terminator) {
    const auto write = [&](const Text& text) { return terminator ? bare(text, *terminator) : quoted(text); };
    Text wanted = text(schemas);
    std::string rule;
    if (wanted.barred != Terms::kNothing && reader_.attempt("not", [&] { rule = write(wanted); })) return rule;
    wanted.barred = Terms::kNothing;
    if (reader_.attempt(wanted.content == Terms::kAnything ? "minLength" : "pattern", [&] { rule = write(wanted); }))
      return rule;
    return write({.max = wanted.max});
  }

  std::string number(const Schemas& schemas, unsigned types) {
    const bool fractions = types & kFraction;
    const std::vector<SchemaReader::Limit> limits = reader_.limits(schemas);
    const Schemas steps = this->steps(schemas);
    SchemaReader::Values excepted = reader_.excepted(schemas);
    std::erase_if(excepted, [](const auto& entry) { return !entry.second->is_number(); });
    if (limits.empty() && steps.empty() && excepted.empty() && (types & kInteger)) {
      const std::string whole = writer_.rule(R"("-"? ("0" | [1-9] [0-9]{0,18}))");
      return fractions ? writer_.rule(whole + R"( ("." [0-9]{1,20})? ([eE] [-+]? [0-9]{1,2})?)") : whole;
    }
    Numerals numerals(terms_);
    TermList conditions{numerals.any(fractions)};
    for (const auto& [value, is_lower, or_equal] : limits)
      conditions.push_back(is_lower ? numerals.above(Decimal(*value), or_equal)
                                    : numerals.below(Decimal(*value), or_equal));
    if (!(types & kInteger)) conditions.push_back(numerals.not_whole());
    for (const auto& [spelling, value] : excepted)
      conditions.push_back(
          terms_.either({numerals.above(Decimal(*value), false), numerals.below(Decimal(*value), false)}));
    const Term in_range = terms_.both(conditions);
    // Up to 15 digits, numerals compare as the doubles that they become.
    constexpr int kExactDigits = 15, kIntegerLength = 19;
    std::string rule;
    const auto write_multiples = [&] {
      for (const Json* step : steps) conditions.push_back(numerals.multiples(Decimal(*step)));
      rule = writer_.write(terms_.both(conditions), Spelling::Raw, kExactDigits);
    };
    if (!steps.empty() && reader_.attempt("multipleOf", write_multiples)) return rule;
    return writer_.write(in_range, Spelling::Raw, fractions ? kExactDigits + 1 : kIntegerLength);
  }

  bool fits(const Schemas& schemas, const Json& number) {
    const auto value = number.get<long double>();
    for (const auto& limit : reader_.limits(schemas)) {
      const auto bound = limit.value->get<long double>();
      if (value == bound ? !limit.or_equal : (value > bound) != limit.is_lower) return false;
    }
    return std::ranges::all_of(steps(schemas),
                               [&](const Json* step) { return Decimal(number).is_multiple_of(Decimal(*step)); });
  }

 private:
  Term allowed(const Text& text) { return terms_.both({text.content, terms_.other_than(text.barred)}); }

  Term long_enough(const Text& text) {
    return terms_.both({allowed(text), terms_.repeat(Terms::kAnyCharacter, text.min, kUnbounded)});
  }

  Schemas steps(const Schemas& schemas) {
    reader_.refuse(schemas, {"divisibleBy"});
    Schemas found;
    for (const Json* step : reader_.all(schemas, "multipleOf", kNumber)) {
      const auto size = step->get<double>();
      if (size <= 0) reader_.unenforced("multipleOf", "it is not positive");
      if (size > 0) found.push_back(step);
    }
    return found;
  }

  SchemaReader& reader_;
  Terms& terms_;
  RuleWriter& writer_;
};

}  // namespace ix::gbnf
