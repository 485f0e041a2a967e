// Python's operators on values: comparing, arithmetic, iterating, indexing and slicing.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <string_view>

#include "runtime/text/jinja/value.h"

namespace ix::jinja {

inline bool equal(const Value& a, const Value& b);

// The value under `key`, or null. `entries` are the alternating keys and values of a dict.
inline const Value* find_key(const Values& entries, const Value& key) {
  for (size_t i = 0; i < entries.size(); i += 2)
    if (equal(entries[i], key)) return &entries[i + 1];
  return nullptr;
}

inline void put_key(Values& entries, const Value& key, const Value& value) {
  if (const Value* found = find_key(entries, key)) {
    entries[found - entries.data()] = value;
  } else {
    entries.insert(entries.end(), {key, value});
  }
}

inline bool equal(const Value& a, const Value& b) {
  charge_steps_for_bytes(std::min(a.text().size(), b.text().size()));
  if (a.is_integral() && b.is_integral()) return a.integer == b.integer;
  if (a.is_number() && b.is_number()) return a.as_number() == b.as_number();
  const Values &left = a.items(), &right = b.items();
  if (a.type != b.type || a.integer != b.integer || left.size() != right.size()) return false;
  if (!a.is(Type::Dict))
    return !a.is_defined() || (a.view() == b.view() && std::equal(left.begin(), left.end(), right.begin(), equal));
  for (size_t i = 0; i < left.size(); i += 2)
    if (const Value* other = find_key(right, left[i]); !other || !equal(left[i + 1], *other)) return false;
  return true;
}

inline bool less(const Value& a, const Value& b) {
  charge_steps_for_bytes(std::min(a.text().size(), b.text().size()));
  if (a.is(Type::String)) return a.view() < b.as_string().view();
  if (a.is_integral() && b.is_integral()) return a.integer < b.integer;
  if (!a.is_list() || a.type != b.type) return a.as_number() < b.as_number();
  const Values &left = a.items(), &right = b.items();
  const auto [x, y] = std::mismatch(left.begin(), left.end(), right.begin(), right.end(), equal);
  return y != right.end() && (x == left.end() || less(*x, *y));
}

// What a loop over `value` visits, as a list.
inline Value to_list(const Value& value) {
  if (!value.is_iterable()) value.fail_expecting("something to loop over");
  Values items;
  if (value.is(Type::Dict)) {
    for (size_t i = 0; i < value.items().size(); i += 2) items.push_back(value.items()[i]);
  } else if (value.is(Type::String)) {
    const auto starts = value.text().boundaries();
    for (size_t i = 1; i < starts.size(); ++i) items.emplace_back(value.text().slice(starts[i - 1], starts[i]));
  } else if (value.is_defined()) {
    return value.retyped(Type::List);
  }
  return {Type::List, std::move(items)};
}

inline Value to_pairs(const Value& dict) {
  if (!dict.is(Type::Dict)) dict.fail_expecting("a dict");
  Values pairs;
  for (size_t i = 0; i < dict.items().size(); i += 2)
    pairs.emplace_back(Type::Tuple, Values{dict.items()[i], dict.items()[i + 1]});
  return {Type::List, std::move(pairs)};
}

inline size_t length(const Value& value) {
  if (!value.is_sized()) value.fail_expecting("something with a length");
  if (!value.is(Type::String)) return value.items().size() / (value.is(Type::Dict) ? 2 : 1);
  charge_steps(value.text().size() / 32);
  return count_characters(value.view());
}

inline bool contains(const Value& container, const Value& part) {
  if (container.is(Type::String)) return search(container.view(), part.as_string().view()) != npos;
  if (container.is(Type::Dict)) return find_key(container.items(), part) != nullptr;
  const Value list = to_list(container);
  return std::ranges::any_of(list.items(), [&](const Value& item) { return equal(item, part); });
}

inline bool compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return contains(b, a) == (op == "in");
  const bool holds_strictly = op[0] == '<' ? less(a, b) : less(b, a);
  return holds_strictly || (op.ends_with('=') && equal(a, b));
}

// (a + b) * times, for strings or lists. `b` may be undefined, which is empty.
inline Value concatenate(const Value& a, const Value& b, int64_t times = 1) {
  Text text;
  Values items;
  for (; times > 0; --times) {
    const MemoryCharge room((items.size() + a.items().size() + b.items().size()) * sizeof(Value));
    for (const Value* part : {&a, &b}) {
      text.append(part->text());
      items.insert(items.end(), part->items().begin(), part->items().end());
    }
  }
  return {a.type, std::move(items), std::move(text)};
}

// The filter `escape`. Even without autoescape, Jinja2 applies it to whatever is added to a Markup string.
inline Value as_markup(const Value& text) {
  if (text.is_markup) return text;
  Value escaped = text.text().map([](int32_t, std::string_view bytes) {
    constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t at = std::string_view("&<>'\"").find(bytes);
    return at == npos ? bytes : kEntities[at];
  });
  escaped.is_markup = true;
  return escaped;
}

