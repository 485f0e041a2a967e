// A run of a rendered prompt, and whether it came from the chat template or from a message.
#pragma once

#include <string>

namespace ix {

// Only trusted text, the chat template's own, is searched for special tokens: a user's "<|im_end|>" stays text.
struct TextRun {
  std::string text;
  bool trusted = false;

  bool operator==(const TextRun&) const = default;
};

// Precedes each tag that the engine itself writes into a message. After rendering, such a tag is trusted, that is,
// tokenized as a special token. Valid UTF-8 has no such byte, so a user's message cannot forge one.
inline constexpr char kTrustMark = '\xFF';

}  // namespace ix
