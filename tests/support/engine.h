// Requests and their answers, for tests of the engine.
#pragma once

#include "runtime/engine/request.h"
#include "runtime/model/load_options.h"
#include "tests/support/tiny_model.h"

namespace ix::testing {

struct Answer {
  std::vector<Token> tokens;
  Event done;
};

inline Answer collect(const std::shared_ptr<Generation>& generation) {
  for (Answer answer;;) {
    const std::optional<Event> event = generation->next(std::chrono::minutes(2));
    if (!event) throw Error("the engine did not answer");
    if (event->kind == Event::Kind::Token) answer.tokens.push_back(event->token);
    if (event->kind == Event::Kind::Done) return answer.done = *event, answer;
  }
}

inline Request request(std::vector<Token> prompt, int max_tokens) {
  Request made{.prompt = std::move(prompt), .max_tokens = max_tokens, .end_tokens = {}, .sampling = {}};
  made.sampling.temperature = 3, made.sampling.seed = 5;
  return made;
}

inline LoadOptions with_context(int context) {
  LoadOptions options;
  options.context = context, options.threads = 2;
  if (context > 2048) options.rope.freq_scale = 2048 / static_cast<float>(context);  // past the tiny models' own
  return options;
}

}  // namespace ix::testing
