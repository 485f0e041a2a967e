// Splits a text at its added tokens as Hugging Face tokenizers does: by leftmost-longest match.
#pragma once

#include <array>
#include <functional>
#include <set>
#include <unordered_map>

#include "runtime/text/tokenizer/added_token.h"
#include "runtime/text/unicode.h"

namespace ix {

class AddedTokenMatcher {
 public:
  // Of two tokens with the same text the first wins.
  void add(const AddedToken& token) {
    if (token.text.empty()) return;
    tokens_.try_emplace(token.text, token);
    lengths_[uint8_t(token.text[0])].insert(token.text.size());
  }

  // Calls `use_text(start, size)` and `use_token(id)` in the order of the text.
  // A token matches only where `allowed(id, start, size)`.
  template <class Allowed, class UseText, class UseToken>
  void split(std::string_view text, const Allowed& allowed, const UseText& use_text, const UseToken& use_token) const {
    size_t done = 0;        // the text before this has been handed out
    size_t spaces_end = 0;  // of the last stripped run, so that tokens inside it do not rescan it
    for (size_t at = 0; at < text.size();) {
      const AddedToken* token = longest_at(text, at, allowed);
      size_t start = at;
      at += token != nullptr ? token->text.size() : 1;
      if (token == nullptr || (token->has(AddedToken::SingleWord) && touches_a_word(text, start, at))) continue;
      size_t end = at;
      if (token->has(AddedToken::Lstrip)) start = start_of_spaces(text, done, start, *token);
      if (token->has(AddedToken::Rstrip)) {
        spaces_end = end_of_spaces(text, std::max(end, spaces_end), *token);
        end = spaces_end;
      }
      if (start > done) use_text(done, start - done);
      if (start < end) use_token(token->id);
      done = end;
    }
    if (done < text.size()) use_text(done, text.size() - done);
  }

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  template <class Allowed>
  const AddedToken* longest_at(std::string_view text, size_t at, const Allowed& allowed) const {
    for (const size_t length : lengths_[uint8_t(text[at])]) {
      if (length > text.size() - at) continue;
      const auto found = tokens_.find(text.substr(at, length));
      if (found != tokens_.end() && allowed(found->second.id, at, length)) return &found->second;
    }
    return nullptr;
  }

  static bool touches_a_word(std::string_view text, size_t start, size_t end) {
    return (start > 0 && is_word_character(last_code_point(text.substr(0, start)).code)) ||
           (end < text.size() && is_word_character(first_code_point(text.substr(end)).code));
  }

  static bool strips(const AddedToken& token, CodePoint point) {
    return is_white_space(point.code) && (point.length == 1 || !token.has(AddedToken::AsciiSpaces));
  }

  // Where the whitespace before `at` starts, but not before `limit`.
  static size_t start_of_spaces(std::string_view text, size_t limit, size_t at, const AddedToken& token) {
    while (at > limit) {
      const CodePoint point = last_code_point(text.substr(0, at));
      if (!strips(token, point)) break;
      at -= point.length;
    }
    return std::max(at, limit);
  }

  static size_t end_of_spaces(std::string_view text, size_t at, const AddedToken& token) {
    while (at < text.size()) {
      const CodePoint point = first_code_point(text.substr(at));
      if (!strips(token, point)) break;
      at += point.length;
    }
    return at;
  }

  std::unordered_map<std::string, AddedToken, TextHash, std::equal_to<>> tokens_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // of the tokens with each first byte, longest first
};

}  // namespace ix
