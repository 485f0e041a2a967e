// Works around a bug in Gemma 4's published chat templates.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/text/text_run.h"

namespace ix {

// If a message has both content and tool calls, they close the model's turn after the results, and open none for what
// the model says next. This opens it, as llama.cpp does.
inline void reopen_gemma_turns(std::vector<TextRun>& prompt, bool add_generation_prompt) {
  constexpr std::string_view kClose = "<turn|>\n";
  constexpr std::string_view kAnyOpen = "<|turn>";
  constexpr std::string_view kModelOpen = "<|turn>model\n";
  for (TextRun& run : prompt) {
    if (!run.trusted) continue;
    for (size_t at = run.text.find(kClose); at != std::string::npos; at = run.text.find(kClose, at)) {
      at += kClose.size();
      const bool ends_prompt = at == run.text.size() && &run == &prompt.back();
      if (ends_prompt ? add_generation_prompt : !std::string_view(run.text).substr(at).starts_with(kAnyOpen))
        run.text.insert(at, kModelOpen);
    }
  }
}

}  // namespace ix
