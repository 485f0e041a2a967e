// Unicode character classes, and the normalization forms NFC and NFD.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/text/utf8.h"

namespace ix {

struct CodePoint {
  int32_t code;   // -1 for a byte that is no part of a whole character
  size_t length;  // in bytes
};

// `text` is not empty.
inline CodePoint first_code_point(std::string_view text) {
  int32_t code = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
  return length > 0 ? CodePoint{code, size_t(length)} : CodePoint{-1, 1};
}

inline CodePoint last_code_point(std::string_view text) {
  for (size_t length = 1; length <= std::min<size_t>(4, text.size()); ++length) {
    const CodePoint point = first_code_point(text.substr(text.size() - length));
    if (point.code >= 0 && point.length == length) return point;
  }
  return {-1, 1};
}

struct CodeRange {
  int32_t first, last;
};

inline bool is_in_ranges(int32_t code, std::span<const CodeRange> ranges) {
  return std::ranges::any_of(ranges, [&](const CodeRange& range) { return code >= range.first && code <= range.last; });
}

// Whether the general category is in this range of utf8proc's enum, whose order is L, M, N, P, S, Z, C.
inline bool has_category(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

inline bool is_white_space(int32_t code) {
  const bool is_control_space = (code >= '\t' && code <= '\r') || code == 0x85;
  return is_control_space || has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

// \w in Unicode's standard for regular expressions.
inline bool is_word_character(int32_t code) {
  // The two joiners, and the letters in circles and squares, which are symbols by their category.
  constexpr CodeRange kOthers[] = {
      {0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F149}, {0x1F150, 0x1F169}, {0x1F170, 0x1F189}};
  return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
         utf8proc_category(code) == UTF8PROC_CATEGORY_PC || is_in_ranges(code, kOthers);
}

#ifdef __EMSCRIPTEN__
// JavaScript computes these: see runtime/wasm/unicode.cpp.
std::vector<int32_t> to_nfd(std::span<const int32_t> codes);
std::vector<int32_t> to_nfc(std::span<const int32_t> codes);
#else
// utf8proc's own NFD takes quadratic time to order a long run of combining marks.
inline std::vector<int32_t> to_nfd(std::span<const int32_t> codes) {
  std::vector<int32_t> out;
  for (const int32_t code : codes) {
    int32_t parts[8];  // no character has more than 4
    const auto count = utf8proc_decompose_char(code, parts, std::size(parts), UTF8PROC_DECOMPOSE, nullptr);
    out.insert(out.end(), parts, parts + std::clamp<ptrdiff_t>(count, 0, std::size(parts)));
  }
  const auto combining_class = [](int32_t code) { return utf8proc_get_property(code)->combining_class; };
  const auto is_mark = [&](int32_t code) { return combining_class(code) != 0; };
  for (auto run = std::find_if(out.begin(), out.end(), is_mark); run != out.end();) {
    const auto end = std::find_if_not(run, out.end(), is_mark);
    std::ranges::stable_sort(run, end, {}, combining_class);
    run = std::find_if(end, out.end(), is_mark);
  }
  return out;
}

inline std::vector<int32_t> to_nfc(std::span<const int32_t> codes) {
  std::vector<int32_t> out = to_nfd(codes);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  out.resize(std::max<ptrdiff_t>(0, utf8proc_normalize_utf32(out.data(), std::ssize(out), options)));
  return out;
}
#endif

}  // namespace ix
