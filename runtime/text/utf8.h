// UTF-8 that may be broken, or arrive in pieces.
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
constexpr size_t utf8_length(uint8_t lead) { return lead < 0xC0 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4; }

inline std::string to_utf8(int32_t code) {
  uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(code, bytes)};
}

// Counts the bytes that do not continue a character.
inline int count_characters(std::string_view text) {
  return int(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

struct Utf8Character {
  enum class Kind { Whole, Invalid, CutShort };
  Kind kind;
  size_t length;  // at least 1; of a broken character, the bytes that were right so far
};

// `text` is not empty. Overlong forms, surrogates and values past U+10FFFF are invalid.
constexpr Utf8Character first_character(std::string_view text) {
  using enum Utf8Character::Kind;
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {Whole, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Invalid, 1};
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (size_t i = 1; i < utf8_length(lead); ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {CutShort, i};
    if (const auto byte = static_cast<uint8_t>(text[i]); byte < low || byte > high) return {Invalid, i};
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

// Turns tokens' bytes into valid text, the same however they are cut. Each broken character becomes one U+FFFD.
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
