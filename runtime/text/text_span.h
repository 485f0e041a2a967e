// A piece of a prompt, and where it came from.
#pragma once

#include <string>

namespace ix {

// Only trusted text, the chat template's own, can spell a special token: a user's "<|im_end|>" stays text.
struct TextSpan {
  std::string text;
  bool trusted = false;

  bool operator==(const TextSpan&) const = default;
};

}  // namespace ix
