// Maps a request's reasoning effort to the nearest one that a chat template supports.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/text/harmony/variant.h"
#include "runtime/text/tools/definitions.h"

namespace ix {

// A template rejects an effort that it does not know, or silently uses its default, which may be at the other end of
// the scale. So the supported ones are found by rendering a chat with each.
class ReasoningEfforts {
 public:
  // The prompt for a short chat with these variables; empty if the template fails.
  using Render = std::function<std::string(const Json& variables)>;

  // Passes every effort through unchanged.
  ReasoningEfforts() = default;

  ReasoningEfforts(const Render& render, std::string_view source, const harmony::Variant* variant) {
    if (variant != nullptr) {
      variable_ = variant->effort_variable;
      for (size_t level = 0; level < kLevels.size(); ++level)
        if (is_among(kLevels[level], variant->efforts)) supported_.push_back(level);
      return;
    }
    const auto has = [&](std::string_view text) { return source.find(text) != std::string_view::npos; };
    if (!has(kUsualVariable) && has("thinking_effort")) variable_ = "thinking_effort";  // Kimi K3
    if (!has(variable_)) return;

    const auto prompt_for = [&](std::string_view effort) {
      return render({{variable_, effort}, {"enable_thinking", true}, {"thinking", true}});
    };
    const std::string fallback = prompt_for("no such effort");
    // A level counts if its prompt differs from an unknown word's, or if it is the default and the source names it.
    bool names_its_default = fallback.empty();
    for (size_t level = 0; level < kLevels.size(); ++level) {
      const std::string prompt = prompt_for(kLevels[level]);
      const bool is_named = has(fmt::format("'{}'", kLevels[level])) || has(fmt::format("\"{}\"", kLevels[level]));
      if (prompt.empty() || (prompt == fallback && (!is_named || level == kNone))) continue;
      names_its_default |= prompt == fallback;
      supported_.push_back(level);
    }
    // An unnamed default, as in DeepSeek V4's template, stands for medium, or for high if medium is taken.
    if (!names_its_default) supported_.push_back(supports(kMedium) ? kHigh : kMedium);
  }

  // `variables` are all that the template gets. A word that is not on the scale is the template's to take or refuse.
  void adapt(Json& variables) const {
    const Json& given = json_member(variables, kUsualVariable);
    // For some templates the effort "none" is the only way to turn reasoning off.
    const bool is_off = given.is_null() && json_member(variables, "enable_thinking") == false;
    if (is_off && supports(kNone)) variables[variable_] = kLevels[kNone];
    if (!given.is_string() || (variable_ != kUsualVariable && variables.contains(variable_))) return;
    const size_t requested = std::ranges::find(kLevels, given.get<std::string>()) - kLevels.begin();
    if (requested < kLevels.size()) variables[variable_] = kLevels[nearest(requested)];
  }

 private:
  static constexpr const char* kUsualVariable = "reasoning_effort";
  static constexpr std::array<std::string_view, 7> kLevels{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  static constexpr size_t kNone = 0, kMedium = 3, kHigh = 4;  // indices into kLevels

  [[nodiscard]] bool supports(size_t level) const { return std::ranges::count(supported_, level) > 0; }

  // A tie goes to the higher level. A request for some reasoning never gets "none".
  [[nodiscard]] size_t nearest(size_t requested) const {
    for (size_t distance = 0; distance < kLevels.size(); ++distance) {
      if (supports(requested + distance)) return requested + distance;
      if (distance < requested && supports(requested - distance)) return requested - distance;
    }
    return requested;
  }

  std::string variable_ = kUsualVariable;
  std::vector<size_t> supported_;
};

}  // namespace ix
