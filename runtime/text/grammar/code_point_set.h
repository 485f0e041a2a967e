// Sets of Unicode code points, for the character classes of grammars and regexes.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "core/heap_sort.h"
#include "runtime/text/utf8.h"

namespace ix::gbnf {

inline constexpr int kMaxCodePoint = 0x10FFFF;
inline constexpr int kFirstSurrogate = 0xD800;
inline constexpr int kLastSurrogate = 0xDFFF;
inline constexpr int kUnbounded = 1'000'000'000;  // a count that no output reaches

using CodePointRanges = std::vector<std::pair<int, int>>;  // first and last

// Sorted, disjoint ranges. It never holds a surrogate, which UTF-8 cannot encode.
class CodePointSet {
 public:
  CodePointSet() = default;
  CodePointSet(int first, int last) : CodePointSet(CodePointRanges{{first, last}}) {}
  explicit CodePointSet(CodePointRanges ranges) {
    heap_sort(ranges);
    for (const auto& [first, last] : ranges) {
      append(first, std::min(last, kFirstSurrogate - 1));
      append(std::max(first, kLastSurrogate + 1), std::min(last, kMaxCodePoint));
    }
  }

  [[nodiscard]] const CodePointRanges& ranges() const { return ranges_; }
  [[nodiscard]] bool empty() const { return ranges_.empty(); }
  [[nodiscard]] bool contains(int code) const { return covers(code, code); }

  [[nodiscard]] bool covers(int first, int last) const {
    const auto range = first_range_reaching(first);
    return range != ranges_.end() && range->first <= first && last <= range->second;
  }

  [[nodiscard]] bool touches(int first, int last) const {
    const auto range = first_range_reaching(first);
    return range != ranges_.end() && range->first <= last;
  }

  CodePointSet operator~() const {
    CodePointRanges gaps{{0, kMaxCodePoint}};
    for (const auto& [first, last] : ranges_) {
      gaps.back().second = first - 1;
      gaps.emplace_back(last + 1, kMaxCodePoint);
    }
    return CodePointSet(std::move(gaps));
  }

  CodePointSet operator|(const CodePointSet& other) const {
    CodePointRanges merged = ranges_;
    merged.insert(merged.end(), other.ranges_.begin(), other.ranges_.end());
    return CodePointSet(std::move(merged));
  }

  CodePointSet operator&(const CodePointSet& other) const { return ~(~*this | ~other); }
  auto operator<=>(const CodePointSet&) const = default;

 private:
  [[nodiscard]] CodePointRanges::const_iterator first_range_reaching(int code) const {
    return std::ranges::lower_bound(ranges_, code, {}, &std::pair<int, int>::second);
  }

  void append(int first, int last) {
    if (first > last) return;
    if (ranges_.empty() || ranges_.back().second + 1 < first) ranges_.emplace_back(first, last);
    ranges_.back().second = std::max(ranges_.back().second, last);
  }

  CodePointRanges ranges_;
};

// Removes the first character of `text`, which must not be empty. Invalid UTF-8 reads as U+FFFD.
inline int take_code_point(std::string_view& text) {
  const auto [kind, length] = first_character(text);
  int code = 0xFFFD;
  if (kind == Utf8Character::Kind::Whole)
    utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), utf8proc_ssize_t(length), &code);
  text.remove_prefix(length);
  return code;
}

}  // namespace ix::gbnf
