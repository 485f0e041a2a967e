// Jinja's filters (`x | name`), with Transformers' tojson.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/jinja/methods.h"
#include "runtime/text/jinja/tests.h"

namespace ix::jinja {

// Follows a filter's `attribute` argument, such as "function.name" or "calls.0". Without one, it is the value itself.
inline Value follow_path(Value value, const Value& path) {
  if (!path.is(Type::String)) return path.has_value() ? item(value, path) : value;
  for (const Value& key : split(path.text(), Text("."), -1)) {
    const bool is_index = key.truthy() && key.view().find_first_not_of("0123456789") == npos;
    value = item(value, is_index ? Value(int64_t{std::strtoll(std::string(key.view()).c_str(), nullptr, 10)}) : key);
  }
  return value;
}

// sort, dictsort, unique, min and max: each orders items by a key.
inline Value ordering_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  const bool is_sort = name == "sort";
  const bool is_dictsort = name == "dictsort";
  const bool case_sensitive = arguments.get(is_sort ? 1 : 0, "case_sensitive").truthy();
  const bool backward = (is_sort || is_dictsort) && arguments.get(is_sort ? 0 : 2, "reverse").truthy();
  const Value path = is_dictsort ? Value::count(arguments.get(1, "by").view() == "value")
                                 : arguments.get(is_sort ? 2 : 1, "attribute");
  const Value list = is_dictsort ? to_pairs(input) : to_list(input);
  Values keyed;  // tuples of (key, item)
  for (const Value& entry : list.items()) {
    Value key = follow_path(entry, path);
    if (key.is(Type::String) && !case_sensitive) key = change_case(key.text(), "lower");
    const auto has_key = [&](const Value& pair) { return equal(pair.items()[0], key); };
    if (name != "unique" || std::ranges::none_of(keyed, has_key)) keyed.emplace_back(Type::Tuple, Values{key, entry});
  }
  if (name != "unique") {
    std::stable_sort(keyed.begin(), keyed.end(), [&](const Value& a, const Value& b) {
      const Value &x = a.items()[0], &y = b.items()[0];
      return !equal(x, y) && (backward || name == "max" ? less(y, x) : less(x, y));
    });
  }
  if (name == "min" || name == "max") return keyed.empty() ? Value() : keyed[0].items()[1];
  Values ordered;
  for (const Value& pair : keyed) ordered.push_back(pair.items()[1]);
  return {name == "unique" ? Type::Generator : Type::List, std::move(ordered)};
}

// select, reject, selectattr and rejectattr.
inline Value select(std::string_view name, const Value& list, const Arguments& arguments) {
  const size_t test_at = name.ends_with("attr") ? 1 : 0;
  const Value path = test_at == 1 ? arguments.get(0, "") : Value();
  const Value test = arguments.get(test_at, "");
  const Arguments rest = arguments.without_first(test_at + 1);
  Values kept;
  for (const Value& entry : list.items()) {
    charge_steps(1);
    const Value subject = follow_path(entry, path);
    const bool passed = test.is_defined() ? apply_test(test.view(), subject, rest) : subject.truthy();
    if (passed == name.starts_with("select")) kept.push_back(entry);
  }
  return {Type::Generator, std::move(kept)};
}

inline std::optional<double> to_float(const Value& value) {
  if (value.is_number() || !value.is_defined()) return value.as_number();
  if (!value.is(Type::String)) return std::nullopt;
  const std::string digits(strip(value.text(), {}, true, true).view());
  char* end = nullptr;
  const double number = std::strtod(digits.c_str(), &end);
  if (digits.empty() || *end != '\0' || digits.find_first_of("xX") != npos) return std::nullopt;
  return number;
}

inline Text indentation(const Value& width) {
  return (width.is(Type::String) ? width : arithmetic("*", Text(" "), width)).text();
}

inline Text indent(const Value& text, const Arguments& arguments) {
  const Text margin = indentation(arguments.get(0, "width", int64_t{4}));
  const bool first = arguments.get(1, "first").truthy();
  const bool blank = arguments.get(2, "blank").truthy();
  const Values lines = split_lines(arithmetic("+", text, Text("\n")).text());
  Text out;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) out.append("\n");
    if (is_first ? first : blank || line.truthy()) out.append(margin);
    out.append(line.text());
  }
  return out;
}

