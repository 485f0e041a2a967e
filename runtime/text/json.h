// JSON as messages, tools and template variables come in.
#pragma once

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "core/error.h"

namespace ix {

using Json = nlohmann::ordered_json;  // templates print keys in the order in which they were given

// Half of an escaped emoji, as programs leave when they cut UTF-16, reads as U+FFFD. The error holds only the cause.
inline Json parse_json(std::string text) {
  constexpr int kMaxDepth = 64;  // copying and printing recurse
  const auto is_half = [&](size_t at, std::string_view second_digits) {
    return at + 6 <= text.size() && text.compare(at, 2, "\\u") == 0 && (text[at + 2] == 'd' || text[at + 2] == 'D') &&
           second_digits.find(text[at + 3]) != std::string_view::npos;
  };
  bool quoted = false;
  int depth = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (is_half(at, "89abAB") && is_half(at + 6, "cdefCDEF")) {
      at += 11;
    } else if (byte == '\\') {
      if (is_half(at, "89abcdefABCDEF")) text.replace(at + 2, 4, "fffd");
      ++at;
    } else if (byte == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      depth += int(byte == '[' || byte == '{') - int(byte == ']' || byte == '}');
      if (depth > kMaxDepth) fail("it nests more than {} levels deep", kMaxDepth);
    }
  }
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    const std::string_view read = std::string_view(text).substr(0, error.byte - 1);
    fail("line {} is not valid JSON in UTF-8", 1 + std::ranges::count(read, '\n'));
  } catch (const Json::out_of_range&) {
    fail("a number in it is too large");
  }
}

}  // namespace ix
