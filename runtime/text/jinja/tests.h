// Jinja's tests (`x is name`).
#pragma once

#include "runtime/text/jinja/operators.h"

namespace ix::jinja {

inline bool apply_test(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "defined" || name == "undefined") return value.is_defined() == (name == "defined");
  if (is_among(name, "none boolean integer float string")) return name == value.type_name();
  if (name == "true" || name == "false") return value.is(Type::Bool) && value.truthy() == (name == "true");
  if (name == "number") return value.is_number();
  if (name == "mapping") return value.is(Type::Dict);
  if (name == "sequence") return value.is_sized();
  if (name == "iterable") return value.is_iterable();
  if (name == "callable") return value.is(Type::Macro) || value.is(Type::Function) || !value.is_defined();
  if (name == "odd" || name == "even") return (value.as_integer() % 2 != 0) == (name == "odd");
  const Value other = arguments.get(0, "other");
  if (name == "divisibleby") return !arithmetic("%", value, other).truthy();
  if (name == "sameas") return value.type == other.type && equal(value, other);
  // Each entry is an operator and its aliases.
  for (const std::string_view names :
       {"== eq equalto", "!= ne", "< lt lessthan", "<= le", "> gt greaterthan", ">= ge", "in"})
    if (is_among(name, names)) return compare(names.substr(0, names.find(' ')), value, other);
  fail("the test '{:.60}' is not supported", name);
}

}  // namespace ix::jinja
