// Declares rows of the option table as flags.
#pragma once

#include <cmath>

#include "core/strings.h"
#include "runtime/cli/options/flag_parser.h"
#include "runtime/cli/options/prompt_input.h"
#include "runtime/cli/terminal/log.h"
#include "runtime/session/options/json_options.h"

namespace ix {

// "512M", "1.5GiB": powers of 1024.
inline size_t parse_size(const std::string& text) {
  char* unit = nullptr;
  const double number = std::strtod(text.c_str(), &unit);
  const std::string suffix = CLI::detail::to_lower(unit);
  for (int power = 1; power <= 4; ++power) {
    const std::string letter(1, "kmgt"[power - 1]);
    const double bytes = std::ldexp(number, 10 * power);
    if ((suffix == letter || suffix == letter + "b" || suffix == letter + "ib") && bytes >= 1 && bytes < 0x1p60)
      return static_cast<size_t>(bytes);
  }
  throw UsageError("a size with its unit, such as 512M or 1.5G");
}

// Nothing for auto.
inline std::optional<bool> parse_on_off_or_auto(const std::string& text) {
  const std::optional<bool> is_on = parse_on_or_off(text);
  if (!is_on && CLI::detail::to_lower(text) != "auto" && text != "-1") throw UsageError("one of on, off, auto");
  return is_on;
}

// llama.cpp has more types of KV cache. Each of them maps to the nearest one here.
inline std::string nearest_cache_type(const std::string& text) {
  static const std::map<std::string, std::string> kNearest = {
      {"f32", "f16"},   {"bf16", "f16"},    {"f8_e4m3", "q8_0"}, {"q5_1", "q8_0"},
      {"q5_0", "q8_0"}, {"q4_1", "turbo4"}, {"iq4_nl", "turbo4"}};
  const std::string name = CLI::detail::to_lower(text);
  if (name == "q4_0") return "turbo4";
  const auto nearest = kNearest.find(name);
  if (nearest == kNearest.end()) return text;
  print_message("note: there is no {} cache, so {} is used\n", name, nearest->second);
  return nearest->second;
}

// The first use of the flag replaces the default list, and "none" empties it.
inline void add_text_to(const Option& option, const std::string& text, Settings& settings) try {
  Json list = option.is_given(settings) && text != "none" ? parse_json(option.text(settings)) : Json::array();
  if (text != "none") list.push_back(expand_escapes(text));
  read_option(option, Field(&list), settings);
} catch (const RequestError&) {
  fail<UsageError>("a short text, and one of at most {}", option.values.max);
}

inline void parse_option(const Option& option, const std::string& text, Settings& settings) {
  const OptionValues& values = option.values;
  switch (values.kind) {
    case OptionValues::Switch:
      if (const std::optional<bool> is_on = parse_on_off_or_auto(text)) option.give(settings).set(*is_on ? 1 : 0);
      return;
    case OptionValues::Integer:
      return option.give_number(settings,
                                parse_number(text, static_cast<int>(values.min), static_cast<int>(values.max)));
    case OptionValues::Real:
      return option.give_number(settings, parse_number(text, values.min, values.max));
    case OptionValues::Seed:
      if (const auto seed = parse_number<int64_t>(text, -1, INT64_MAX); seed >= 0) option.give(settings).set_seed(seed);
      return;
    case OptionValues::Size:
      return option.give(settings).set(static_cast<double>(parse_size(text)));
    case OptionValues::Choice: {
      const bool is_cache_type = values.choices.data() == kCacheTypeNames;
      const size_t index = parse_choice(is_cache_type ? nearest_cache_type(text) : text, values.choices);
      return option.give(settings).set(static_cast<double>(index));
    }
    case OptionValues::Word:
    case OptionValues::Text:
      if (values.choices.empty()) return option.give(settings).set(text);
      return option.give(settings).set(values.choices[parse_choice(text, values.choices)]);
    case OptionValues::Texts:
      return add_text_to(option, text, settings);
    case OptionValues::Stages:
      return choose_samplers(text, settings);
  }
}

inline FlagParser::Flag flag_of(const Option& option) {
  return {option.flags, replaced(option.help, "{}", option.default_text()), option.variables};
}

// With `help`, the flag has that in place of the row's.
inline void add_option(FlagParser& flags, Settings& settings, std::string_view name,
                       const std::optional<std::string>& help = {}) {
  const Option& option = option_named(name);
  FlagParser::Flag flag = flag_of(option);
  if (help) flag.help = *help;
  const bool takes_value = flag.names[flag.names.rfind(' ') + 1] != '-';
  if (!takes_value) return flags.on_toggle(flag, [&](bool is_on) { option.give(settings).set(is_on ? 1 : 0); });
  CLI::Option* declared = flags.value(flag, [&](const std::string& text) { parse_option(option, text, settings); });
  if (option.values.kind == OptionValues::Texts) declared->take_all();
  if (option.values.kind == OptionValues::Text) flags.allow_once(option.name());
}

// Skips the rows that the command has declared by name already.
inline void add_options(FlagParser& flags, Settings& settings, Option::Group group) {
  for (const Option& option : kOptions)
    if (option.group == group && !flags.knows(option.name())) add_option(flags, settings, option.name());
}

}  // namespace ix
