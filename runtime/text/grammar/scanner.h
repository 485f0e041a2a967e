// The scanner that the GBNF parser and the regex parser share. Each take function consumes input only if it matches.
#pragma once

#include <charconv>
#include <optional>
#include <string_view>

#include "runtime/text/grammar/code_point_set.h"

namespace ix::gbnf {

struct Scanner {
  std::string_view rest;

  bool take(std::string_view text) {
    if (!rest.starts_with(text)) return false;
    rest.remove_prefix(text.size());
    return true;
  }

  template <class Test>
  std::string_view take_while(const Test& test) {
    const std::string_view run(rest.begin(), std::find_if_not(rest.begin(), rest.end(), test));
    rest.remove_prefix(run.size());
    return run;
  }

  std::optional<int> take_count() {
    const std::string_view digits = take_while([](char c) { return c >= '0' && c <= '9'; });
    if (digits.empty()) return {};
    int count = kUnbounded;  // stays if the digits overflow
    std::from_chars(digits.data(), digits.data() + digits.size(), count);
    return std::min(count, kUnbounded);
  }

  // A code point of exactly this many hexadecimal digits.
  std::optional<int> take_hex(size_t digits) {
    if (rest.size() < digits) return {};
    unsigned code = 0;
    const std::string_view text = rest.substr(0, digits);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
    if (error != std::errc() || end != text.data() + text.size() || code > kMaxCodePoint) return {};
    rest.remove_prefix(digits);
    return int(code);
  }
};

}  // namespace ix::gbnf
