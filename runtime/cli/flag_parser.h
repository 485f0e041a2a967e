// CLI11 with llama.cpp's habits: long names after one dash, underscores for hyphens, and the last value wins.
#pragma once

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "core/error.h"

namespace ix {

// Throws UsageError with what the value must be; FlagParser adds the flag's name.
template <class T>
T parse_number(const std::string& text, T least, T most) {
  std::istringstream stream(text);
  T number{};
  if (!(stream >> number) || !stream.eof() || number < least || number > most)
    fail<UsageError>("{} from {} to {}", std::is_integral_v<T> ? "a whole number" : "a number", least, most);
  return number;
}

inline size_t parse_choice(const std::string& text, const std::vector<std::string_view>& choices) {
  const auto found = std::find(choices.begin(), choices.end(), CLI::detail::to_lower(text));
  if (found == choices.end()) fail<UsageError>("one of {}", fmt::join(choices, ", "));
  return found - choices.begin();
}

class FlagParser {
 public:
  struct Flag {
    std::string names;  // "-ctk --cache-type-k TYPE": each short name, then its long ones; last, the value's name
    std::string help;   // empty: not in --help
    std::string variable = {};
  };
  using Setter = std::function<void(const std::string&)>;

  FlagParser(std::string command, const std::string& usage, const std::string& summary, const std::string& footer)
      : command_(std::move(command)), app_(summary) {
    const auto layout = std::make_shared<Layout>();
    layout->usage = fmt::format("Usage: {} {}\n", command_, usage);
    layout->column_width(42);
    app_.formatter(layout)->footer(footer)->set_help_flag();
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void group(const std::string& title) { group_ = title; }

  // A name that starts with "--no-" clears `target`, and any other sets it.
  void toggle(const Flag& flag, bool& target) { describe(app_.add_flag(register_names(flag, true), target), flag); }

  CLI::Option* value(const Flag& flag, const Setter& set) {
    const std::string names = register_names(flag, false);
    const auto apply = [=, this](const CLI::results_t& texts) {
      for (const std::string& text : texts) try {
          set(text);
        } catch (const UsageError& rule) {
          fail<UsageError>("{} cannot be '{}'; it must be {}", spelling(flag), text, rule.what());
        }
      return true;
    };
    return describe(app_.add_option(names, CLI::callback_t(apply)), flag);
  }

  // Before another flag, or at the end, its value is kNoValue.
  static constexpr const char* kNoValue = "";
  void optional_value(const Flag& flag, const Setter& set) {
    value(flag, set);
    may_lack_value_.insert(known_.at(words(flag.names)[0]).long_name);
  }

  template <class Target>
  void text(const Flag& flag, Target& target) {
    value(flag, [&target](const std::string& text) { target = text; });
  }

  template <class T, class Target>
  void number(const Flag& flag, Target& target, T least, T most) {
    value(flag, [=, &target](const std::string& text) { target = parse_number(text, least, most); });
  }

  // Flags that are accepted and dropped, with their value if `takes_value`; else a bare on or off may follow.
  void ignore(const std::string& names, bool takes_value) {
    for (const std::string& name : words(names)) known_.try_emplace(name, Known{"", takes_value});
  }

  // Whether the flag with this first long name was among the arguments, not in the environment.
  [[nodiscard]] bool given(const std::string& name) const { return given_.contains(name); }

  [[nodiscard]] std::string help() const { return app_.help(); }
  [[nodiscard]] std::string see_help() const { return fmt::format("see `{} --help`", command_); }

  // Returns the arguments that are no flags. `why_unknown(name)` gives the message for a flag that was not declared.
  std::vector<std::string> parse(std::span<const std::string> arguments,
                                 const std::function<std::string(const std::string&)>& why_unknown) {
    std::vector<std::string> flags, operands;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const std::string& argument = arguments[i];
      if (!argument.starts_with('-')) {
        operands.push_back(argument);
        continue;
      }
      const size_t equals = argument.find('=');
      std::string name = argument.substr(0, equals);
      if (name.starts_with("--")) std::replace(name.begin(), name.end(), '_', '-');
      if (!known_.contains(name)) throw UsageError(why_unknown(name));
      const auto& [long_name, takes_value] = known_.at(name);
      std::optional<std::string> value;
      if (equals != std::string::npos) {
        value = argument.substr(equals + 1);
      } else if (may_lack_value_.contains(long_name) &&
                 (i + 1 == arguments.size() || arguments[i + 1].starts_with('-'))) {
        value = kNoValue;
      } else if (i + 1 < arguments.size() && (takes_value || (long_name.empty() && is_switch(arguments[i + 1])))) {
        value = arguments[++i];
      }
      if (takes_value && !value) fail<UsageError>("{} needs a value; {}", name, see_help());
      if (long_name.empty()) continue;
      given_[long_name] = name;
      flags.push_back(value && !takes_value ? long_name + "=" + *value : long_name);
      if (takes_value) flags.push_back(*value);
    }
    try {
      app_.parse(std::vector(flags.rbegin(), flags.rend()));
    } catch (const CLI::ParseError& error) {
      fail<UsageError>("{}; {}", error.what(), see_help());
    }
    return operands;
  }

 private:
  struct Known {
    std::string long_name;  // what CLI11 knows it by; empty if it is ignored
    bool takes_value;
  };

  // CLI11 cannot spell -ctk, so an option's left column is kept in its type name.
  struct Layout : CLI::Formatter {
    std::string usage;
    std::string make_usage(const CLI::App* /*app*/, std::string /*name*/) const override { return usage; }
    std::string make_option_name(const CLI::Option* option, bool /*positional*/) const override {
      return option->get_type_name();
    }
    std::string make_option_opts(const CLI::Option* /*option*/) const override { return {}; }
  };

  static std::vector<std::string> words(const std::string& text) { return CLI::detail::split(text, ' '); }

  static bool is_switch(const std::string& text) {
    return std::set<std::string>{"on", "off", "auto", "0", "1", "true", "false"}.contains(text);
  }

  // Returns the names in CLI11's notation.
  std::string register_names(const Flag& flag, bool is_toggle) {
    std::vector<std::string> names = words(flag.names), long_names;
    if (!is_toggle) names.pop_back();
    for (auto name = names.begin(); name != names.end(); ++name) {
      const auto is_long = [](const std::string& other) { return other.starts_with("--"); };
      known_[*name] = {*std::find_if(is_toggle ? name : names.begin(), names.end(), is_long), !is_toggle};
      if (is_long(*name)) long_names.push_back(name->starts_with("--no-") ? "!" + *name : *name);
    }
    return fmt::format("{}", fmt::join(long_names, ","));
  }

  CLI::Option* describe(CLI::Option* option, const Flag& flag) {
    const std::string column = CLI::detail::find_and_replace(flag.names, " -", ", -");
    return option->description(flag.help)
        ->type_name(column)
        ->envname(flag.variable)
        ->group(flag.help.empty() ? "" : group_);
  }

  // As the user wrote it.
  [[nodiscard]] std::string spelling(const Flag& flag) const {
    const auto found = given_.find(known_.at(words(flag.names)[0]).long_name);
    return found == given_.end() ? flag.variable : found->second;
  }

  std::string command_, group_;
  CLI::App app_;
  std::map<std::string, Known> known_;
  std::map<std::string, std::string> given_;
  std::set<std::string> may_lack_value_;
};

}  // namespace ix
