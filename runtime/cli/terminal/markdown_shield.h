// Keeps md4c from taking for markup what models mean as text: formulas, ~5, __init__, the tabs in code, and a link's
// definition, whose address would be lost. Their characters pass through it as private ones.
#pragma once

#include <cctype>
#include <string>
#include <string_view>

#include "runtime/text/utf8.h"

namespace ix {

inline constexpr int32_t kShieldedCodes = 0xF0000;

inline bool needs_shield(int32_t code) {
  return code == '\n' || code == '\t' || (code > 0 && code < 0x80 && std::ispunct(code) != 0);
}

inline int32_t unshielded(int32_t code) { return needs_shield(code - kShieldedCodes) ? code - kShieldedCodes : code; }

// The length of the formula at the start of `text`, or 0. The rules are those of the chat page.
inline size_t formula_length(std::string_view text) {
  constexpr size_t kMaxBytes = 4000;
  constexpr std::pair<std::string_view, std::string_view> kDelimiters[] = {
      {"$$", "$$"}, {"\\[", "\\]"}, {"\\(", "\\)"}, {"$", "$"}};
  text = text.substr(0, kMaxBytes);
  for (const auto& [opener, closer] : kDelimiters) {
    if (!text.starts_with(opener)) continue;
    const size_t end = text.find(closer, opener.size());
    if (end == std::string_view::npos || text.substr(0, end).find('`') != std::string_view::npos) return 0;
    const auto is_blank = [&](size_t at) { return text[at] == ' ' || text[at] == '\n'; };
    const bool precedes_word = end + 1 < text.size() && std::isalnum(static_cast<uint8_t>(text[end + 1])) != 0;
    const bool has_lines = text.substr(0, end).find('\n') != std::string_view::npos;
    const bool is_price = opener == "$" && (is_blank(1) || is_blank(end - 1) || precedes_word || has_lines);
    return is_price ? 0 : end + closer.size();
  }
  return 0;
}

// How many bytes from `at` on are to be shown as they are.
inline size_t literal_length(std::string_view text, size_t at) {
  const std::string_view rest = text.substr(at);
  const char before = at == 0 ? '\n' : text[at - 1];
  if (before == '\\') return 0;
  if (rest.starts_with('~')) return before == '~' || rest.starts_with("~~") ? 0 : 1;
  if (rest.starts_with("__") && before != '_' && !rest.starts_with("___")) return 2;
  if (rest.starts_with('[') && before == '\n') return rest.substr(0, rest.find('\n')).find("]:") < rest.size() ? 1 : 0;
  return formula_length(rest);
}

inline std::string shielded(std::string_view text) {
  std::string result;
  bool is_in_fence = false;
  size_t literal_end = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if ((at == 0 || text[at - 1] == '\n') && text.substr(at).starts_with("```")) is_in_fence = !is_in_fence;
    if (!is_in_fence && at >= literal_end) literal_end = at + literal_length(text, at);
    if (is_in_fence ? text[at] == '\t' : at < literal_end && needs_shield(text[at])) {
      result += to_utf8(kShieldedCodes + text[at]);
    } else {
      result += text[at];
    }
  }
  return result;
}

}  // namespace ix
