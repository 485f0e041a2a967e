// Stop strings: cuts streamed text off before the first one that it completes.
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
  // No stop string may be empty.
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  [[nodiscard]] const std::optional<std::string>& found() const { return found_; }

  [[nodiscard]] bool has(std::string_view stop) const { return std::ranges::count(stops_, stop) > 0; }

  // The stop string that is a control token's name or a prefix of it, such as "<|". "<" and "end" do not match <|end|>.
  [[nodiscard]] std::optional<std::string> for_token(std::string_view name) const {
    for (const std::string& stop : stops_)
      if (stop == name || (stop.size() > 1 && name.starts_with(stop))) return stop;
    return std::nullopt;
  }

  // Whether a stop string contains this control token's name, as "<|im_start|>user" does.
  [[nodiscard]] bool contains_token(std::string_view name) const {
    const auto has_name = [&](const std::string& stop) { return stop.find(name) != std::string::npos; };
    return !name.empty() && std::ranges::any_of(stops_, has_name);
  }

  void stop_at(std::string stop) {
    if (!found_) found_ = std::move(stop);
  }

  // Returns the text that is safe to emit, and holds back what may be the start of a stop string. Without `is_text`,
  // `text` is a control token's name: it can match only as a whole, and is never emitted.
  std::string push(std::string_view text, bool is_text = true) {
    if (found_) return {};
    buffer_ += text;
    kinds_.resize(buffer_.size(), is_text ? Byte::Text : Byte::RestOfName);
    if (!is_text) kinds_[buffer_.size() - text.size()] = Byte::StartOfName;
    // The match that ends first wins, and among those the longest.
    size_t start = buffer_.size();
    size_t end = std::string::npos;
    for (const std::string& stop : stops_) {
      const size_t at = find(stop);
      if (at == std::string::npos || std::pair(at + stop.size(), at) >= std::pair(end, start)) continue;
      start = at;
      end = at + stop.size();
      found_ = stop;
    }
    if (found_) {
      buffer_.resize(start);
      return flush();
    }
    for (const std::string_view stop : stops_)
      for (size_t at = buffer_.size() - std::min(buffer_.size(), stop.size()); at < start; ++at)
        if (stop.starts_with(std::string_view(buffer_).substr(at))) start = at;
    return take(start);
  }

  std::string flush() { return take(buffer_.size()); }

 private:
  enum class Byte : char { Text, StartOfName, RestOfName };

  [[nodiscard]] size_t find(const std::string& stop) const {
    const auto splits_name = [&](size_t at) { return at < buffer_.size() && kinds_[at] == Byte::RestOfName; };
    size_t at = buffer_.find(stop);
    while (at != std::string::npos && (splits_name(at) || splits_name(at + stop.size())))
      at = buffer_.find(stop, at + 1);
    return at;
  }

  std::string take(size_t size) {
    std::string text;
    for (size_t at = 0; at < size; ++at)
      if (kinds_[at] == Byte::Text) text += buffer_[at];
    buffer_.erase(0, size);
    kinds_.erase(kinds_.begin(), kinds_.begin() + std::ptrdiff_t(size));
    return text;
  }

  std::vector<std::string> stops_;
  std::optional<std::string> found_;
  std::string buffer_;
  std::vector<Byte> kinds_;  // for each byte of `buffer_`
};

}  // namespace ix
