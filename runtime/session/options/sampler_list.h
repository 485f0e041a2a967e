// The sampler's stages, as the option table lists them. As in llama.cpp, a request's `samplers` and the flags
// --samplers and --sampler-seq choose among them.
#pragma once

#include <vector>

#include "runtime/session/fields.h"
#include "runtime/session/options/table.h"
#include "runtime/text/utf8.h"

namespace ix {

inline bool sampler_has_effect(const Option& option, const Settings& settings) {
  if (*option.sampler.names == '\0') return false;
  const std::string value = option.text(settings);
  if (option.values.kind == OptionValues::Integer && value.starts_with('-')) return false;  // top_k is off at -1 too
  return value != fmt::format("{}", option.sampler.off);
}

// The stages' names in the order in which the sampler applies them, for messages.
inline std::string sampler_order() {
  std::string order;
  for (const Option& option : kOptions) {
    std::string_view names = option.sampler.names;
    const std::string_view name = take_name(names);
    if (!order.ends_with(name)) order.append(order.empty() ? "" : ", ").append(name);
  }
  return order;
}

// "temp 0.8, top-k 40": the temperature, and then each other stage that has an effect.
inline std::string describe_sampling(const SamplingOptions& sampling) {
  Settings settings;
  settings.sampling = sampling;
  std::string text = fmt::format("temp {}", sampling.temperature);
  for (const Option& option : kOptions)
    if (sampler_has_effect(option, settings) && option.name() != "--temp")
      text += fmt::format(", {} {}", option.name().substr(2), option.text(settings));
  return text;
}

// Turns off each stage that `listed` leaves out. The order of stages is fixed here, so this returns false for another
// one, but only where it matters: among the stages that have an effect. Names of samplers that are not implemented are
// skipped, since those are turned on by options of their own, which are refused.
[[nodiscard]] inline bool keep_only_samplers(const std::vector<std::string_view>& listed, Settings& settings) {
  ptrdiff_t previous = -1;
  std::string_view previous_stage;
  for (const Option& option : kOptions) {
    const std::string_view stage = option.sampler.names;
    if (stage.empty()) continue;
    const auto names_stage = [&](std::string_view name) { return is_among(ascii_lowercase(name), stage); };
    const auto found = std::ranges::find_if(listed, names_stage);
    if (found == listed.end()) {
      // Even if it is off already, so that neither the model's defaults nor its Modelfile turn it on.
      option.give(settings).set(option.sampler.off);
    } else if (sampler_has_effect(option, settings) && stage != previous_stage) {  // the three penalties are one stage
      if (found - listed.begin() < previous || std::ranges::count_if(listed, names_stage) > 1) return false;
      previous = found - listed.begin();
      previous_stage = stage;
    }
  }
  return true;
}

}  // namespace ix
