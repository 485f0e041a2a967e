// The command-line parser: CLI11 with llama.cpp's conventions, which are long names after one dash, underscores for
// hyphens, and variables for flags.
#pragma once

#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include "core/spelling.h"
#include "runtime/cli/options/flag_variables.h"

namespace ix {

// Throws UsageError with what the value must be; FlagParser adds the flag's name.
template <class T>
T parse_number(const std::string& text, T least, T most) {
  std::istringstream stream(text);
  T number{};
  stream >> number;
  if (stream.fail() || !stream.eof() || number < least || number > most)
    fail<UsageError>("{} from {} to {}", std::is_integral_v<T> ? "a whole number" : "a number", least, most);
  return number;
}

inline size_t parse_choice(const std::string& text, std::span<const std::string_view> choices) {
  const auto found = std::find(choices.begin(), choices.end(), CLI::detail::to_lower(text));
  if (found == choices.end()) fail<UsageError>("one of {}", fmt::join(choices, ", "));
  return found - choices.begin();
}

// A flag of llama.cpp's that is not honoured. One entry may list several flags, if none of them has a variable.
struct ForeignFlag {
  std::string names;  // then " X" if they take a value
  std::string variables = {};
  std::vector<std::string> off_values = {};  // that ask for nothing, so that a refused flag is accepted with them
};

class FlagParser {
 public:
  struct Flag {
    std::string names;  // "-ctk --cache-type-k TYPE": each short name, then its long ones; last, the value's name
    std::string help;   // empty: not in --help
    std::string variables = {};  // the first that is set counts: llama.cpp's name today, then its earlier ones
  };
  using Setter = std::function<void(const std::string&)>;

  FlagParser(std::string command, const std::string& usage, const std::string& summary, const std::string& footer)
      : command_(std::move(command)), app_(summary) {
    layout_->usage = fmt::format("Usage: {} {}\n", command_, usage);
    layout_->column_width(42);
    app_.formatter(layout_)->footer(footer)->set_help_flag();
    app_.option_defaults()->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  }

  void group(const std::string& title) { group_ = title; }

  // A name that starts with "--no-" clears `target`, and any other sets it.
  void toggle(const Flag& flag, bool& target) { describe(app_.add_flag(register_names(flag, true), target), flag); }

  // The same, but `set` is called only if the flag or its variable is there.
  void on_toggle(const Flag& flag, const std::function<void(bool)>& set) {
    const auto is_on = std::make_shared<bool>();
    const CLI::Option* option = describe(app_.add_flag(register_names(flag, true), *is_on), flag);
    after_parsing([=] {
      if (option->count() > 0) set(*is_on);
    });
  }

  // Actions run in the order in which they were added, once every value is set.
  void after_parsing(std::function<void()> action) { after_parsing_.push_back(std::move(action)); }

