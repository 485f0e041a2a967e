// The settings that can change an answer, as text: what batch progress stores, and what a fingerprint hashes.
#pragma once

#include <map>

#include "runtime/session/options/table.h"

namespace ix {

// By Option::name(). An option at its default is left out, so that a later version with more options describes the same
// settings alike. One whose default is the model's own has no default here, and is left out only if it was not given.
inline std::map<std::string, std::string> answer_settings(const Settings& settings) {
  std::map<std::string, std::string> values;
  for (const Option& option : kOptions) {
    if (!option.changes_answer) continue;
    const bool overrides_model = *option.gguf_key != '\0' && option.is_given(settings);
    std::string text = option.text(settings);
    if (overrides_model || text != option.default_text()) values[option.name()] = std::move(text);
  }
  return values;
}

// Whether a stored setting says no more than its absence would.
inline bool is_default_setting(const std::string& name, const std::string& value) {
  const Option* option = find_option(name);
  return option != nullptr && *option->gguf_key == '\0' && value == option->default_text();
}

// For system_fingerprint. `settings.sampling` has the model's own defaults filled in.
inline std::string fingerprint_settings(Settings settings) {
  // Only values count, and not whether they were given. The seed is the request's own.
  settings.given.clear();
  settings.sampling.seed = 0;
  // The fingerprint takes these two from the loaded model, where "the model's own" and "the best" are resolved.
  settings.load.context = 0;
  settings.load.isa.clear();
  std::string text;
  for (const auto& [name, value] : answer_settings(settings))
    text += fmt::format("{} {} {}\n", name, value.size(), value);
  return text;
}

}  // namespace ix
