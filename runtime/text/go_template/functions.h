// The functions and fields that a Go template can use: Go's own, and those that Ollama adds.
#pragma once

#include <algorithm>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/jinja/methods.h"

// Jinja's values serve here too, since they enforce the sandbox's limits and carry the trust bits.
namespace ix::go_template {

using jinja::Text;
using jinja::Type;
using jinja::Value;
using jinja::Values;

inline Text to_json(const Value& value) {
  if (!value.is_defined()) return Text("null");
  const bool is_one_type = value.is(Type::Tuple) && value.items().size() == 1;
  return jinja::Printer::json(is_one_type ? value.items()[0] : value,
                              {.indent = {}, .comma = Text(","), .colon = Text(":")});
}

// Tools and arguments print as JSON, and other lists as [a b].
inline Text to_text(const Value& value) {
  if (!value.has_value() || value.is(Type::String)) return value.text();
  if (!value.is_list() || (value.truthy() && value.items()[0].is(Type::Dict))) return to_json(value);
  Values parts;
  for (const Value& item : value.items()) parts.emplace_back(to_text(item));
  if (value.is(Type::Tuple) && parts.size() == 1) return parts[0].text();
  Text text("[");
  text.append(jinja::join(parts, Text(" ")));
  text.append("]");
  return text;
}

// In Ollama, a tool parameter's .Type is a list of names, which prints bare if it has only one. A Tuple stands for such
// a list here. The dict of a parameter has this tag in its `integer`, to tell its .Type from other fields of that name.
inline constexpr size_t kParameterTag = 1;

inline Value as_parameters(const Value& schemas) {
  Values items = schemas.items();
  for (Value& item : items)
    if (item.is(Type::Dict)) item = item.retyped(Type::Dict, kParameterTag);
  return schemas.is_list() || schemas.is(Type::Dict) ? Value(schemas.type, std::move(items)) : Value();
}

// Tools keep their JSON keys, so names match in any case. An absent field stands for Go's zero value.
inline Value field(const Value& owner, std::string_view name) {
  if (!owner.has_value()) return {};
  if (!owner.is(Type::Dict)) fail("a {} has no field {:.60}", owner.type_name(), name);
  Value found;
  for (size_t i = 0; i < owner.items().size() && !found.is_defined(); i += 2) {
    const std::string_view key = owner.items()[i].view();
    jinja::charge_steps_for_bytes(name.size());
    if (key.size() == name.size() && ascii_lowercase(key) == ascii_lowercase(name)) found = owner.items()[i + 1];
  }
  if (name == "Properties" || name == "AnyOf") return as_parameters(found);
  if ((name == "Enum" || name == "Required") && !found.has_value()) return {Type::List, Values{}};
  if (name != "Type" || owner.integer != kParameterTag) return found;
  return {Type::Tuple, found.is(Type::String) ? Values{found} : found.items()};
}

inline Text typescript_type(const Value& parameter) {
  Values names;
  const Value choices = field(parameter, "AnyOf");
  for (const Value& choice : choices.items()) names.emplace_back(typescript_type(choice));
  const Value types = names.empty() ? field(parameter, "Type") : Value();
  for (const Value& type : types.items()) {
    std::string_view name = is_among(type.view(), "string number boolean null") ? type.view() : "any";
    if (type.view() == "integer") name = "number";
    if (type.view() == "array") name = "any[]";
    if (type.view() == "object") name = "Record<string, any>";
    names.emplace_back(Text(name));
  }
  return names.empty() ? Text("any") : jinja::join(names, Text(" | "));
}

// Go counts a string's bytes.
inline size_t size_of(const Value& value) {
  if (value.is(Type::String)) return value.text().size();
  return value.has_value() ? jinja::length(value) : 0;
}

inline Value slice(const Values& arguments) {
  const Value& container = arguments[0];
  const auto size = static_cast<int64_t>(size_of(container));
  const int64_t begin = arguments.size() > 1 ? arguments[1].as_integer() : 0;
  const int64_t end = arguments.size() > 2 ? arguments[2].as_integer() : size;
  if (begin < 0 || begin > end || end > size) fail("a slice from {} to {} does not fit {} items", begin, end, size);
  if (container.is(Type::String)) return container.text().slice(begin, end);
  return container.has_value() ? jinja::slice(container, begin, end, {}) : container;
}

inline Value index(const Values& arguments) {
  Value value = arguments[0];
  for (size_t i = 1; i < arguments.size(); ++i) {
    const Value& key = arguments[i];
    if (!value.is(Type::Dict) && (key.as_integer() < 0 || std::cmp_greater_equal(key.as_integer(), size_of(value))))
      fail("the index {} is out of range", key.as_integer());
    value = value.is(Type::String) ? Value(int64_t{static_cast<uint8_t>(value.view()[key.integer])})
                                   : jinja::item(value, key);
  }
  return value;
}

// Go's eq. An absent field equals the zero value of any type.
inline bool is_same(const Value& a, const Value& b) {
  return a.has_value() && b.has_value() ? jinja::equal(a, b) : a.truthy() == b.truthy();
}

// print puts a space between two operands of which neither is a string, and println between any two.
inline Text print(const Values& arguments, bool as_line) {
  const auto is_string = [](const Value& value) { return value.is(Type::String) || !value.is_defined(); };
  Text text;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (i > 0 && (as_line || (!is_string(arguments[i - 1]) && !is_string(arguments[i])))) text.append(" ");
    text.append(to_text(arguments[i]));
  }
  if (as_line) text.append("\n");
  return text;
}

