// The sampler's stages by their names. As in llama.cpp, a request's `samplers` and the flags --samplers and
// --sampler-seq choose them and their order.
#pragma once

#include <vector>

#include "runtime/session/options/table.h"
#include "runtime/text/utf8.h"

namespace ix {

// Each has its usual name, its letter, and llama.cpp's other spellings.
inline constexpr std::string_view kSamplerNames[] = {
    "penalties e",
    "dry d",
    "top_n_sigma s top-n-sigma topnsigma",
    "top_k k top-k topk",
    "typ_p y typ-p typp typ typical_p typical-p typical",
    "top_p p top-p topp nucleus",
    "min_p m min-p minp",
    "xtc x",
    "temperature t temp",
    "infill i",
};

inline bool sampler_has_effect(const Option& option, const Settings& settings) {
  return option.sampler.stage && settings.sampling.has_effect(*option.sampler.stage) &&
         option.text(settings) != fmt::format("{}", option.sampler.off);
}

// "temp 0.8, top-k 40": the temperature, and then each other stage that has an effect.
inline std::string describe_sampling(const SamplingOptions& sampling) {
  Settings settings;
  settings.sampling = sampling;
  std::string text = fmt::format("temp {}", sampling.temperature);
  if (sampling.mirostat > 0) return text + fmt::format(", mirostat {}", sampling.mirostat);
  for (const Option& option : kOptions)
    if (sampler_has_effect(option, settings) && option.name() != "--temp")
      text += fmt::format(", {} {}", option.name().substr(2), option.text(settings));
  return text;
}

// Whether they are some of the default stages, in their default order.
inline bool are_in_default_order(std::string_view stages) {
  size_t next = 0;
  for (const char stage : stages) {
    const size_t at = kDefaultSamplerStages.find(stage, next);
    if (at == std::string_view::npos) return false;
    next = at + 1;
  }
  return true;
}

// Whether the list makes a difference beyond what it turns off.
inline bool reorders_samplers(const Settings& settings) {
  std::string stages = settings.sampling.stages;
  std::erase_if(stages, [&](char stage) { return !settings.sampling.has_effect(static_cast<SamplerStage>(stage)); });
  return !are_in_default_order(stages);
}

// The letter of the stage with this name or letter; none for adaptive-p, which only an option that is refused turns on.
// Throws UsageError with what the names must be.
inline std::string sampler_letter(std::string_view name) {
  std::vector<std::string_view> usual_names;
  for (std::string_view names : kSamplerNames) {
    const bool is_named = is_among(ascii_lowercase(name), names);
    usual_names.push_back(take_name(names));
    if (is_named) return std::string(take_name(names));
  }
  if (name.empty() || is_among(name, "adaptive_p adaptive-p a tfs_z tfs-z tfs f")) return "";
  fail<UsageError>("a list of some of {}", fmt::join(usual_names, ", "));
}

// Runs these stages in this order, and turns off the others. It comes after the stages' own options.
inline void choose_samplers(const std::vector<std::string_view>& names, Settings& settings) {
  constexpr size_t kMaxStages = 32;
  if (names.size() > kMaxStages) fail<UsageError>("a list of at most {} stages", kMaxStages);
  std::string stages;
  for (const std::string_view name : names) stages += sampler_letter(name);
  // Mirostat uses the temperature whatever the list.
  const std::string kept = settings.sampling.mirostat > 0 ? stages + 't' : stages;
  // Even those that are off already, so that neither the model's defaults nor its Modelfile turn them on.
  for (const Option& option : kOptions)
    if (option.sampler.stage && kept.find(static_cast<char>(*option.sampler.stage)) == std::string::npos)
      option.give(settings).set(option.sampler.off);
  settings.sampling.stages = are_in_default_order(stages) ? "" : stages;
}

// From names with semicolons between them, one name, or letters.
inline void choose_samplers(std::string_view text, Settings& settings) {
  const bool has_names =
      text.find(';') != std::string_view::npos ||
      std::ranges::any_of(kSamplerNames, [&](std::string_view names) { return is_among(text, names); });
  std::vector<std::string_view> names;
  while (!text.empty()) {
    names.push_back(text.substr(0, has_names ? text.find(';') : 1));
    text.remove_prefix(std::min(text.size(), names.back().size() + (has_names ? 1 : 0)));
  }
  choose_samplers(names, settings);
}

}  // namespace ix
