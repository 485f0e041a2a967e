// Python's str, repr and json.dumps. Strings keep their trust bits, and punctuation and numbers are untrusted.
#pragma once

#include <cmath>
#include <optional>
#include <string>

#include "runtime/text/jinja/operators.h"

namespace ix::jinja {

// The options of json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text comma{", "}, colon{": "};
};

class Printer {
 public:
  static Text repr(const Value& value) { return Printer(false, {}).print(value); }
  static Text json(const Value& value, JsonStyle style) { return Printer(true, std::move(style)).print(value); }

 private:
  Printer(bool json, JsonStyle style) : json_(json), style_(std::move(style)) {}

  Text print(const Value& value) {
    write(value, 0);
    return std::move(out_);
  }

  void write(const Value& value, int depth) {
    switch (value.type) {
      case Type::None:
        return out_.append(json_ ? "null" : "None");
      case Type::Bool:
        if (json_) return out_.append(value.truthy() ? "true" : "false");
        return out_.append(value.truthy() ? "True" : "False");
      case Type::Int:
        return out_.append(std::to_string(value.integer));
      case Type::Float:
        return write_float(value.real);
      case Type::String:
        return write_string(value.text());
      case Type::List:
        return write_items("[", value, "]", depth);
      case Type::Tuple:
        if (json_) return write_items("[", value, "]", depth);
        return write_items("(", value, value.items().size() == 1 ? ",)" : ")", depth);
      case Type::Dict:
        return write_items("{", style_.sort_keys ? sorted_pairs(value) : to_pairs(value), "}", depth);
      default:
        if (json_) value.fail_expecting("something that JSON can hold");
        out_.append(value.is_defined() ? fmt::format("<{}>", value.type_name()) : "Undefined");
    }
  }

  static Value sorted_pairs(const Value& dict) {
    Values pairs = to_pairs(dict).items();
    std::stable_sort(pairs.begin(), pairs.end(), less);
    return {Type::List, std::move(pairs)};
  }

  void write_items(std::string_view open, const Value& list, std::string_view close, int depth) {
    out_.append(open);
    for (const Value& item : list.items()) {
      if (&item != list.items().data()) out_.append(style_.comma);
      break_line(depth + 1);
      if (open == "{") write_key(item.items()[0], depth + 1);
      write(open == "{" ? item.items()[1] : item, depth + 1);
    }
    if (!list.items().empty()) break_line(depth);
    out_.append(close);
  }

  void write_key(const Value& key, int depth) {
    if (json_ && !key.is(Type::String)) {
      write_string(json(key, {}));  // JSON's keys are strings
    } else {
      write(key, depth);
    }
    out_.append(style_.colon);
  }

  void break_line(int depth) {
    if (!style_.indent) return;
    out_.append("\n");
    for (; depth > 0; --depth) out_.append(*style_.indent);
  }

  void write_float(double number) {
    if (json_ && std::isnan(number)) return out_.append("NaN");
    if (json_ && std::isinf(number)) return out_.append(number > 0 ? "Infinity" : "-Infinity");
    const std::string digits = fmt::format("{}", number);
    out_.append(digits.find_first_of(".en") == npos ? digits + ".0" : digits);  // n: inf or nan
  }

  void write_string(const Text& text) {
    const bool prefers_double = text.view().find('\'') != npos && text.view().find('"') == npos;
    const std::string_view quote = json_ || prefers_double ? "\"" : "'";
    const std::string_view short_escapes = json_ ? "\n\r\t\b\f" : "\n\r\t";
    out_.append(quote);
    out_.append(text.map([&](int32_t code, std::string_view bytes) {
      if (bytes == quote || code == '\\') return "\\" + std::string(bytes);
      if (const size_t at = short_escapes.find(bytes); at != npos) return std::string{'\\', "nrtbf"[at]};
      return needs_escape(code) ? escape(code) : std::string(bytes);
    }));
    out_.append(quote);
  }

  [[nodiscard]] bool needs_escape(int32_t code) const {
    if (json_) return code < ' ' || (style_.ensure_ascii && code > '~');
    const auto category = utf8proc_category(code);  // from ZS on: separators, controls, formats, private use
    return code != ' ' && (category == UTF8PROC_CATEGORY_CN || category >= UTF8PROC_CATEGORY_ZS);
  }

  [[nodiscard]] std::string escape(int32_t code) const {
    if (code <= 0xFF && !json_) return fmt::format("\\x{:02x}", code);
    if (code <= 0xFFFF) return fmt::format("\\u{:04x}", code);
    if (!json_) return fmt::format("\\U{:08x}", code);
    const int32_t offset = code - 0x10000;  // written as a UTF-16 surrogate pair
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + (offset >> 10), 0xDC00 + (offset & 0x3FF));
  }

  bool json_;
  JsonStyle style_;
  Text out_;
};

// Python's str(value); nothing for an undefined one.
inline Value to_string(const Value& value) {
  if (value.is(Type::String)) return value;
  return value.is_defined() ? Printer::repr(value) : Text();
}

}  // namespace ix::jinja
