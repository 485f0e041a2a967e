// What a notation writes around values: brackets, commas, keys and white space, and the values that a schema lists.
#pragma once

#include "runtime/text/grammar/references.h"
#include "runtime/text/grammar/rule_writer.h"
#include "runtime/text/notation.h"

namespace ix::gbnf {

// How a call's arguments are written where each is in tags of its own. All but the terminator are GBNF.
struct ParameterTags {
  std::string before_name, before_value;
  std::string terminator;  // ends a value, so a string lacks it
  std::string after_terminator;
};

struct Style {
  Notation notation = Notation::Json;
  // Tools take their arguments in any order. In an answer, what is declared first is often the reasoning for the rest.
  bool any_order = false;
  std::optional<ParameterTags> tags = {};
};

// Where a value stands.
enum class Place {
  Inside,     // JSON, or the notation's own kind of it
  Arguments,  // an object of a call's keyword arguments
  Tags,       // an object whose members are each in their tags
  Parameter,  // the value within such tags: a string is its raw text. The terminator follows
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

  // A value that is known. As a parameter it is no string, and its terminator is left to the caller.
  [[nodiscard]] std::string literal(const Json& value, Place place = Place::Inside) const {
    if (style_.notation == Notation::Gemma && value.is_string())
      return gbnf_literal(fmt::format("{0}{1}{0}", kGemmaQuote, text_of(value)));
    // Qwen's templates print a parameter as Python does, so its models may too.
    const bool may_be_python = style_.notation != Notation::Json || place == Place::Parameter;
    if (may_be_python && (value.is_null() || value.is_boolean()))
      return fmt::format(R"(("{}" | "{}"))", value.dump(), value.is_null() ? "None" : value == true ? "True" : "False");
    if (!value.is_structured()) return gbnf_literal(value.dump());
    std::string members = value.empty() ? kNoText : "";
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
  std::string space_, comma_;
};

}  // namespace ix::gbnf
