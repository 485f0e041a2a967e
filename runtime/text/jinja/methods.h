// The methods of Python's strings and dicts that templates call.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <string>
#include <string_view>

#include "runtime/text/jinja/printing.h"

namespace ix::jinja {

inline Text strip(const Text& text, const Value& characters, bool left, bool right) {
  const auto unwanted = [&](int32_t code) {
    spend(1);
    return characters.is_given() ? search(characters.string().view(), to_utf8(code)) != kNowhere : is_space(code);
  };
  const size_t begin = left ? skip_forward(text.view(), 0, unwanted) : 0;
  return text.slice(begin, right ? std::max(begin, skip_backward(text.view(), unwanted)) : kNowhere);
}

// Without a separator, at runs of white space. A negative `limit` is none.
inline Values split(const Text& text, const Value& separator, int64_t limit) {
  Values parts;
  const std::string_view bytes = text.view();
  if (!separator.is_given()) {
    spend(bytes.size() / 8);
    for (size_t at = 0, end = 0; (at = skip_forward(bytes, end, is_space)) < bytes.size();) {
      end = std::ssize(parts) == limit ? bytes.size() : skip_forward(bytes, at, [](int32_t c) { return !is_space(c); });
      parts.emplace_back(text.slice(at, end));
    }
    return parts;
  }
  if (separator.string().size() == 0) fail("the separator is empty");
  for (size_t at = 0, end = 0; end != kNowhere; at = end + separator.text().size()) {
    end = std::ssize(parts) == limit ? kNowhere : search(bytes, separator.view(), at);
    parts.emplace_back(text.slice(at, end));
  }
  return parts;
}

inline Value reverse(const Value& value) { return slice(value, {}, {}, int64_t{-1}); }

inline Values split_from_right(const Value& text, const Value& separator, int64_t limit) {
  Values parts = split(reverse(text).text(), separator.is_given() ? reverse(separator) : separator, limit);
  std::reverse(parts.begin(), parts.end());
  for (Value& part : parts) part = reverse(part);
  return parts;
}

inline Values split_lines(const Text& text) {
  Values lines;
  for (size_t at = 0, end = 0; at < text.size(); at = end + (text.view().substr(end, 2) == "\r\n" ? 2 : 1)) {
    end = std::min(text.view().find_first_of("\n\r\v\f", at), text.size());
    spend((end - at) / 8);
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
    at_start = how == "title" && utf8proc_toupper(code) == utf8proc_tolower(code);
    if (code == U'ß') return std::string(!upper ? "ß" : how == "upper" ? "SS" : "Ss");
    return to_utf8(upper ? utf8proc_toupper(code) : utf8proc_tolower(code));
  });
}

// Fields are {}, {0} or {name}.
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
    const size_t position = field.empty() ? next_position++
                            : field.find_first_not_of("0123456789") == kNowhere
                                ? std::strtoul(field.c_str(), nullptr, 10)
                                : kNowhere;
    const Value value = arguments.get(position, field);
    if (end == kNowhere || (!value.is_defined() && position >= arguments.positional.size()))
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
    const int64_t limit = arguments.get(1, "maxsplit", int64_t{-1}).whole();
    return {Type::List, name == "split" ? split(text, first, limit) : split_from_right(self, first, limit)};
  }
  if (is_among(name, "startswith endswith")) {
    return std::ranges::any_of(first.is(Type::Tuple) ? first.items() : Values{first}, [&](const Value& affix) {
      spend_on_bytes(affix.string().size());
      return name == "startswith" ? text.view().starts_with(affix.view()) : text.view().ends_with(affix.view());
    });
  }
  if (name == "splitlines") return {Type::List, split_lines(text)};
  if (name == "join") return join(to_list(first).items(), text);
  if (name == "format") return format_fields(text, arguments);
  if (name == "count") return Value::count(split(text, first.string(), -1).size() - 1);
  if (name == "replace")
    return join(split(text, first.string(), arguments.get(2, "count", int64_t{-1}).whole()),
                arguments.get(1, "new").string());
  const size_t at = search(text.view(), first.string().view());  // find
  return at == kNowhere ? Value(int64_t{-1}) : Value::count(length(text.slice(0, at)));
}

inline bool has_method(const Value& self, std::string_view name) {
  if (self.is(Type::Dict)) return is_among(name, "get items keys values");
  return self.is(Type::String) && is_among(name,
                                           "strip lstrip rstrip lower upper capitalize title split rsplit splitlines "
                                           "startswith endswith join format count replace find");
}

// One that has_method().
inline Value call_method(const Value& self, std::string_view name, const Arguments& arguments) {
  if (self.is(Type::String)) return string_method(self, name, arguments);
  if (name == "items") return to_pairs(self);
  if (name == "keys") return to_list(self);
  if (name == "get") {
    const Value* found = find_key(self.items(), arguments.get(0, "key"));
    return found ? *found : arguments.get(1, "default", Value::none());
  }
  Values values;
  for (size_t i = 1; i < self.items().size(); i += 2) values.push_back(self.items()[i]);
  return {Type::List, std::move(values)};
}

}  // namespace ix::jinja
