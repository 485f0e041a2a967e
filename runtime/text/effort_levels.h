// Turns a request's reasoning effort into the nearest one that a chat template takes.
#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/tools/definitions.h"

namespace ix {

// A template refuses an effort that it does not know, or silently uses its default, which may be at the other end.
class EffortLevels {
 public:
  // The prompt for a short chat with these variables; empty if the template fails.
  using Render = std::function<std::string(const Json& variables)>;

  // Passes every effort on.
  EffortLevels() = default;

  EffortLevels(const Render& render, std::string_view source, bool is_harmony) {
    const auto has = [&](std::string_view text) { return source.find(text) != std::string_view::npos; };
    if (!has(kUsualVariable) && has("thinking_effort")) variable_ = "thinking_effort";  // Kimi K3
    // gpt-oss's template prints any word, but the model knows these.
    if (is_harmony) taken_ = {kLow, kMedium, kHigh};
    if (is_harmony || !has(variable_)) return;

    const auto prompt_for = [&](std::string_view effort) {
      return render({{variable_, effort}, {"enable_thinking", true}, {"thinking", true}});
    };
    const std::string fallback = prompt_for("no such effort");
    bool names_its_default = fallback.empty();
    for (size_t level = 0; level < kLevels.size(); ++level) {
      const std::string prompt = prompt_for(kLevels[level]);
      const bool is_named = has(fmt::format("'{}'", kLevels[level])) || has(fmt::format("\"{}\"", kLevels[level]));
      if (prompt.empty() || (prompt == fallback && (!is_named || level == kNone))) continue;
      names_its_default |= prompt == fallback;
      taken_.push_back(level);
    }
    // A default with no name, as in DeepSeek V4's, is an ordinary effort.
    if (!names_its_default) taken_.push_back(takes(kMedium) ? kHigh : kMedium);
  }

  // `variables` are all that the template gets. A word that is not on the scale is the template's to take or refuse.
  void fit(Json& variables) const {
    const Json& given = json_member(variables, kUsualVariable);
    // Some templates have no other switch for thinking.
    const bool is_off = given.is_null() && json_member(variables, "enable_thinking") == false;
    if (is_off && takes(kNone)) variables[variable_] = kLevels[kNone];
    if (!given.is_string() || (variable_ != kUsualVariable && variables.contains(variable_))) return;
    const size_t asked = std::ranges::find(kLevels, given.get<std::string>()) - kLevels.begin();
    if (asked < kLevels.size()) variables[variable_] = kLevels[nearest(asked)];
  }

 private:
  static constexpr const char* kUsualVariable = "reasoning_effort";
  static constexpr std::array<std::string_view, 7> kLevels{"none", "minimal", "low", "medium", "high", "xhigh", "max"};
  static constexpr size_t kNone = 0, kLow = 2, kMedium = 3, kHigh = 4;

  [[nodiscard]] bool takes(size_t level) const { return std::ranges::count(taken_, level) > 0; }

  // Of two that are as near, the higher. Whoever asks for some thinking never gets none.
  [[nodiscard]] size_t nearest(size_t asked) const {
    for (size_t distance = 0; distance < kLevels.size(); ++distance) {
      if (takes(asked + distance)) return asked + distance;
      if (distance < asked && takes(asked - distance)) return asked - distance;
    }
    return asked;
  }

  std::string variable_ = kUsualVariable;
  std::vector<size_t> taken_;
};

}  // namespace ix
