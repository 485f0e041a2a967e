// Finds what a mistyped command, flag or name was meant to be.
#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/strings.h"

namespace ix {

// The fewest letters that are added, lost, changed or swapped with their neighbours, to make one of the other.
inline size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> before_last, last, row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before_last = std::exchange(last, row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

// The name that starts most like `name`, in three letters at least. Of equals, the shortest, and then the highest
// version.
inline std::optional<std::string_view> nearest_relative(std::string_view name,
                                                        std::span<const std::string_view> names) {
  std::optional<std::string_view> nearest;
  ptrdiff_t most_shared = 3;
  for (const std::string_view other : names) {
    const ptrdiff_t shared = std::ranges::mismatch(name, other).in1 - name.begin();
    if (shared < most_shared) continue;
    const bool is_worse =
        nearest && (other.size() == nearest->size() ? other < *nearest : other.size() > nearest->size());
    if (shared == most_shared && is_worse) continue;
    most_shared = shared;
    nearest = other;
  }
  return nearest;
}

// Collects the candidates, and keeps the nearest. Letter case does not count.
class Suggestion {
 public:
  explicit Suggestion(std::string_view typed)
      : typed_(uppercase(std::string(typed.substr(0, kMaxBytes)))), distance_(typed.size() < kShortWord ? 2 : 3) {}

  // `meant` is what to suggest if `spelling` is the nearest.
  void consider(std::string_view spelling, std::string_view meant) {
    const size_t distance = edit_distance(typed_, uppercase(std::string(spelling)));
    if (distance >= distance_ || distance >= spelling.size()) return;
    distance_ = distance;
    meant_ = meant;
  }
  void consider(std::string_view spelling) { consider(spelling, spelling); }

  // " (did you mean X?)", or nothing if none is near.
  [[nodiscard]] std::string question() const {
    return meant_.empty() ? "" : fmt::format(" (did you mean {}?)", meant_);
  }

 private:
  static constexpr size_t kMaxBytes = 256, kShortWord = 6;  // a short word is within two letters of many others

  std::string typed_, meant_;
  size_t distance_;  // one more than a candidate may have
};

}  // namespace ix