// The value of a number literal.
inline Value parse_number(const std::string& digits) {
  charge_steps(digits.size() / 8);
  if (digits.find_first_of(".eE") != npos) return std::strtod(digits.c_str(), nullptr);
  int64_t integer = 0;
  if (std::from_chars(digits.data(), digits.data() + digits.size(), integer).ec != std::errc())
    fail("an integer needs more than 64 bits");
  return integer;
}

inline Value integer_arithmetic(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    for (; b > 0 && !overflow; --b) {
      overflow = __builtin_mul_overflow(result, a, &result);
      charge_steps(1);
    }
  } else if (a == INT64_MIN && b == -1) {
    overflow = true;
  } else {
    const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);  // C++ rounds toward zero, and Python down
    result = op == "//" ? a / b - rounded_up : a % b + (rounded_up ? b : 0);
  }
  if (overflow) fail("an integer needs more than 64 bits");
  return result;
}

inline Value arithmetic(std::string_view op, const Value& a, const Value& b) {
  const auto is_sequence = [](const Value& value) { return value.is(Type::String) || value.is_list(); };
  if (op == "+" && is_sequence(a)) {
    if (a.type != b.type) b.fail_expecting(fmt::format("another {} to add", a.type_name()));
    if (!a.is_markup && !b.is_markup) return concatenate(a, b);
    Value sum = concatenate(as_markup(a), as_markup(b));
    sum.is_markup = true;
    return sum;
  }
  if (op == "*" && is_sequence(a)) return concatenate(a, {}, b.as_integer());
  if (op == "*" && is_sequence(b)) return concatenate(b, {}, a.as_integer());
  const double x = a.as_number(), y = b.as_number();
  if (y == 0 && is_among(op, "/ // %")) fail("division by zero");
  if (a.is_integral() && b.is_integral() && op != "/" && (op != "**" || y >= 0))
    return integer_arithmetic(op, a.integer, b.integer);
  if (op == "+" || op == "-") return op == "+" ? x + y : x - y;
  if (op == "*" || op == "/") return op == "*" ? x * y : x / y;
  if (op == "**") return std::pow(x, y);
  return op == "//" ? std::floor(x / y) : x - std::floor(x / y) * y;
}

// container[begin:end:step], with Python's negative indices and clamping.
inline Value slice(const Value& container, const Value& begin, const Value& end, const Value& step) {
  const bool is_string = container.is(Type::String);
  if (!is_string && !container.is_list()) container.fail_expecting("a string or a list");
  const auto starts = container.text().boundaries();
  const auto size = static_cast<int64_t>(is_string ? starts.size() - 1 : container.items().size());
  const int64_t stride = step.has_value() ? std::clamp(step.as_integer(), -size - 1, size + 1) : 1;
  if (stride == 0) fail("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = size + low;
  const auto resolve = [&](const Value& index, int64_t fallback) {
    return index.has_value() ? std::clamp(index.as_integer() + (index.integer < 0 ? size : 0), low, high) : fallback;
  };
  const int64_t first = resolve(begin, stride > 0 ? low : high);
  const int64_t stop = resolve(end, stride > 0 ? high : low);
  if (is_string && stride == 1) return container.text().slice(starts[first], starts[std::max(first, stop)]);
  Text text;
  Values items;
  for (int64_t i = first; stride > 0 ? i < stop : i > stop; i += stride) {
    if (is_string) {
      text.append(container.text(), starts[i], starts[i + 1]);
    } else {
      items.push_back(container.items()[i]);
    }
  }
  return {container.type, std::move(items), std::move(text)};
}

inline Value loop_attribute(const Value& loop, std::string_view name) {
  const int64_t index = loop.integer, size = std::ssize(loop.items());
  if (name == "index0" || name == "index") return index + (name == "index");
  if (name == "revindex" || name == "revindex0") return size - index - (name == "revindex0");
  if (name == "first" || name == "last") return index == (name == "first" ? 0 : size - 1);
  if (name == "length") return size;
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && index + 1 < size) return loop.items()[index + 1];
  return Value::undefined(name);
}

// container[key]. The evaluator looks up methods and a namespace's attributes.
inline Value item(const Value& container, const Value& key) {
  if (!container.is_defined()) container.fail_expecting("something to index");
  if (container.is(Type::Loop)) return loop_attribute(container, key.view());
  if (container.is(Type::Dict)) {
    if (const Value* found = find_key(container.items(), key)) return *found;
  } else if (container.is_sized() && key.is_integral()) {
    const auto size = static_cast<int64_t>(length(container));
    const int64_t index = key.integer + (key.integer < 0 ? size : 0);
    if (index >= 0 && index < size)
      return container.is_list() ? container.items()[index] : slice(container, index, index + 1, {});
  }
  return Value::undefined(key.is(Type::Int) ? fmt::format("[{}]", key.integer) : key.view());
}

}  // namespace ix::jinja
