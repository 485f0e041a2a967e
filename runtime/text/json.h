// JSON as messages, tools and template variables come in.
#pragma once

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"

namespace ix {

using Json = nlohmann::ordered_json;  // templates print keys in the order in which they were given

// Half of an escaped emoji, as programs leave when they cut UTF-16, reads as U+FFFD. The error holds only the cause.
inline Json parse_json(std::string text) {
  constexpr size_t kMaxDepth = 64;  // copying and printing recurse
  constexpr int kMaxKeys = 4096;    // an ordered object searches its keys one by one
  const auto is_half = [&](size_t at, std::string_view second_digits) {
    return at + 6 <= text.size() && text.compare(at, 2, "\\u") == 0 && (text[at + 2] == 'd' || text[at + 2] == 'D') &&
           second_digits.find(text[at + 3]) != std::string_view::npos;
  };
  bool quoted = false;
  std::vector<int> keys{0};  // of each open object or array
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
      if (byte == '[' || byte == '{') keys.push_back(0);
      if ((byte == ']' || byte == '}') && keys.size() > 1) keys.pop_back();
      if (keys.size() > kMaxDepth + 1) fail("it nests more than {} levels deep", kMaxDepth);
      if (byte == ':' && ++keys.back() > kMaxKeys) fail("an object in it has more than {} keys", kMaxKeys);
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

// Bytes that are not UTF-8 become U+FFFD.
inline std::string json_text(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

}  // namespace ix