  // For a setting: of several uses, the last wins.
  CLI::Option* value(const Flag& flag, const Setter& set) {
    const std::string names = register_names(flag, false);
    const auto apply = [=, this](const CLI::results_t& texts) {
      // After a lone "{}", CLI11 2.2 and later add a marker of their own, which the option's count leaves out.
      const size_t count = std::min(texts.size(), app_.get_option(names.substr(0, names.find(',')))->count());
      for (const std::string& text : std::span(texts).first(count)) {
        try {
          set(text);
        } catch (const UsageError& rule) {
          fail<UsageError>("{} cannot be '{}'; it must be {}", spelling(flag), text, rule.what());
        }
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

  // For an input or a name, which a second one would displace: that is an error.
  void allow_once(const std::string& name) { only_once_.insert(known_.at(name).long_name); }

  template <class Target>
  void text(const Flag& flag, Target& target) {
    value(flag, [&target](const std::string& text) { target = text; });
    allow_once(words(flag.names)[0]);
  }

  // For inputs that are all used, in order.
  void texts(const Flag& flag, std::vector<std::string>& target) {
    value(flag, [&target](const std::string& text) { target.push_back(text); })->take_all();
  }

  template <class T, class Target>
  void number(const Flag& flag, Target& target, T least, T most) {
    value(flag, [=, &target](const std::string& text) { target = parse_number(text, least, most); });
  }

  // A name that the command has declared keeps that meaning. A bare on or off may follow a flag without a value.
  void ignore(const ForeignFlag& flag) { add_foreign(flag, {}); }
  void refuse(const ForeignFlag& flag, const std::string& reason) { add_foreign(flag, reason); }

  // Refuses the variables of a refused flag, unless they ask for nothing.
  static void refuse_variables(const ForeignFlag& flag, const std::string& reason) {
    const bool takes_value = flag.names.ends_with(" X");
    const std::optional<Variable> setting = read_variables(flag.variables, takes_value);
    if (setting && !is_off(setting->value, takes_value, flag.off_values))
      fail<UsageError>("{} is not implemented: {}; unset it", setting->name, reason);
  }

  // Whether the flag with this first long name was among the arguments, not in the environment.
  [[nodiscard]] bool given(const std::string& name) const { return given_.contains(name); }

  // Whether it was among the arguments, or in the environment.
  [[nodiscard]] bool is_set(const std::string& name) const { return given(name) || from_variable_.contains(name); }

  // For a key of a presets file, which is a flag without its dashes, or a flag's variable: the flag's first long name,
  // or for one that is ignored or refused, any of its names.
  [[nodiscard]] std::optional<std::string> flag_for_key(std::string key) const {
    if (const auto found = flag_of_variable_.find(key); found != flag_of_variable_.end()) key = found->second;
    std::ranges::replace(key, '_', '-');
    for (const std::string& name : {"--" + key, "-" + key})
      if (knows(name)) return known_.at(name).long_name.empty() ? name : known_.at(name).long_name;
    return std::nullopt;
  }

  // " (did you mean --flag?)", or nothing.
  [[nodiscard]] std::string suggestion(const std::string& name) const {
    Suggestion nearest(name);
    for (const auto& [known, flag] : known_)
      if (!flag.long_name.empty() && known.starts_with("--")) nearest.consider(known);
    // Ollama's names, in its flags and its Modelfiles.
    for (const auto& [theirs, ours] : {std::pair{"--format", "--json-schema"},
                                       {"--think", "--reasoning"},
                                       {"--num-ctx", "--ctx-size"},
                                       {"--system", "--system-prompt"}})
      if (knows(ours)) nearest.consider(theirs, ours);
    return nearest.question();
  }

  [[nodiscard]] bool knows(const std::string& name) const { return known_.contains(name); }
  [[nodiscard]] bool knows_variable(const std::string& name) const { return known_variables_.contains(name); }

  [[nodiscard]] std::string help() const { return app_.help(); }
  [[nodiscard]] std::string see_help() const { return fmt::format("see `{} --help`", command_); }

  // The lines of help() for only these flags, in this order.
  [[nodiscard]] std::string help_for(std::string_view names) const {
    std::string text;
    while (!names.empty())
      text += layout_->make_option(app_.get_option(known_.at(std::string(take_name(names))).long_name), false);
    return text;
  }

  // Returns the arguments that are no flags. `why_unknown(name)` gives the message for a flag that was not declared.
  std::vector<std::string> parse(std::span<const std::string> arguments,
                                 const std::function<std::string(const std::string&)>& why_unknown) {
    std::vector<std::string> flags, operands;
    std::map<std::string, std::string> first_values;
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
      const Known& flag = known_.at(name);
      const bool is_last = i + 1 == arguments.size();
      std::optional<std::string> value;
      if (equals != std::string::npos) {
        value = argument.substr(equals + 1);
      } else if (may_lack_value_.contains(flag.long_name) && (is_last || arguments[i + 1].starts_with('-'))) {
        value = kNoValue;
      } else if (!is_last && (flag.takes_value || (flag.long_name.empty() && is_switch(arguments[i + 1])))) {
        ++i;
        value = arguments[i];
      }
      if (!flag.refusal.empty()) refuse_unless_off(name, flag, value);
      if (flag.takes_value && !value) fail<UsageError>("{} needs a value; {}", name, see_help());
      if (flag.long_name.empty()) continue;
      if (value && only_once_.contains(flag.long_name)) {
        first_values.try_emplace(flag.long_name, *value);
        if (first_values.at(flag.long_name) != *value)
          fail<UsageError>("{} is given twice, and only one can be used; remove the other", name);
      }
      given_[flag.long_name] = name;
      append(flags, flag, value);
    }
    append_variables(flags);
    try {
      app_.parse(std::vector(flags.rbegin(), flags.rend()));
    } catch (const CLI::ParseError& error) {
      fail<UsageError>("{}; {}", error.what(), see_help());
    }
    for (const std::function<void()>& finish : after_parsing_) finish();
    return operands;
  }

 private:
  struct Known {
    std::string long_name;  // what CLI11 knows it by; empty if it is ignored or refused
    bool takes_value = false;
    std::string refusal = {};  // the reason; empty if it is accepted
    std::vector<std::string> off_values = {};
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

  static bool is_switch(const std::string& text) { return text == "auto" || parse_on_or_off(text).has_value(); }

  static bool is_off(const std::string& value, bool takes_value, const std::vector<std::string>& off_values) {
    if (!takes_value) return parse_on_or_off(value) == false;
    const auto number_in = [](const std::string& text) {
      char* end = nullptr;
      const double number = std::strtod(text.c_str(), &end);
      return *end == '\0' ? number : std::nan("");
    };
    const auto matches = [&](const std::string& off) { return value == off || number_in(value) == number_in(off); };
    return value.empty() || std::ranges::any_of(off_values, matches);
  }

  static void refuse_unless_off(const std::string& name, const Known& flag, const std::optional<std::string>& value) {
    if (value && is_off(*value, flag.takes_value, flag.off_values)) return;
    const std::string other_cure = flag.off_values.empty() ? "" : ", or give it " + flag.off_values[0];
    fail<UsageError>("{} is not implemented: {}; run without it{}", name, flag.refusal, other_cure);
  }

  static std::optional<Variable> read_variables(const std::string& variables, bool takes_value) {
    for (const std::string& name : words(variables))
      if (auto setting = takes_value ? read_variable(name) : read_switch_variable(name)) return setting;
    return std::nullopt;
  }

  // In CLI11's notation.
  static void append(std::vector<std::string>& flags, const Known& flag, const std::optional<std::string>& value) {
    flags.push_back(value && !flag.takes_value ? flag.long_name + "=" + *value : flag.long_name);
    if (value && flag.takes_value) flags.push_back(*value);
  }

  // A flag under any of its names, such as --no-repack for --repack, wins over its variable.
  void append_variables(std::vector<std::string>& flags) {
    for (const Flag& flag : with_variables_) {
      const std::vector<std::string> names = words(flag.names);
      if (std::ranges::any_of(names, [&](const std::string& name) { return given(name); })) continue;
      const Known& known = known_.at(names[0]);
      if (const std::optional<Variable> setting = read_variables(flag.variables, known.takes_value)) {
        from_variable_[known.long_name] = setting->name;
        append(flags, known, setting->value);
      }
    }
  }

  void register_variables(const std::string& flag_names, const std::string& variables, bool takes_value) {
    for (const std::string& name : words(variables)) {
      flag_of_variable_.try_emplace(name, trimmed(words(flag_names)[0], "-"));
      known_variables_.insert(name);
      if (!takes_value) known_variables_.insert(opposite_variable(name));
    }
  }

  void add_foreign(const ForeignFlag& flag, const std::string& refusal) {
    const bool takes_value = flag.names.ends_with(" X");
    for (const std::string& name : words(flag.names))
      if (name.starts_with('-')) known_.try_emplace(name, Known{"", takes_value, refusal, flag.off_values});
    register_variables(flag.names, flag.variables, takes_value);
  }

  // Returns the names in CLI11's notation.
  std::string register_names(const Flag& flag, bool is_toggle) {
    std::vector<std::string> names = words(flag.names);
    std::vector<std::string> long_names;
    if (!is_toggle) names.pop_back();
    register_variables(flag.names, flag.variables, !is_toggle);
    if (!flag.variables.empty()) with_variables_.push_back(flag);
    for (auto name = names.begin(); name != names.end(); ++name) {
      const auto is_long = [](const std::string& other) { return other.starts_with("--"); };
      // A toggle's short name stands for the next long one, which may be the negation: -nr is --no-repack.
      const auto long_name = std::find_if(is_toggle ? name : names.begin(), names.end(), is_long);
      known_[*name] = {*long_name, !is_toggle};
      if (is_long(*name)) long_names.push_back(name->starts_with("--no-") ? "!" + *name : *name);
    }
    return fmt::format("{}", fmt::join(long_names, ","));
  }

  CLI::Option* describe(CLI::Option* option, const Flag& flag) {
    const std::string column = CLI::detail::find_and_replace(flag.names, " -", ", -");
    return option->description(flag.help)->type_name(column)->group(flag.help.empty() ? "" : group_);
  }

  // As the user wrote it.
  [[nodiscard]] std::string spelling(const Flag& flag) const {
    const std::string& long_name = known_.at(words(flag.names)[0]).long_name;
    return given(long_name) ? given_.at(long_name) : from_variable_.at(long_name);
  }

  std::string command_, group_;
  CLI::App app_;
  std::shared_ptr<Layout> layout_ = std::make_shared<Layout>();
  std::map<std::string, std::string> flag_of_variable_;  // without its dashes
  std::map<std::string, Known> known_;
  std::vector<Flag> with_variables_;
  std::map<std::string, std::string> given_, from_variable_;  // how each long name was spelled
  std::vector<std::function<void()>> after_parsing_;
  std::set<std::string> may_lack_value_, only_once_, known_variables_;
};

}  // namespace ix
