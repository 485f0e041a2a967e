// GBNF for what a notation puts around values (brackets, commas, keys and whitespace), and for literal values.
#pragma once

#include "runtime/text/grammar/json_schema/references.h"
#include "runtime/text/grammar/json_schema/rule_writer.h"
#include "runtime/text/notation.h"

namespace ix::gbnf {

// The markup of an XML tool call's parameters. All but the terminator are GBNF.
struct ParameterTags {
  std::string before_name;
  std::string before_value;
  std::string terminator;  // ends a value, so a string cannot contain it
  std::string after_terminator;
  // These follow `before_value`, if the opening tag says whether its value is a string.
  std::string before_string = {};
  std::string before_json = {};
};

struct Style {
  Notation notation = Notation::Json;
  // Tools take their arguments in any order. Structured output keeps the declared order, since an earlier property
  // often holds the reasoning for the later ones.
  bool any_order = false;
  std::optional<ParameterTags> tags = {};
};

// Where a value stands.
enum class Place {
  Inside,     // ordinary JSON, or the notation's variant of it
  Arguments,  // the keyword arguments of a Pythonic tool call
  Tags,       // the parameters of an XML tool call
  Parameter,  // the value of one XML parameter, followed by the terminator; a string is its raw text
};

class Punctuation {
 public:
  Punctuation(const Style& style, RuleWriter& writer)
      : style_(style), space_(writer.rule(R"((" " | "\n" [ \t]{0,32})?)")), comma_(writer.rule("\",\" " + space_)) {}

  [[nodiscard]] const std::string& comma() const { return comma_; }

  [[nodiscard]] bool has_bare_keys(Place place) const {
    return place == Place::Arguments || place == Place::Tags || style_.notation == Notation::Gemma;
  }

  // `name` is GBNF, with its quotes if it has any.
  [[nodiscard]] std::string member(const std::string& name, const std::string& value, Place place) const {
    if (place == Place::Tags)
      return fmt::format("{} {} {} {} {}", style_.tags->before_name, name, style_.tags->before_value, value,
                         style_.tags->after_terminator);
    const char* colon = has_bare_keys(place) ? R"(":")" : R"(":" " "?)";
    return fmt::format("{} {} {}", name, place == Place::Arguments ? R"("=")" : colon, value);
  }

  [[nodiscard]] std::string key(const std::string& name, Place place) const {
    return has_bare_keys(place) ? gbnf_literal(name) : literal(name);
  }

  [[nodiscard]] std::string array(std::string_view items, bool may_be_empty) const {
    return enclosed("[]", items, may_be_empty);
  }

  [[nodiscard]] std::string object(std::string_view members, bool may_be_empty, Place place) const {
    if (place == Place::Tags) return fmt::format("({}){}", members, may_be_empty ? "?" : "");
    return enclosed(place == Place::Arguments ? "()" : "{}", members, may_be_empty);
  }

  // GBNF for one constant. At Place::Parameter it must not be a string, and the caller adds the terminator.
  [[nodiscard]] std::string literal(const Json& value, Place place = Place::Inside) const {
    if (style_.notation == Notation::Gemma && value.is_string())
      return gbnf_literal(fmt::format("{0}{1}{0}", kGemmaQuote, text_of(value)));
    // Qwen's templates print a parameter as Python does, so its models may too.
    const bool may_be_python = style_.notation != Notation::Json || place == Place::Parameter;
    if (may_be_python && value.is_null()) return R"(("null" | "None"))";
    if (may_be_python && value.is_boolean()) return value == true ? R"(("true" | "True"))" : R"(("false" | "False"))";
    if (!value.is_structured()) return gbnf_literal(value.dump());
    std::string members = value.empty() ? kNoMatchRule : "";
    for (const auto& entry : value.items()) {
      if (!members.empty()) members += " " + comma_ + " ";
      const std::string inner = literal(entry.value());
      members += value.is_array() ? inner : member(key(entry.key(), place), inner, place);
    }
    return value.is_array() ? array(members, value.empty()) : object(members, value.empty(), place);
  }

 private:
  [[nodiscard]] std::string enclosed(std::string_view brackets, std::string_view members, bool may_be_empty) const {
    if (!may_be_empty) return fmt::format(R"("{0}" {1} {2} {1} "{3}")", brackets[0], space_, members, brackets[1]);
    return fmt::format(R"("{0}" {1} ({2} {1})? "{3}")", brackets[0], space_, members, brackets[1]);
  }

  const Style& style_;
  std::string space_;
  std::string comma_;
};

}  // namespace ix::gbnf
