// Guesses that a text goes on as it did the last time that it ended this way.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <unordered_map>
#include <vector>

#include "core/token.h"

namespace ix {

// A mean in which the past fades.
struct Estimate {
  double value, step = 0.15;

  void add(double sample) { value += step * (sample - value); }
};

class PromptLookup {
 public:
  // `tokens` only ever grows. Each new one shows, at no cost, whether a guess would have been right.
  void follow(std::span<const Token> tokens) {
    for (int at = static_cast<int>(earlier_.size()); at < std::ssize(tokens); ++at) {
      if (matched_ > 0) {
        const bool right = tokens[source_++] == tokens[at];
        odds_[kind_of(matched_)].add(right ? 1 : 0);
        matched_ = right ? matched_ + 1 : 0;
      }
      earlier_.push_back(at < 2 ? 0 : std::exchange(latest_[pair_before(tokens, at)], at));
    }
    if (matched_ < kLongMatch && tokens.size() > 2) search(tokens);
  }

  // Where the guesses are copied from.
  [[nodiscard]] int source() const { return source_; }
  // That guess `index` is right, if those before it are.
  [[nodiscard]] double odds(int index) const { return matched_ > 0 ? odds_[kind_of(matched_ + index)].value : 0; }

 private:
  static constexpr int kLongMatch = 32, kMostPlaces = 32;

  static uint64_t pair_before(std::span<const Token> tokens, size_t at) {
    return uint64_t(tokens[at - 2]) << 32 | uint32_t(tokens[at - 1]);
  }
  static int kind_of(int matched) {
    return static_cast<int>(std::bit_width(unsigned(std::min(matched, kLongMatch) - 1))) - 1;
  }

  void search(std::span<const Token> tokens) {
    const auto found = latest_.find(pair_before(tokens, tokens.size()));
    int place = found == latest_.end() ? 0 : found->second;
    for (int tries = 0; place > 0 && tries < kMostPlaces; ++tries, place = earlier_[place]) {
      int length = 2;
      while (length < std::min(place, kLongMatch) && tokens[place - 1 - length] == tokens[tokens.size() - 1 - length])
        ++length;
      if (length > matched_) source_ = place, matched_ = length;
    }
  }

  std::unordered_map<uint64_t, int> latest_;  // the last place that follows a pair of tokens
  std::vector<int> earlier_;                  // for each place, the one before it that follows the same pair; or 0
  int source_ = 0, matched_ = 0;
  // For matches of 2, up to 4, 8 and 16, and longer ones.
  std::array<Estimate, 5> odds_ = {{{0.25}, {0.45}, {0.65}, {0.8, 0.1}, {0.93, 0.05}}};
};

}  // namespace ix
