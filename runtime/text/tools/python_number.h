// Converts Python's number literals to JSON, for Pythonic tool calls.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/text/json.h"
#include "runtime/text/utf8.h"

namespace ix {

// Works digit by digit, since Python's integers have no limit. `digits` are in lower case.
inline std::optional<std::string> to_decimal(std::string_view digits, size_t base) {
  std::string decimal = "0";  // the lowest digit first
  for (const char digit : digits) {
    size_t carry = std::string_view("0123456789abcdef").find(digit);
    if (carry >= base) return std::nullopt;
    for (char& place : decimal) {
      carry += (place - '0') * base;
      place = char('0' + carry % 10);
      carry /= 10;
    }
    for (; carry > 0; carry /= 10) decimal += char('0' + carry % 10);
  }
  std::ranges::reverse(decimal);
  return decimal;
}

// `literal` has no sign. Returns nullopt if it is not a number, or is one that JSON lacks, such as 1j or 1e999.
inline std::optional<std::string> python_number(std::string_view literal) {
  std::string text = ascii_lowercase(literal);
  if (text.starts_with('_') || text.ends_with('_') || text.find("__") != std::string::npos) return std::nullopt;
  std::erase(text, '_');
  if (text.size() > 2 && text[0] == '0') {
    if (text[1] == 'x') return to_decimal(text.substr(2), 16);
    if (text[1] == 'o') return to_decimal(text.substr(2), 8);
    if (text[1] == 'b') return to_decimal(text.substr(2), 2);
  }
  if (text.find_first_of("0123456789") >= text.find('e')) return std::nullopt;
  // JSON wants a digit on each side of the point, and no leading zeros.
  const size_t point = text.find('.');
  if (point != std::string::npos && std::isdigit(uint8_t(text[point + 1])) == 0) text.insert(point + 1, "0");
  if (point == 0) text.insert(0, "0");
  const bool is_float = text.find_first_of(".e") != std::string::npos;
  const bool is_zero = text.find_first_not_of('0') == std::string::npos;
  while ((is_float || is_zero) && text[0] == '0' && std::isdigit(uint8_t(text[1])) != 0) text.erase(0, 1);
  return Json::accept(text) ? std::optional(text) : std::nullopt;
}

}  // namespace ix
