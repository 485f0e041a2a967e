// Works around a bug in Gemma 4's published chat templates.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/text/text_span.h"

namespace ix {

// If a message has both content and tool calls, they close the model's turn after the results, and open none for what
// the model says next. This opens it, as llama.cpp does.
inline void reopen_gemma_turns(std::vector<TextSpan>& prompt, bool add_generation_prompt) {
  constexpr std::string_view kClose = "<turn|>\n";
  constexpr std::string_view kAnyOpen = "<|turn>";
  constexpr std::string_view kModelOpen = "<|turn>model\n";
  for (TextSpan& span : prompt) {
    if (!span.trusted) continue;
    for (size_t at = span.text.find(kClose); at != std::string::npos; at = span.text.find(kClose, at)) {
      at += kClose.size();
      const bool ends_prompt = at == span.text.size() && &span == &prompt.back();
      if (ends_prompt ? add_generation_prompt : !std::string_view(span.text).substr(at).starts_with(kAnyOpen))
        span.text.insert(at, kModelOpen);
    }
  }
}

}  // namespace ix
