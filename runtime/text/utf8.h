// UTF-8 that may be invalid, or arrive a token piece at a time.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace ix {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

inline std::string ascii_lowercase(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered)
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  return lowered;
}

// The length that a character's first byte announces.
constexpr size_t utf8_length(uint8_t lead) {
  if (lead < 0xC0) return 1;
  if (lead < 0xE0) return 2;
  return lead < 0xF0 ? 3 : 4;
}

constexpr bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }

inline std::string to_utf8(int32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code, bytes)};
}

inline int count_characters(std::string_view text) {
  return int(std::ranges::count_if(text, [](char byte) { return !is_continuation_byte(byte); }));
}

struct Utf8Character {
  enum class Kind { Whole, Invalid, CutShort };
  Kind kind;
  size_t length;  // at least 1; for a broken character, the length of its valid prefix
};

// `text` is not empty. Overlong forms, surrogates and values past U+10FFFF are invalid.
constexpr Utf8Character first_character(std::string_view text) {
  using enum Utf8Character::Kind;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Invalid, 1};
  // Four lead bytes narrow the range of the byte after them.
  uint8_t low = 0x80;
  uint8_t high = 0xBF;
  if (lead == 0xE0) low = 0xA0;   // overlong
  if (lead == 0xF0) low = 0x90;   // overlong
  if (lead == 0xED) high = 0x9F;  // surrogates
  if (lead == 0xF4) high = 0x8F;  // past U+10FFFF
  for (size_t i = 1; i < utf8_length(lead); ++i) {
    if (i == text.size()) return {CutShort, i};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (i == 1 ? byte < low || byte > high : !is_continuation_byte(text[i])) return {Invalid, i};
  }
  return {Whole, utf8_length(lead)};
}

// Every byte that is no part of a whole character becomes U+FFFD.
inline std::string replace_invalid_bytes(std::string_view text) {
  std::string valid;
  valid.reserve(text.size());
  while (!text.empty()) {
    const auto [kind, length] = first_character(text);
    const bool whole = kind == Utf8Character::Kind::Whole;
    valid += whole ? text.substr(0, length) : kReplacementCharacter;
    text.remove_prefix(whole ? length : 1);
  }
  return valid;
}

// Incremental detokenization: turns token pieces into valid text, the same wherever they split a character. Each broken
// character becomes one U+FFFD.
class Utf8Stream {
 public:
  // The text that is certain so far: a character that may yet be completed is held back.
  std::string push(std::string_view bytes) {
    const std::string joined = std::exchange(held_, {}).append(bytes);
    std::string text;
    for (std::string_view rest = joined; !rest.empty();) {
      const auto [kind, length] = first_character(rest);
      if (kind == Utf8Character::Kind::CutShort) {
        held_ = rest;
      } else {
        text += kind == Utf8Character::Kind::Whole ? rest.substr(0, length) : kReplacementCharacter;
      }
      rest.remove_prefix(length);
    }
    return text;
  }

  std::string flush() { return std::string(std::exchange(held_, {}).empty() ? "" : kReplacementCharacter); }

 private:
  std::string held_;
};

}  // namespace ix
