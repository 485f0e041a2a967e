// Prompt lookup (n-gram) drafting: proposes that a text goes on as it did the last time that it ended the same way.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <unordered_map>
#include <vector>

#include "runtime/engine/speculation/drafter.h"

namespace ix {

// The longest earlier match of the end of one text.
class NgramIndex {
 public:
  // `tokens` only ever grows. Each new one shows, at no cost, whether a draft token would have been accepted.
  void update(std::span<const Token> tokens) {
    for (int at = static_cast<int>(earlier_.size()); at < std::ssize(tokens); ++at) {
      if (matched_ > 0) {
        const bool is_right = tokens[source_] == tokens[at];
        acceptance_[bucket_of(matched_)].add(is_right ? 1 : 0);
        matched_ = is_right ? matched_ + 1 : 0;
        ++source_;
      }
      earlier_.push_back(at < 2 ? 0 : std::exchange(latest_[bigram_before(tokens, at)], at));
    }
    if (matched_ < kLongMatch && tokens.size() > 2) search(tokens);
  }

  // The index of the token after the match, from which draft tokens are copied.
  [[nodiscard]] int source() const { return source_; }
  // The chance that draft token `index` is accepted, if those before it are.
  [[nodiscard]] double acceptance(int index) const {
    return matched_ > 0 ? acceptance_[bucket_of(matched_ + index)].value : 0;
  }

 private:
  static constexpr int kLongMatch = 32;      // no better match is looked for
  static constexpr int kMaxCandidates = 32;  // bounds the search in a text that repeats itself

  static uint64_t bigram_before(std::span<const Token> tokens, size_t at) {
    return uint64_t(tokens[at - 2]) << 32 | uint32_t(tokens[at - 1]);
  }
  static int bucket_of(int matched) {
    return static_cast<int>(std::bit_width(unsigned(std::min(matched, kLongMatch) - 1))) - 1;
  }

  void search(std::span<const Token> tokens) {
    const auto found = latest_.find(bigram_before(tokens, tokens.size()));
    int at = found == latest_.end() ? 0 : found->second;
    for (int tries = 0; at > 0 && tries < kMaxCandidates; ++tries, at = earlier_[at]) {
      int length = 2;
      while (length < std::min(at, kLongMatch) && tokens[at - 1 - length] == tokens[tokens.size() - 1 - length])
        ++length;
      if (length <= matched_) continue;
      source_ = at;
      matched_ = length;
    }
  }

  std::unordered_map<uint64_t, int> latest_;  // the last index that follows each bigram
  std::vector<int> earlier_;                  // for each index, the one before it that follows the same bigram, or 0
  int source_ = 0, matched_ = 0;
  // By the match's length: 2, up to 4, 8 and 16, and longer.
  std::array<MovingAverage, 5> acceptance_ = {{{0.25}, {0.45}, {0.65}, {0.8, 0.1}, {0.93, 0.05}}};
};

class PromptLookupDrafter : public Drafter {
 public:
  void estimate_acceptance(const Job& job, std::span<double> acceptance) override {
    NgramIndex& index = indexes_[&job];
    index.update(job.tokens());
    for (int i = 0; i < std::ssize(acceptance); ++i) acceptance[i] = index.acceptance(i);
  }

  // The copy may run on into its own draft tokens, which continues a short cycle.
  void propose(std::span<const DraftRequest> requests, const VerifyCost& /*verify_cost*/) override {
    for (const DraftRequest& request : requests) {
      Job& job = *request.job;
      const int source = indexes_[&job].source();
      for (int i = 0; i < request.tokens; ++i) job.append_draft_token(job.tokens()[source + i]);
    }
  }

  void release(const Job& job, bool /*keeps_state*/) override { indexes_.erase(&job); }

 private:
  std::map<const Job*, NgramIndex> indexes_;
};

}  // namespace ix
