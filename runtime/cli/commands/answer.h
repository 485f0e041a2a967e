// One answer to -p, -f or a pipe: through the chat template, or with -no-cnv as a raw completion.
#pragma once

#include "runtime/cli/terminal_session.h"

namespace ix {

inline void answer_once(const Options& options) {
  const std::vector<SharedImage> images = read_checked_images(options.images);
  Screen screen;
  TerminalSession session(options, screen);
  const std::string text = options.prompt.value_or("");
  Prompt prompt;
  if (options.raw_completion) {
    prompt = session.raw_prompt(text, images);
    if (prompt.tokens.empty()) fail("the prompt is empty, and this model has no token to start from; give some text");
    check_room_for_answer(prompt.tokens.size(), session.context());
  } else {
    Conversation conversation = session.start_conversation();
    conversation.restart({options.system_prompt.value_or(""), {}});
    prompt = conversation.ask(text, images).prompt;
  }
  const InterruptScope interrupts;
  const ShownAnswer answer = session.answer(prompt);
  if (answer.was_interrupted) throw Interrupted();
  screen.note(session.describe_work(answer.choice.usage));
  if (!answer.schema_violation.empty()) throw Error(answer.schema_violation);
  if (!options.json_schema.empty() && answer.is_cut_short())
    fail("the answer was cut short before its JSON was whole; raise {}", answer.choice.filled_context ? "-c" : "-n");
}

}  // namespace ix
