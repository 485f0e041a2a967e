// Durations as Ollama takes them, in keep_alive.
#pragma once

#include <chrono>
#include <cstdlib>
#include <optional>
#include <string>

namespace ix {

using KeepAlive = std::chrono::duration<double>;  // negative: for ever

// Seconds, or numbers with units as in Go: "90s", "1h30m". Nothing if it is neither.
inline std::optional<KeepAlive> parse_duration(const std::string& text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3},
                                                            {"s", 1},     {"m", 60},    {"h", 3600}};
  constexpr const char* kDigits = "0123456789.";
  const size_t start = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  if (text.size() == start) return std::nullopt;
  double seconds = 0;
  for (size_t at = start; at < text.size();) {
    const size_t unit_at = std::min(text.find_first_not_of(kDigits, at), text.size());
    const size_t next = std::min(text.find_first_of(kDigits, unit_at), text.size());
    const std::string digits = text.substr(at, unit_at - at), unit = text.substr(unit_at, next - unit_at);
    char* end = nullptr;
    const double number = std::strtod(digits.c_str(), &end);
    double factor = unit.empty() && at == start ? 1 : 0;
    for (const auto& [name, each] : kUnits)
      if (unit == name) factor = each;
    if (digits.empty() || *end != '\0' || factor == 0) return std::nullopt;
    seconds += number * factor;
    at = next;
  }
  return KeepAlive(text.starts_with('-') ? -seconds : seconds);
}

}  // namespace ix
