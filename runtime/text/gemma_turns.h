// Mends a fault of Gemma 4's published templates.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/text/text_span.h"

namespace ix {

// If a message has both text and calls, they close the model's turn after the results, and open none for what the model
// says next. llama.cpp opens it too. `awaits_answer`: the model's answer follows the prompt.
inline void reopen_gemma_turns(std::vector<TextSpan>& prompt, bool awaits_answer) {
  constexpr std::string_view kClose = "<turn|>\n", kAnyOpen = "<|turn>", kModelsOpen = "<|turn>model\n";
  for (TextSpan& span : prompt) {
    if (!span.trusted) continue;
    for (size_t at = span.text.find(kClose); at != std::string::npos; at = span.text.find(kClose, at)) {
      at += kClose.size();
      const bool ends_prompt = at == span.text.size() && &span == &prompt.back();
      if (ends_prompt ? awaits_answer : !std::string_view(span.text).substr(at).starts_with(kAnyOpen))
        span.text.insert(at, kModelsOpen);
    }
  }
}

}  // namespace ix
