// Small helpers for strings of bytes.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace ix {

inline std::string uppercase(std::string text) {
  for (char& c : text)
    if (c >= 'a' && c <= 'z') c += 'A' - 'a';
  return text;
}

inline constexpr std::string_view kBlanks = " \t\r\n";

inline std::string_view without_trailing_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

inline std::string trimmed(std::string text, const char* unwanted = " \t\r\n") {
  text.erase(text.find_last_not_of(unwanted) + 1);
  return text.erase(0, text.find_first_not_of(unwanted));
}

// `from` must not be empty.
inline std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

// Tables list their names in one string, with spaces between them. This removes the first name, and returns it.
inline std::string_view take_name(std::string_view& names) {
  const std::string_view name = names.substr(0, names.find(' '));
  names.remove_prefix(std::min(name.size() + 1, names.size()));
  return name;
}

// Whether `name` is in such a list.
inline bool is_among(std::string_view name, std::string_view names) {
  while (!names.empty())
    if (take_name(names) == name) return true;
  return false;
}

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

// Empty if it is not Base64.
inline std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  size_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) return {};
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

inline bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace ix
