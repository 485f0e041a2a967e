// One answer to -p, -f or a pipe: through the chat template, or with -no-cnv as the text's continuation.
#pragma once

#include "runtime/cli/responder.h"

namespace ix {

inline void answer_once(const Options& options) {
  Screen screen;
  Responder responder(options, screen);
  const std::string text = options.prompt.value_or("");
  Prompt prompt;
  if (options.raw_completion) {
    prompt.tokens = responder.tokenizer().encode(text, true, true);
    if (prompt.tokens.empty()) fail("the prompt is empty, and this model has no token to start from; give some text");
  } else {
    Conversation conversation = responder.start_conversation();
    conversation.restart({options.system_prompt.value_or(""), {}});
    prompt = conversation.ask(text).prompt;
  }
  const InterruptScope interrupts;
  const Response response = responder.respond(prompt);
  if (response.finish == Finish::Cancelled) throw Interrupted();
  screen.note(responder.describe_work(response.usage));
  if (!response.violation.empty()) throw Error(response.violation);
  if (!options.json_schema.empty() && response.finish != Finish::EndToken)
    fail("the answer was cut short before its JSON was whole; raise {}",
         response.finish == Finish::MaxTokens ? "-n" : "-c");
}

}  // namespace ix
