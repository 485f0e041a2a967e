// Text with bold, italics and the like, and how it fills a terminal's lines.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/utf8.h"

namespace ix {

enum Style : uint8_t { kBold = 1, kFaint = 2, kItalic = 4, kUnderlined = 8, kStruck = 16, kCode = 32 };

struct Glyph {
  int32_t code = ' ';
  uint8_t styles = 0;

  bool operator==(const Glyph&) const = default;
  [[nodiscard]] int columns() const { return code == '\t' ? 1 : utf8proc_charwidth(code); }
};

using StyledText = std::vector<Glyph>;

// `text` is valid UTF-8.
inline void append(StyledText& styled, std::string_view text, uint8_t styles = 0) {
  while (!text.empty()) {
    int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    if (size > 0) styled.push_back({code, styles});
    text.remove_prefix(std::max<ptrdiff_t>(size, 1));
  }
}

inline void append(StyledText& styled, std::span<const Glyph> more) {
  styled.insert(styled.end(), more.begin(), more.end());
}

inline int columns_of(std::span<const Glyph> text) {
  int columns = 0;
  for (const Glyph& glyph : text) columns += glyph.columns();
  return columns;
}

// How many rows a line takes once the terminal has wrapped it.
inline int rows_of(const StyledText& line, int width) {
  constexpr int kTabStop = 8;
  int rows = 1;
  int column = 0;
  for (const Glyph& glyph : line) {
    if (glyph.code == '\t') {
      column = std::max(column, std::min(column + kTabStop - column % kTabStop, width - 1));
    } else if (column + glyph.columns() > width) {
      ++rows;
      column = glyph.columns();
    } else {
      column += glyph.columns();
    }
  }
  return rows;
}

// Breaks at spaces and line breaks, and between the wide characters of scripts that have no spaces. A word that is
// longer than a line stays whole unless `splits_words`, so that an address can still be copied.
inline std::vector<StyledText> wrapped(std::span<const Glyph> text, int width, bool splits_words = false) {
  std::vector<StyledText> lines(1);
  int column = 0;
  for (size_t start = 0; start < text.size();) {
    size_t word = start;
    while (word < text.size() && text[word].code == ' ') ++word;
    size_t end = word;
    int word_columns = 0;
    for (; end < text.size() && text[end].code != ' ' && text[end].code != '\n'; ++end) {
      const int columns = text[end].columns();
      const bool is_full = splits_words && word_columns + columns > width;
      if (end > word && columns > 0 && (is_full || columns == 2 || text[end - 1].columns() == 2)) break;
      word_columns += columns;
    }
    if (end > word && column > 0 && column + int(word - start) + word_columns > width) {
      lines.emplace_back();
      column = 0;
      start = word;
    }
    if (end > word) append(lines.back(), text.subspan(start, end - start));
    column += int(word - start) + word_columns;
    start = end;
    if (start < text.size() && text[start].code == '\n') {
      lines.emplace_back();
      column = 0;
      ++start;
    }
  }
  return lines;
}

// It ends with no style in effect.
inline std::string with_escapes(std::span<const Glyph> text) {
  constexpr std::pair<Style, const char*> kParameters[] = {{kBold, ";1"},       {kFaint, ";2"},  {kItalic, ";3"},
                                                           {kUnderlined, ";4"}, {kStruck, ";9"}, {kCode, ";36"}};
  std::string bytes;
  uint8_t styles = 0;
  for (const Glyph& glyph : text) {
    if (glyph.styles != styles) {
      styles = glyph.styles;
      bytes += "\x1B[0";
      for (const auto& [style, parameter] : kParameters) bytes += (styles & style) != 0 ? parameter : "";
      bytes += 'm';
    }
    bytes += to_utf8(glyph.code);
  }
  return styles == 0 ? bytes : bytes + "\x1B[0m";
}

}  // namespace ix
