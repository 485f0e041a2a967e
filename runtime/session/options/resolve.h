// From Settings and a model's metadata to the options of the sampler, the chat template and the session.
#pragma once

#include <random>

#include "runtime/session/options/answer_settings.h"
#include "runtime/session/session_options.h"

namespace ix {

// An option that was given wins over the model's general.sampling.* key, and that over the default.
inline SamplingOptions choose_sampling(Settings settings, const Metadata& metadata) {
  for (const Option& option : kOptions) {
    if (*option.gguf_key == '\0' || option.is_given(settings)) continue;
    const std::string key = std::string("general.sampling.") + option.gguf_key;
    try {
      if (option.values.kind == OptionValues::Integer) {
        if (const auto value = metadata.find<int>(key)) option.field(settings).set(*value);
      } else if (const auto value = metadata.find<float>(key)) {
        option.field(settings).set(*value);
      }
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a key of the wrong type counts as absent
    }
  }
  if (!settings.has_seed()) settings.sampling.seed = std::random_device()();
  return settings.sampling;
}

inline Json template_variables(const Settings& settings) {
  Json variables = Json::object();
  try {
    if (!settings.chat_template_kwargs.empty()) variables = parse_json(settings.chat_template_kwargs);
    if (!variables.is_object()) fail("it is not an object");
  } catch (const Error& error) {
    fail<UsageError>(R"(--chat-template-kwargs: {}; give one like '{{"enable_thinking": false}}')", error.what());
  }
  if (settings.reasoning) variables["enable_thinking"] = *settings.reasoning;
  if (!settings.reasoning_effort.empty()) variables["reasoning_effort"] = settings.reasoning_effort;
  if (settings.preserves_reasoning) {
    // Each family of templates has its own name for it.
    variables["preserve_thinking"] = *settings.preserves_reasoning;
    for (const char* name : {"clear_thinking", "truncate_history_thinking", "drop_thinking"})
      variables[name] = !*settings.preserves_reasoning;
  }
  return variables;
}

// The front adds the model's name, and the default grammar if there is one.
inline SessionOptions resolve_settings(Settings settings, const Metadata& metadata) {
  settings.sampling = choose_sampling(settings, metadata);
  SessionOptions served;
  served.load = settings.load;
  served.projector = {settings.mmproj, settings.finds_mmproj, settings.found_mmproj};
  served.engine.max_running = settings.parallel;
  served.engine.prefix_cache_bytes = settings.cache_ram;
  served.engine.speculation.max_draft_tokens = settings.speculate ? settings.max_draft_tokens : 0;
  served.chat_template.choice = settings.chat_template;
  served.chat_template.variables = template_variables(settings);
  served.fixed_seed = settings.has_seed();
  served.splits_reasoning = !settings.keep_thinking;
  served.answer_settings = fingerprint_settings(settings);

  Task& defaults = served.defaults;
  defaults.task_options() = settings.task_options();
  defaults.may_continue = settings.continues_answers;
  if (const Json thinking = served.chat_template.variables.value("enable_thinking", Json()); thinking.is_boolean())
    defaults.reasoning = thinking.get<bool>();
  return served;
}

}  // namespace ix
