// Ends a streamed text before the first stop string that it completes.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ix {

class StopStrings {
 public:
  // None is empty.
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  [[nodiscard]] const std::optional<std::string>& found() const { return found_; }

  [[nodiscard]] bool has(std::string_view stop) const { return std::ranges::count(stops_, stop) > 0; }

  // A stop string that is a control token's name or the start of it, as "<|" is. Neither "<" nor "end" means <|end|>.
  [[nodiscard]] std::optional<std::string> for_token(std::string_view name) const {
    for (const std::string& stop : stops_)
      if (stop == name || (stop.size() > 1 && name.starts_with(stop))) return stop;
    return std::nullopt;
  }

  // Whether a stop string has a control token's name in it, as "<|im_start|>user" does.
  [[nodiscard]] bool mentions(std::string_view name) const {
    const auto has_name = [&](const std::string& stop) { return stop.find(name) != std::string::npos; };
    return !name.empty() && std::ranges::any_of(stops_, has_name);
  }

  void stop_at(std::string stop) {
    if (!found_) found_ = std::move(stop);
  }

  // The text that is certain so far: what may be the start of a stop string is held back. A control token's name is
  // not `shown`: it counts in a match, as a whole, but is never given out.
  std::string push(std::string_view text, bool shown = true) {
    if (found_) return {};
    held_ += text;
    kinds_.resize(held_.size(), shown ? Byte::Shown : Byte::RestOfName);
    if (!shown) kinds_[held_.size() - text.size()] = Byte::StartOfName;
    size_t start = held_.size();
    size_t end = std::string::npos;
    for (const std::string& stop : stops_) {
      const size_t at = find(stop);
      if (at == std::string::npos || std::pair(at + stop.size(), at) >= std::pair(end, start)) continue;
      start = at;
      end = at + stop.size();
      found_ = stop;
    }
    if (found_) {
      held_.resize(start);
      return flush();
    }
    for (const std::string_view stop : stops_)
      for (size_t at = held_.size() - std::min(held_.size(), stop.size()); at < start; ++at)
        if (stop.starts_with(std::string_view(held_).substr(at))) start = at;
    return take(start);
  }

  std::string flush() { return take(held_.size()); }

 private:
  enum class Byte : char { Shown, StartOfName, RestOfName };

  [[nodiscard]] size_t find(const std::string& stop) const {
    const auto cuts_name = [&](size_t at) { return at < held_.size() && kinds_[at] == Byte::RestOfName; };
    size_t at = held_.find(stop);
    while (at != std::string::npos && (cuts_name(at) || cuts_name(at + stop.size()))) at = held_.find(stop, at + 1);
    return at;
  }

  std::string take(size_t size) {
    std::string text;
    for (size_t at = 0; at < size; ++at)
      if (kinds_[at] == Byte::Shown) text += held_[at];
    held_.erase(0, size);
    kinds_.erase(kinds_.begin(), kinds_.begin() + std::ptrdiff_t(size));
    return text;
  }

  std::vector<std::string> stops_;
  std::optional<std::string> found_;
  std::string held_;
  std::vector<Byte> kinds_;  // for each byte of `held_`
};

}  // namespace ix
