// Sets of Unicode characters, as grammars and patterns write them.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/text/utf8.h"

namespace ix::gbnf {

inline constexpr int kLastCode = 0x10FFFF;
inline constexpr int kUnbounded = 1'000'000'000;  // a count that no answer reaches

using CodeRanges = std::vector<std::pair<int, int>>;  // first and last

// Never holds a surrogate, which UTF-8 cannot spell.
class CodeSet {
 public:
  CodeSet() = default;
  CodeSet(int first, int last) : CodeSet(CodeRanges{{first, last}}) {}
  explicit CodeSet(CodeRanges ranges) {
    std::ranges::sort(ranges);
    for (const auto& [first, last] : ranges) {
      append(first, std::min(last, 0xD7FF));
      append(std::max(first, 0xE000), std::min(last, kLastCode));
    }
  }

  [[nodiscard]] const CodeRanges& ranges() const { return ranges_; }
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(int code) const { return covers(code, code); }

  [[nodiscard]] bool covers(int first, int last) const {
    const auto range = reaching(first);
    return range != ranges_.end() && range->first <= first && last <= range->second;
  }

  [[nodiscard]] bool touches(int first, int last) const {
    const auto range = reaching(first);
    return range != ranges_.end() && range->first <= last;
  }

  CodeSet operator~() const {
    CodeRanges gaps{{0, kLastCode}};
    for (const auto& [first, last] : ranges_) {
      gaps.back().second = first - 1;
      gaps.emplace_back(last + 1, kLastCode);
    }
    return CodeSet(std::move(gaps));
  }

  CodeSet operator|(const CodeSet& other) const {
    CodeRanges both = ranges_;
    both.insert(both.end(), other.ranges_.begin(), other.ranges_.end());
    return CodeSet(std::move(both));
  }

  CodeSet operator&(const CodeSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CodeSet&) const = default;

 private:
  [[nodiscard]] CodeRanges::const_iterator reaching(int code) const {
    return std::ranges::lower_bound(ranges_, code, {}, &std::pair<int, int>::second);
  }

  void append(int first, int last) {
    if (first > last) return;
    if (ranges_.empty() || ranges_.back().second + 1 < first) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  }

  CodeRanges ranges_;
};

// Removes the first character of a text that is not empty. A broken one reads as U+FFFD.
inline int take_code(std::string_view& text) {
  const auto [kind, length] = first_character(text);
  int code = 0xFFFD;
  if (kind == Utf8Character::Kind::Whole)
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), utf8proc_ssize_t(length), &code);
  text.remove_prefix(length);
  return code;
}

}  // namespace ix::gbnf
