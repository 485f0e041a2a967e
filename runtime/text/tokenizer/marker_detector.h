// GGUF's type "user-defined" covers both special tokens that mark turns, reasoning or tool calls (</think>, [INST]) and
// ordinary text (<td>, 8 spaces). This tells the first kind, the markers, from the second.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "core/metadata.h"
#include "core/strings.h"
#include "runtime/text/notation.h"
#include "runtime/text/utf8.h"

namespace ix {

inline constexpr std::string_view kAsciiLowercase = "abcdefghijklmnopqrstuvwxyz";

// A tag has a bracket and a letter. Tokens such as [0] or -> occur in the code of every template, and mark nothing.
inline bool is_tag(std::string_view text) {
  const auto is_letter = [](uint8_t byte) { return byte >= 0x80 || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z'); };
  return text.find_first_of("<>[]") != std::string_view::npos && std::ranges::any_of(text, is_letter);
}

class MarkerDetector {
 public:
  explicit MarkerDetector(const Metadata& metadata) {
    for (const auto& [key, value] : metadata.entries())
      if (key.starts_with("tokenizer.chat_template") && value.type == ValueType::String) templates_ += value.bytes;
  }

  // A file may have no template, or one that omits tags which only the model writes, so a tag's name counts too.
  [[nodiscard]] bool is_marker(std::string_view text) const {
    if (is_fenced(text) || is_among(text, kMiniMaxMarkers) || text == kDsmlToken) return true;
    return is_tag(text) && (has_marker_word(text) || templates_.find(text) != std::string::npos ||
                            templates_.find(counterpart(text)) != std::string::npos);
  }

 private:
  static constexpr std::string_view kMiniMaxMarkers = "]~b] ]~!b[ [e~[";

  // Publishers fence special tokens in <| and |> because no ordinary text has those.
  static bool is_fenced(std::string_view text) {
    const bool has_fence =
        text.starts_with("<|") || text.ends_with("|>") || text.starts_with("<｜") || text.ends_with("｜>");
    const bool is_closed = text.starts_with('<') && text.ends_with('>');
    return has_fence && (is_tag(text) || (is_closed && text.size() > std::string_view("<|>").size()));
  }

  static bool has_marker_word(std::string_view text) {
    constexpr std::string_view kWords =
        "turn role system sys developer user human assistant bot inst im bos eos eot eom sop gmask "
        "think thinking thought reasoning channel unused "  // MedGemma reasons between two "unused" tokens
        "tool tools toolcall function functions call calls invoke arg args arguments param parameter observation";
    const std::string lowered = ascii_lowercase(text);
    for (size_t at = lowered.find_first_of(kAsciiLowercase); at != std::string::npos;) {
      const std::string word = lowered.substr(at, lowered.find_first_not_of(kAsciiLowercase, at) - at);
      if (is_among(word, kWords)) return true;
      at = lowered.find_first_of(kAsciiLowercase, at + word.size());
    }
    return false;
  }

  // </a> for <a>, and the reverse.
  static std::string counterpart(std::string_view text) {
    std::string other(text);
    if (other[1] == '/') return other.erase(1, 1);
    return other.insert(1, "/");
  }

  std::string templates_;  // the sources of all the file's chat templates
};

}  // namespace ix