inline Text print_formatted(const Values& arguments) {
  const Text& pattern = arguments[0].as_string();
  Text text;
  size_t next = 1;
  for (size_t at = 0; at < pattern.size(); ++at) {
    const std::string_view verb = pattern.view().substr(at, 2);
    if (verb[0] != '%' || verb == "%%") {
      text.append(pattern, at, at + 1);
    } else if (!is_among(verb, "%s %v %d %t %q")) {
      fail("printf's '{}' is not supported", verb);
    } else if (next == arguments.size()) {
      fail("printf has no value for '{}'", verb);
    } else {
      const Text value = to_text(arguments[next++]);
      text.append(verb == "%q" ? to_json(value) : value);
    }
    if (verb[0] == '%') ++at;
  }
  return text;
}

inline Text date(std::tm day, int days_ago) {
  day.tm_mday -= days_ago;
  day.tm_hour = 12;  // clear of any change to summer time
  std::mktime(&day);
  return Text(fmt::format("{:04}-{:02}-{:02}", day.tm_year + 1900, day.tm_mon + 1, day.tm_mday));
}

// Every function but `and` and `or`, which short-circuit. true, false and nil count as functions.
inline Value call_function(std::string_view name, const Values& arguments, const std::tm& now) {
  const auto argument = [&](size_t position) -> const Value& {
    if (position >= arguments.size()) fail("{} has too few arguments", name);
    return arguments[position];
  };
  if (name == "true" || name == "false") return name == "true";
  if (name == "nil") return Value::none();
  if (name == "print" || name == "println") return print(arguments, name == "println");
  if (name == "currentDate" || name == "yesterdayDate") return date(now, name == "currentDate" ? 0 : 1);
  if (!is_among(name, "not len json toTypeScriptType slice index printf eq ne lt le gt ge"))
    fail("the function '{:.60}' is not supported", name);
  const Value& first = argument(0);
  if (name == "not") return !first.truthy();
  if (name == "len") return Value::count(size_of(first));
  if (name == "json") return to_json(first);
  if (name == "toTypeScriptType") return first.is(Type::Dict) ? typescript_type(first) : Text("any");
  if (name == "slice") return slice(arguments);
  if (name == "index") return index(arguments);
  if (name == "printf") return print_formatted(arguments);
  const Value& second = argument(1);
  const auto equals_first = [&](const Value& other) { return is_same(first, other); };
  if (name == "eq") return std::any_of(arguments.begin() + 1, arguments.end(), equals_first);
  if (name == "ne") return !equals_first(second);
  // What remains is lt, le, gt and ge.
  const bool holds_strictly = name[0] == 'l' ? jinja::less(first, second) : jinja::less(second, first);
  return holds_strictly || (name[1] == 'e' && equals_first(second));
}

}  // namespace ix::go_template
