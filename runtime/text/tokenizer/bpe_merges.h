// BPE merges (tokenizer.ggml.merges), as a hash table from a pair of tokens to the merged token and its rank.
#pragma once

#include "runtime/text/tokenizer/pair_merger.h"

namespace ix {

class BpeMerges {
 public:
  BpeMerges(const Metadata& metadata, const Vocabulary& vocabulary) {
    if (!metadata.has("tokenizer.ggml.merges")) fail_damaged_tokenizer("tokenizer.ggml.merges is missing");
    const auto merges = metadata.list<std::string_view>("tokenizer.ggml.merges");
    rules_.resize(merges.size() * 3 / 2 + 1);  // at most two thirds full, and never without an empty slot
    std::string joined;
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const size_t space = merges[rank].find(' ', 1);  // the left token may itself be a space
      if (space == std::string_view::npos) fail_damaged_tokenizer("merge {} is not a pair", rank);
      const std::string_view left = merges[rank].substr(0, space);
      const std::string_view right = merges[rank].substr(space + 1);
      joined.assign(left).append(right);
      const Token token = vocabulary.find_plain(joined);
      add({vocabulary.find(left), vocabulary.find(right), {token, static_cast<float>(rank)}});
    }
  }

  Merge operator()(const PairMerger::Symbol& left, const PairMerger::Symbol& right) const {
    return rules_[slot_of(left.token, right.token)].merge;
  }

 private:
  struct Rule {
    Token left = kNoToken;
    Token right = kNoToken;
    Merge merge;
  };

  // Of two rules for a pair the first wins. Trimmed vocabularies keep rules for tokens that they no longer have.
  void add(const Rule& rule) {
    if (rule.left == kNoToken || rule.right == kNoToken || rule.merge.token == kNoToken) return;
    if (Rule& slot = rules_[slot_of(rule.left, rule.right)]; slot.left == kNoToken) slot = rule;
  }

  // Fibonacci hashing, then linear probing: the pair's slot, or an empty one.
  [[nodiscard]] size_t slot_of(Token left, Token right) const {
    constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    const uint64_t hash = (uint64_t(left) << 24 ^ uint64_t(right)) * kGoldenRatio >> 32;
    size_t slot = hash * rules_.size() >> 32;
    while (rules_[slot].left != kNoToken && (rules_[slot].left != left || rules_[slot].right != right)) {
      ++slot;
      if (slot == rules_.size()) slot = 0;
    }
    return slot;
  }

  std::vector<Rule> rules_;
};

}  // namespace ix
