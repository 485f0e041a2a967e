// From the flags to how answers are generated: what chat and the server share.
#pragma once

#include <random>
#include <string>

#include "runtime/cli/commands.h"
#include "runtime/engine/scheduler.h"
#include "runtime/text/chat_template.h"
#include "runtime/text/grammar/schema.h"

namespace ix {

// A flag wins over the model's general.sampling.* key, and that over the default.
inline SamplingOptions choose_sampling(const SamplingFlags& flags, const Metadata& metadata) {
  SamplingOptions sampling = SamplingOptions::of_model(metadata);
  sampling.temperature = flags.temperature.value_or(sampling.temperature);
  sampling.top_k = flags.top_k.value_or(sampling.top_k);
  sampling.top_p = flags.top_p.value_or(sampling.top_p);
  sampling.min_p = flags.min_p.value_or(sampling.min_p);
  sampling.repeat_penalty = flags.repeat_penalty.value_or(sampling.repeat_penalty);
  sampling.repeat_last_n = flags.repeat_last_n.value_or(sampling.repeat_last_n);
  sampling.presence_penalty = flags.presence_penalty.value_or(sampling.presence_penalty);
  sampling.frequency_penalty = flags.frequency_penalty.value_or(sampling.frequency_penalty);
  sampling.seed = flags.seed ? *flags.seed : std::random_device()();
  return sampling;
}

inline TemplateOptions choose_template(const Options& options) {
  const Modelfile& modelfile = options.modelfile;
  TemplateOptions chosen{.choice = options.chat_template,
                         .go_template = modelfile.go_template,
                         .renderer = modelfile.renderer,
                         .has_parser = modelfile.has_parser,
                         .system = modelfile.system,
                         .adds_system = !owns_system_message(options.command)};
  for (const auto& [role, content] : modelfile.messages)
    chosen.history.push_back({{"role", role}, {"content", content}});
  try {
    if (!options.chat_template_kwargs.empty()) chosen.variables = parse_json(options.chat_template_kwargs);
    if (!chosen.variables.is_object()) fail("it is not an object");
  } catch (const Error& error) {
    fail<UsageError>(R"(--chat-template-kwargs: {}; give one like '{{"enable_thinking": false}}')", error.what());
  }
  if (options.reasoning) chosen.variables["enable_thinking"] = *options.reasoning;
  if (!options.reasoning_effort.empty()) chosen.variables["reasoning_effort"] = options.reasoning_effort;
  if (options.preserves_reasoning) {
    // Each family of templates has its own name for it.
    chosen.variables["preserve_thinking"] = *options.preserves_reasoning;
    for (const char* name : {"clear_thinking", "truncate_history_thinking", "drop_thinking"})
      chosen.variables[name] = !*options.preserves_reasoning;
  }
  return chosen;
}

inline Speculation choose_speculation(const Options& options) {
  if (!options.speculate || options.most_guesses == 0) return {0};
  const bool has_draft = !options.draft.path.empty() || !options.draft.repo.empty();
  return {options.most_guesses, has_draft ? std::make_shared<ModelFile>(open_model(options.draft)) : nullptr};
}

// As GBNF; empty if answers are free.
inline std::string choose_grammar(const Options& options) try {
  return options.json_schema.empty() ? options.grammar : schema_to_gbnf(parse_json(options.json_schema), false);
} catch (const Error& error) {
  fail<UsageError>("the JSON schema cannot be used: {}", error.what());
}

}  // namespace ix
