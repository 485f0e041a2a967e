// The chat's /set: the options of the table that may change between turns, by their flags' and Ollama's names.
#pragma once

#include "runtime/cli/options/options.h"
#include "runtime/cli/options/table_flags.h"

namespace ix {

inline bool may_change_in_chat(const Option& option) {
  return option.group == Option::Sampling || is_among(option.name(), "-n --reasoning --reasoning-budget");
}

// Its long flags, without their dashes.
inline std::vector<std::string> setting_names_of(const Option& option) {
  std::vector<std::string> names;
  for (std::string_view flags = option.flags; !flags.empty();)
    if (const std::string_view flag = take_name(flags); flag.starts_with("--")) names.emplace_back(flag.substr(2));
  return names;
}

inline void set_in_chat(Options& options, const std::string& name, const std::string& value) {
  const std::string spelling = replaced(trimmed(name, "-"), "_", "-");
  for (const Option& option : kOptions) {
    const bool is_named = std::ranges::count(setting_names_of(option), spelling) > 0 ||
                          is_among("-" + spelling, option.flags) || is_among(name, option.request_fields);
    if (!is_named) continue;
    if (!may_change_in_chat(option))
      fail("{} cannot change during a chat; start again with that flag and --continue", name);
    Options changed = options;
    option.reset(changed);  // for a value that means the default, parse_option() sets nothing
    try {
      parse_option(option, value, changed);
    } catch (const UsageError& rule) {
      fail("{} must be {}", name, rule.what());
    }
    changed.gives_max_tokens |= option.name() == "-n";
    options = std::move(changed);
    return;
  }
  fail("there is no setting {}; /set alone lists them", name);
}

}  // namespace ix
