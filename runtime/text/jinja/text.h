// Jinja's string: UTF-8 with a trust bit for each byte. A byte is trusted if the template wrote it, and every operation
// carries that along, so that the tokenizer can refuse special tokens that come from a message.
#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/limits.h"
#include "runtime/text/text_run.h"
#include "runtime/text/utf8.h"

namespace ix::jinja {

inline constexpr size_t npos = std::string_view::npos;

struct Character {
  int32_t code;  // U+FFFD for an invalid byte
  size_t size;
};

inline Character character_at(std::string_view text, size_t at) {
  int32_t code = 0;
  const auto* start = reinterpret_cast<const uint8_t*>(text.data() + at);
  const auto size = utf8proc_iterate(start, static_cast<utf8proc_ssize_t>(text.size() - at), &code);
  return size > 0 ? Character{code, static_cast<size_t>(size)} : Character{0xFFFD, 1};
}

// Python's str.isspace.
inline bool is_space(int32_t code) {
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') || code == 0x85 || code == 0x2028 ||
         code == 0x2029 || (code >= 0xA0 && utf8proc_category(code) == UTF8PROC_CATEGORY_ZS);
}

// Skips the characters from `at` on that `match` accepts, and returns the offset after them.
template <class Match>
size_t skip_forward(std::string_view text, size_t at, Match match) {
  while (at < text.size()) {
    const Character next = character_at(text, at);
    if (!match(next.code)) break;
    at += next.size;
  }
  return at;
}

// Skips the trailing characters that `match` accepts, and returns the offset of the first of them.
template <class Match>
size_t skip_backward(std::string_view text, Match match) {
  size_t end = text.size();
  while (end > 0) {
    size_t start = end - 1;
    while (start > 0 && end - start < 4 && is_continuation_byte(text[start])) --start;
    if (const Character last = character_at(text, start); start + last.size != end || !match(last.code)) break;
    end = start;
  }
  return end;
}

// Knuth, Morris and Pratt's search. `border[i]` is the longest proper prefix of needle[0..i] that also ends it.
inline size_t find_in_linear_time(std::string_view text, std::string_view needle, size_t from) {
  std::vector<size_t> border(needle.size());
  const auto extend = [&](size_t matched, char next) {
    while (matched > 0 && needle[matched] != next) matched = border[matched - 1];
    return needle[matched] == next ? matched + 1 : 0;
  };
  for (size_t i = 1; i < needle.size(); ++i) border[i] = extend(border[i - 1], needle[i]);
  for (size_t at = from, matched = 0; at < text.size(); ++at) {
    matched = extend(matched, text[at]);
    if (matched == needle.size()) return at + 1 - matched;
  }
  return npos;
}

// std::string_view::find may take the product of the two lengths.
inline size_t search(std::string_view text, std::string_view needle, size_t from = 0) {
  constexpr size_t kShortNeedle = 32;
  const size_t at = needle.size() <= kShortNeedle ? text.find(needle, from) : find_in_linear_time(text, needle, from);
  charge_steps_for_bytes(std::min(at, text.size()) - from + needle.size());
  return at;
}

class Text {
 public:
  Text() = default;
  explicit Text(std::string_view bytes, bool trusted = false) { append(bytes, trusted); }

  [[nodiscard]] std::string_view view() const { return bytes_; }
  [[nodiscard]] size_t size() const { return bytes_.size(); }
  [[nodiscard]] bool trusted(size_t at) const { return trust_[at] != 0; }

  void append(std::string_view bytes, bool trusted = false) {
    check_growth(bytes.size());
    bytes_ += bytes;
    trust_.append(bytes.size(), static_cast<char>(trusted));
  }

  void append(const Text& other, size_t begin = 0, size_t end = npos) {
    const size_t count = std::min(end, other.size()) - begin;
    check_growth(count);
    bytes_.append(other.bytes_, begin, count);
    trust_.append(other.trust_, begin, count);
  }

  [[nodiscard]] Text slice(size_t begin, size_t end = npos) const {
    Text part;
    part.append(*this, begin, end);
    return part;
  }

  // The byte offset of each character, followed by the size: Python indexes a string by characters.
  [[nodiscard]] std::vector<uint32_t> boundaries() const {
    charge_steps(size() / 8);
    std::vector<uint32_t> starts{0};
    while (starts.back() < size()) starts.push_back(starts.back() + character_at(bytes_, starts.back()).size);
    return starts;
  }

  // Replaces each character by the bytes that `convert(code, its bytes)` returns.
  template <class Convert>
  [[nodiscard]] Text map(Convert convert) const {
    Text mapped;
    for (size_t at = 0; at < size();) {
      const Character next = character_at(bytes_, at);
      mapped.append(convert(next.code, view().substr(at, next.size)), trusted(at));
      at += next.size;
    }
    return mapped;
  }

  // Cuts it wherever the trust changes.
  [[nodiscard]] std::vector<TextRun> runs() const {
    std::vector<TextRun> found;
    for (size_t at = 0; at < size(); at += found.back().text.size())
      found.push_back({bytes_.substr(at, trust_.find_first_not_of(trust_[at], at) - at), trusted(at)});
    return found;
  }

 private:
  void check_growth(size_t more) const {
    charge_steps_for_bytes(more);
    if (size() + more > kMaxStringBytes) fail("it makes a text longer than {} MiB", kMaxStringBytes >> 20);
  }

  std::string bytes_;
  std::string trust_;  // 0 or 1 for each of `bytes_`
};

}  // namespace ix::jinja
