// The option table in JSON: request fields, the library's options and /props.
#pragma once

#include "runtime/session/fields.h"
#include "runtime/session/options/sampler_list.h"

namespace ix {

// For OptionValues::Texts. Some clients send the list as a string of JSON.
inline std::string read_texts(const Field& value, size_t max_count) {
  constexpr size_t kMaxBytes = 40;  // llama.cpp's limit for a sequence breaker
  const Json list = value.is_text() && value.text().starts_with('[') ? parse_json(value.text()) : value.json();
  const auto is_short = [](const Json& text) {
    return text.is_string() && text.get_ref<const std::string&>().size() <= kMaxBytes;
  };
  if (!list.is_array() || list.size() > max_count || !std::all_of(list.begin(), list.end(), is_short))
    value.refuse("must be an array of up to {} strings, of up to {} bytes each", max_count, kMaxBytes);
  return json_text(list);
}

// llama-server's `samplers`: a list of names, or a string with a letter for each.
inline void read_samplers(const Field& field, Settings& settings) try {
  if (!field) return;
  if (field.is_text()) return choose_samplers(field.text(), settings);
  std::vector<std::string_view> names;
  field.each([&](const Field& name) { names.push_back(name.text()); });
  choose_samplers(names, settings);
} catch (const UsageError& rule) {
  field.refuse("must be {}", rule.what());
}

// Does nothing if `value` is absent.
inline void read_option(const Option& option, const Field& value, Settings& settings) {
  if (!value) return;
  const OptionValues& values = option.values;
  switch (values.kind) {
    case OptionValues::Switch:
      return option.give(settings).set(value.flag() ? 1 : 0);
    case OptionValues::Integer:
      return option.give(settings).set(value.number(static_cast<int>(values.json_min), static_cast<int>(values.max)));
    case OptionValues::Real:
      return option.give(settings).set(value.number(values.json_min, values.max));
    case OptionValues::Seed:
      if (value.is(-1)) return;
      if (!value.json().is_number_integer()) value.refuse("must be a whole number");
      return option.give(settings).set_seed(value.json().get<uint64_t>());
    case OptionValues::Size:
      // size_t has 32 bits in WebAssembly.
      return option.give(settings).set(std::min(value.number(0.0, 1e18), static_cast<double>(SIZE_MAX)));
    case OptionValues::Choice: {
      const auto found = std::ranges::find(values.choices, value.text());
      if (found == values.choices.end()) value.refuse("must be one of {}", fmt::join(values.choices, ", "));
      return option.give(settings).set(static_cast<double>(found - values.choices.begin()));
    }
    case OptionValues::Word:
    case OptionValues::Text:
      return option.give(settings).set(value.text());
    case OptionValues::Texts:
      return option.give(settings).set(read_texts(value, static_cast<size_t>(values.max)));
    case OptionValues::Stages:
      return read_samplers(value, settings);
  }
}

// The first of the option's request fields that the body has. llama-server's clients send `a.b` flat or nested.
inline Field request_field(const Option& option, const Field& body) {
  for (std::string_view names = option.request_fields; !names.empty();) {
    const std::string name(take_name(names));
    if (Field value = body[name]) return value;
    const size_t dot = name.find('.');
    if (dot == std::string::npos) continue;
    if (const Field outer = body[name.substr(0, dot)]; outer && outer.json().is_object())
      if (Field value = outer[name.substr(dot + 1)]) return value;
  }
  return Field(nullptr);
}

inline void read_request_options(const Field& body, Settings& settings) {
  for (const Option& option : kOptions) read_option(option, request_field(option, body), settings);
}

// A misspelt option would be silently without effect, so it is an error.
inline Settings read_library_options(const Field& object) {
  Settings settings;
  for (const auto& item : object.object().items()) {
    const Option* found = nullptr;
    for (const Option& option : kOptions)
      if (is_among(item.key(), option.library_key)) found = &option;
    if (found == nullptr) object[item.key()].refuse("is no option of ix_load");
    read_option(*found, object[item.key()], settings);
  }
  return settings;
}

// The sampler's parameters, under their request fields' names.
inline Json sampling_json(const SamplingOptions& sampling) {
  Settings settings;
  settings.sampling = sampling;
  Json json = Json::object();
  for (const Option& option : kOptions) {
    if (option.group != Option::Sampling || !option.values.is_number()) continue;
    std::string_view names = option.request_fields;
    // By way of its text, the float 0.8 stays 0.8 and does not become 0.800000011920929.
    json[std::string(take_name(names))] = parse_json(option.text(settings));
  }
  return json;
}

}  // namespace ix
