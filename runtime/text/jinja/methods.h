// The methods of Python's strings and dicts that templates call.
#pragma once

#include <algorithm>
#include <cassert>
#include <cstdlib>
#include <string>
#include <string_view>

#include "runtime/text/jinja/printing.h"

namespace ix::jinja {

inline Text strip(const Text& text, const Value& characters, bool left, bool right) {
  const auto unwanted = [&](int32_t code) {
    charge_steps(1);
    return characters.has_value() ? search(characters.as_string().view(), to_utf8(code)) != npos : is_space(code);
  };
  const size_t begin = left ? skip_forward(text.view(), 0, unwanted) : 0;
  return text.slice(begin, right ? std::max(begin, skip_backward(text.view(), unwanted)) : npos);
}

// str.split. Without a separator it splits at runs of whitespace. A negative `limit` means no limit.
inline Values split(const Text& text, const Value& separator, int64_t limit) {
  Values parts;
  const std::string_view bytes = text.view();
  if (!separator.has_value()) {
    charge_steps(bytes.size() / 8);
    const auto is_not_space = [](int32_t code) { return !is_space(code); };
    for (size_t at = skip_forward(bytes, 0, is_space); at < bytes.size();) {
      const size_t end = std::ssize(parts) == limit ? bytes.size() : skip_forward(bytes, at, is_not_space);
      parts.emplace_back(text.slice(at, end));
      at = skip_forward(bytes, end, is_space);
    }
    return parts;
  }
  if (separator.as_string().size() == 0) fail("the separator is empty");
  for (size_t at = 0, end = 0; end != npos; at = end + separator.text().size()) {
    end = std::ssize(parts) == limit ? npos : search(bytes, separator.view(), at);
    parts.emplace_back(text.slice(at, end));
  }
  return parts;
}

inline Value reverse(const Value& value) { return slice(value, {}, {}, int64_t{-1}); }

inline Values rsplit(const Value& text, const Value& separator, int64_t limit) {
  Values parts = split(reverse(text).text(), separator.has_value() ? reverse(separator) : separator, limit);
  std::reverse(parts.begin(), parts.end());
  for (Value& part : parts) part = reverse(part);
  return parts;
}

inline Values split_lines(const Text& text) {
  Values lines;
  for (size_t at = 0, end = 0; at < text.size(); at = end + (text.view().substr(end, 2) == "\r\n" ? 2 : 1)) {
    end = std::min(text.view().find_first_of("\n\r\v\f", at), text.size());
    charge_steps((end - at) / 8);
    lines.emplace_back(text.slice(at, end));
  }
  return lines;
}

inline Text join(const Values& items, const Text& separator) {
  Text joined;
  for (const Value& item : items) {
    if (&item != items.data()) joined.append(separator);
    joined.append(to_string(item).text());
  }
  return joined;
}

// `how` is lower, upper, capitalize or title.
inline Text change_case(const Text& text, std::string_view how) {
  bool at_start = true;
  return text.map([&](int32_t code, std::string_view) {
    const bool upper = how == "upper" || (at_start && how != "lower");
    at_start = how == "title" && utf8proc_toupper(code) == utf8proc_tolower(code);  // a caseless character ends a word
    if (code == U'ß' && upper) return std::string(how == "upper" ? "SS" : "Ss");
    return to_utf8(upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
  });
}

// str.format, with the fields {}, {0} and {name}.
inline Text format_fields(const Text& pattern, const Arguments& arguments) {
  Text out;
  const std::string_view bytes = pattern.view();
  for (size_t at = 0, next_position = 0; at < bytes.size(); ++at) {
    if (bytes[at] != '{' || bytes.substr(at, 2) == "{{") {
      out.append(pattern, at, at + 1);
      if (is_among(bytes.substr(at, 2), "{{ }}")) ++at;
      continue;
    }
    const size_t end = search(bytes, "}", at);
    const std::string field(bytes.substr(at + 1, end - at - 1));
    size_t position = npos;
    if (field.empty()) {
      position = next_position++;
    } else if (field.find_first_not_of("0123456789") == npos) {
      position = std::strtoul(field.c_str(), nullptr, 10);
    }
    const Value value = arguments.get(position, field);
    if (end == npos || (!value.is_defined() && position >= arguments.positional.size()))
      fail("format() has no value for the field '{:.60}'", field);
    out.append(to_string(value).text());
    at = end;
  }
  return out;
}

inline Value string_method(const Value& self, std::string_view name, const Arguments& arguments) {
  const Text& text = self.text();
  const Value first = arguments.get(0, "sep");
  if (is_among(name, "strip lstrip rstrip")) return strip(text, first, name != "rstrip", name != "lstrip");
  if (is_among(name, "lower upper capitalize title")) return change_case(text, name);
  if (is_among(name, "split rsplit")) {
    const int64_t limit = arguments.get(1, "maxsplit", int64_t{-1}).as_integer();
    return {Type::List, name == "split" ? split(text, first, limit) : rsplit(self, first, limit)};
  }
  if (is_among(name, "startswith endswith")) {
    return std::ranges::any_of(first.is(Type::Tuple) ? first.items() : Values{first}, [&](const Value& affix) {
      charge_steps_for_bytes(affix.as_string().size());
      return name == "startswith" ? text.view().starts_with(affix.view()) : text.view().ends_with(affix.view());
    });
  }
  if (name == "splitlines") return {Type::List, split_lines(text)};
  if (name == "join") return join(to_list(first).items(), text);
  if (name == "format") return format_fields(text, arguments);
  if (name == "count") return Value::count(split(text, first.as_string(), -1).size() - 1);
  if (name == "replace")
    return join(split(text, first.as_string(), arguments.get(2, "count", int64_t{-1}).as_integer()),
                arguments.get(1, "new").as_string());
  assert(name == "find");
  const size_t at = search(text.view(), first.as_string().view());
  return at == npos ? Value(int64_t{-1}) : Value::count(length(text.slice(0, at)));
}

inline bool has_method(const Value& self, std::string_view name) {
  if (self.is(Type::Dict)) return is_among(name, "get items keys values");
  return self.is(Type::String) && is_among(name,
                                           "strip lstrip rstrip lower upper capitalize title split rsplit splitlines "
                                           "startswith endswith join format count replace find");
}

// `name` is one that has_method() accepts.
inline Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  if (self.is(Type::String)) return string_method(self, name, arguments);
  if (name == "items") return to_pairs(self);
  if (name == "keys") return to_list(self);
  if (name == "get") {
    const Value* found = find_key(self.items(), arguments.get(0, "key"));
    return found ? *found : arguments.get(1, "default", Value::none());
  }
  assert(name == "values");
  Values values;
  for (size_t i = 1; i < self.items().size(); i += 2) values.push_back(self.items()[i]);
  return {Type::List, std::move(values)};
}

}  // namespace ix::jinja
