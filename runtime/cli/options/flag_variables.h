// Environment variables that stand for flags, read as llama.cpp reads them. One that is empty counts as unset.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "runtime/platform/environment.h"
#include "runtime/text/utf8.h"

namespace ix {

// Nothing if the word means neither.
inline std::optional<bool> parse_on_or_off(const std::string& text) {
  const std::string word = ascii_lowercase(text);
  if (std::set<std::string>{"on", "enabled", "true", "yes", "1"}.contains(word)) return true;
  if (std::set<std::string>{"off", "disabled", "false", "no", "0"}.contains(word)) return false;
  return std::nullopt;
}

// LLAMA_ARG_NO_JINJA for LLAMA_ARG_JINJA, and the other way round. Empty if there is none.
inline std::string opposite_variable(const std::string& name) {
  const std::string plain = "LLAMA_ARG_", negative = "LLAMA_ARG_NO_";
  if (name.starts_with(negative)) return plain + name.substr(negative.size());
  return name.starts_with(plain) ? negative + name.substr(plain.size()) : "";
}

// A variable that is set.
struct Variable {
  std::string name, value;
};

inline std::optional<Variable> read_variable(const std::string& name) {
  if (const std::optional<std::string> value = environment({name.c_str()})) return Variable{name, *value};
  // A script's unset ${KEYS} must not leave the server open.
  if (name == "LLAMA_ARG_API_KEY_FILE" && is_set(name))
    fail<UsageError>("{} is empty; name a file of keys, or unset it", name);
  return std::nullopt;
}

// For a flag that takes no value. The value is "true" or "false", and a NO_ variable wins over the plain one.
inline std::optional<Variable> read_switch_variable(const std::string& name) {
  const std::string opposite = opposite_variable(name);
  const bool is_negative = name.starts_with("LLAMA_ARG_NO_");
  for (const std::string& variable : {is_negative ? name : opposite, is_negative ? opposite : name}) {
    const std::optional<Variable> setting = read_variable(variable);
    if (!setting) continue;
    const std::optional<bool> is_on = parse_on_or_off(setting->value);
    if (!is_on) fail<UsageError>("{} cannot be '{}'; it must be on or off", variable, setting->value);
    return Variable{variable, *is_on == (variable == name) ? "true" : "false"};
  }
  return std::nullopt;
}

}  // namespace ix