inline Text to_json(const Value& value, const Arguments& arguments) {
  JsonStyle style;
  style.ensure_ascii = arguments.get(0, "ensure_ascii").truthy();
  style.sort_keys = arguments.get(3, "sort_keys").truthy();
  if (const Value width = arguments.get(1, "indent"); width.has_value()) {
    style.indent = indentation(width);
    style.comma = Text(",");
  }
  if (const Value pair = arguments.get(2, "separators"); pair.has_value()) {
    style.comma = item(pair, int64_t{0}).as_string();
    style.colon = item(pair, int64_t{1}).as_string();
  }
  return Printer::json(value, std::move(style));
}

inline Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);

// The filters that visit a list's items.
inline Value list_filter(std::string_view name, const Value& list, const Arguments& arguments) {
  const Values& items = list.items();
  if (name == "list") return list;
  if (name == "first" || name == "last") return item(list, int64_t{name == "first" ? 0 : -1});
  if (name == "reverse") return reverse(list).retyped(Type::Generator);
  if (name.starts_with("select") || name.starts_with("reject")) return select(name, list, arguments);
  // What remains is map, join and sum. In map('name'), `path` is the name of a filter.
  const bool maps_filter = name == "map" && !arguments.positional.empty();
  const Value path = arguments.get(name == "join" ? 1 : 0, "attribute");
  const Value fallback = arguments.get(npos, "default");
  const Arguments rest = arguments.without_first(1);
  if (maps_filter && path.view() == "map") fail("map('map') is not supported");  // it would recurse without bound
  Values mapped;
  for (const Value& entry : items) {
    charge_steps(1);
    mapped.push_back(maps_filter ? apply_filter(path.view(), entry, rest) : follow_path(entry, path));
    if (!mapped.back().is_defined() && fallback.has_value()) mapped.back() = fallback;
  }
  if (name == "map") return {Type::Generator, std::move(mapped)};
  if (name == "join") return join(mapped, to_string(arguments.get(0, "d")).text());
  Value sum = arguments.get(1, "start", int64_t{0});
  for (const Value& term : mapped) sum = arithmetic("+", sum, term);
  return sum;
}

inline Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments) {
  if (name == "trim") return strip(to_string(value).text(), arguments.get(0, "chars"), true, true);
  if (name == "tojson") return to_json(value, arguments);
  if (name == "length" || name == "count") return Value::count(length(value));
  if (name == "escape" || name == "e") return as_markup(to_string(value));
  if (name == "string" || name == "safe") {
    Value text = to_string(value);
    text.is_markup |= name == "safe";
    return text;
  }
  if (name == "default" || name == "d") {
    const bool missing = arguments.get(1, "boolean").truthy() ? !value.truthy() : !value.is_defined();
    return missing ? arguments.get(0, "default_value", Text()) : value;
  }
  if (name == "items") return (value.is_defined() ? to_pairs(value) : to_list(value)).retyped(Type::Generator);
  if (is_among(name, "lower upper capitalize title")) return change_case(to_string(value).text(), name);
  if (name == "replace") {
    const Values texts{to_string(arguments.get(0, "old")), to_string(arguments.get(1, "new")),
                       arguments.get(2, "count", int64_t{-1})};
    return string_method(to_string(value), name, {texts, {}});
  }
  if (name == "indent") return indent(value, arguments);
  if (name == "abs") return value.as_number() < 0 ? arithmetic("-", int64_t{0}, value) : value;
  if (name == "int" && value.is_integral()) return value.integer;
  if (name == "int" || name == "float") {
    const std::optional<double> number = to_float(value);
    if (name == "float") return number ? Value(*number) : arguments.get(0, "default", 0.0);
    return number && std::abs(*number) < 0x1p63 ? static_cast<int64_t>(*number)
                                                : arguments.get(0, "default", int64_t{0});
  }
  if (name == "reverse" && value.is(Type::String)) return reverse(value);
  if (is_among(name, "sort dictsort unique min max")) return ordering_filter(name, value, arguments);
  if (is_among(name, "map select reject selectattr rejectattr"))  // these treat a falsy value as empty
    return list_filter(name, to_list(value.truthy() ? value : Value()), arguments);
  if (is_among(name, "list first last reverse join sum")) return list_filter(name, to_list(value), arguments);
  fail("the filter '{:.60}' is not supported", name);
}

}  // namespace ix::jinja
