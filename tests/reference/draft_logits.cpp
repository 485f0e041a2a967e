// Writes a draft head's logits to the standard output as floats, [position][depth][token], for comparing with others'.
//   draft_logits MODEL HEAD PROMPT_TOKENS DEPTH TOKEN...
// After the prompt, it drafts at each position as if the given tokens that follow were its own, then decodes one token.
#include <cstdio>

#include "runtime/model/scratch_sequence.h"

int main(int argc, char** argv) try {
  using namespace ix;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const ModelFile file(arguments.at(0)), head_file(arguments.at(1));
  const int prompt_tokens = std::stoi(arguments.at(2)), max_depth = std::stoi(arguments.at(3));
  std::vector<Token> tokens;
  for (const std::string& token : std::span(arguments).subspan(4)) tokens.push_back(std::stoi(token));

  LoadOptions options;
  options.draft_head_file = &head_file;
  options.max_step_tokens = 48;  // so that a prompt has several chunks
  Model model(file, options);
  model.load();
  ModelRunner runner(model);
  const ScratchSequence sequence(model, static_cast<int>(tokens.size()));
  Shortlist shortlist(model.vocabulary());
  for (Token token = 0; token < model.vocabulary(); ++token) shortlist.add(token);

  const auto ignore = [](int /*token*/, std::span<float> /*logits*/) {};
  sequence.prefill(runner, std::span(tokens).first(prompt_tokens), 0, prompt_tokens - 1, ignore);
  for (int position = prompt_tokens; position + max_depth <= std::ssize(tokens); ++position) {
    for (int depth = 0; depth < max_depth; ++depth) {
      Span span = sequence.span({&tokens[position + depth], 1}, position + depth, 1);
      span.shortlist = &shortlist;
      runner.forward_draft_head({&span, 1}, depth, [](int /*span*/, int /*token*/, std::span<float> logits) {
        std::ignore = std::fwrite(logits.data(), sizeof(float), logits.size(), stdout);
      });
    }
    sequence.prefill(runner, {&tokens[position], 1}, position, 0, ignore);
  }
} catch (const std::exception& error) {
  std::ignore = std::fputs(error.what(), stderr);
  return 1;
}
