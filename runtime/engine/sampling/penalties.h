// The stages that lower the logits of what was said already: the three penalties on tokens, and DRY on sequences.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <span>
#include <vector>

#include "runtime/engine/sampling/sampling_options.h"

namespace ix {

class Penalties {
 public:
  // Each history will start with a prompt of `prompt_tokens`. The options must outlive it.
  Penalties(const SamplingOptions& options, size_t prompt_tokens) : options_(options), prompt_tokens_(prompt_tokens) {}

  void penalize_tokens(std::span<float> logits, std::span<const Token> history) {
    const std::span<const Token> recent = last_of(history, options_.repeat_last_n);
    if (options_.repeat_penalty != 1) {
      count(logits, recent);
      for_each_noted(logits, recent, [&](float& logit, int /*count*/) {
        logit = logit > 0 ? logit / options_.repeat_penalty : logit * options_.repeat_penalty;
      });
    }
    if (options_.presence_penalty == 0 && options_.frequency_penalty == 0) return;
    assert(!options_.penalizes_answer_only || history.size() >= prompt_tokens_);
    const std::span<const Token> counted = options_.penalizes_answer_only ? history.subspan(prompt_tokens_) : recent;
    count(logits, counted);
    for_each_noted(logits, counted, [&](float& logit, int uses) {
      logit -= static_cast<float>(uses) * options_.frequency_penalty + options_.presence_penalty;
    });
  }

  // DRY (don't repeat yourself): where the text ends with a sequence that it had before, the token that followed it
  // then is penalized, exponentially in the length of the sequence.
  void penalize_sequences(std::span<float> logits, std::span<const Token> history) {
    const std::span<const Token> recent = last_of(history, options_.dry_penalty_last_n);
    const int size = static_cast<int>(recent.size());
    const int longest = tokens_since_breaker(recent);
    if (size <= options_.dry_allowed_length || longest < options_.dry_allowed_length) return;
    find_repeats(recent);
    notes_.resize(std::max(notes_.size(), logits.size()));
    for (int back = 1; back < size; ++back) {
      const Token next = recent[size - back];
      const int excess = std::min(repeats_[back], longest) - options_.dry_allowed_length;
      if (excess >= 0 && size_t(next) < logits.size() && !is_breaker(next))
        notes_[next] = std::max(notes_[next], excess + 1);
    }
    for_each_noted(logits, recent, [&](float& logit, int note) {
      constexpr double kMaxPenalty = 1e30;  // so that a token that is the only choice stays one
      logit -= static_cast<float>(
          std::min(options_.dry_multiplier * std::pow(double{options_.dry_base}, note - 1), kMaxPenalty));
    });
  }

 private:
  // A negative count means all.
  static std::span<const Token> last_of(std::span<const Token> history, int count) {
    return count < 0 ? history : history.last(std::min<size_t>(count, history.size()));
  }

  // A draft model may have fewer tokens than the one whose history this is.
  void count(std::span<const float> logits, std::span<const Token> history) {
    notes_.resize(std::max(notes_.size(), logits.size()));
    for (const Token token : history)
      if (size_t(token) < logits.size()) ++notes_[token];
  }

  // Calls change(its logit, its note) once for each token of `history` that has a note, and clears the notes.
  template <class Change>
  void for_each_noted(std::span<float> logits, std::span<const Token> history, const Change& change) {
    for (const Token token : history) {
      if (size_t(token) >= logits.size() || notes_[token] == 0) continue;
      change(logits[token], notes_[token]);
      notes_[token] = 0;
    }
  }

  [[nodiscard]] std::span<const std::vector<Token>> breakers_starting_with(Token token) const {
    if (!options_.breakers) return {};
    const auto [first, end] =
        std::ranges::equal_range(*options_.breakers, token, {}, [](const auto& each) { return each[0]; });
    return {first, end};
  }

  [[nodiscard]] bool is_breaker(Token token) const {
    const auto breakers = breakers_starting_with(token);
    return !breakers.empty() && breakers.front().size() == 1;
  }

  [[nodiscard]] int tokens_since_breaker(std::span<const Token> recent) const {
    for (size_t count = 1; count <= recent.size(); ++count) {
      size_t longest = 0;
      for (const std::vector<Token>& breaker : breakers_starting_with(recent[recent.size() - count]))
        if (breaker.size() <= count && std::ranges::equal(breaker, recent.last(count).first(breaker.size())))
          longest = std::max(longest, breaker.size());
      if (longest > 0) return static_cast<int>(count - longest);
    }
    return static_cast<int>(recent.size());
  }

  // repeats_[back] is how many of the last tokens also stand `back` places earlier: the Z-function of the reversed
  // text.
  void find_repeats(std::span<const Token> recent) {
    const int size = static_cast<int>(recent.size());
    const auto from_end = [&](int i) { return recent[size - 1 - i]; };
    repeats_.assign(size, 0);
    int box_start = 0, box_end = 0;  // of the match that reaches furthest
    for (int back = 1; back < size; ++back) {
      int length = back < box_end ? std::min(box_end - back, repeats_[back - box_start]) : 0;
      while (back + length < size && from_end(length) == from_end(back + length)) ++length;
      repeats_[back] = length;
      if (back + length <= box_end) continue;
      box_start = back;
      box_end = back + length;
    }
  }

  const SamplingOptions& options_;
  size_t prompt_tokens_;
  std::vector<int> notes_;  // by token; zero between calls
  std::vector<int> repeats_;
};

}  // namespace ix
