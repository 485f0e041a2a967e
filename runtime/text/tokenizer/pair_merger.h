// BPE's merge loop, for byte-level BPE and SentencePiece alike: merge the adjacent pair of lowest rank, leftmost first,
// until no pair merges.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer/vocabulary.h"

namespace ix {

struct Merge {
  Token token = kNoToken;  // kNoToken: the pair does not merge
  float cost = 0;          // the merge rank, or SentencePiece's score negated
};

// A linked list of symbols and a heap of candidate pairs take n log n steps for a word of n symbols. The buffers are
// reused from word to word.
class PairMerger {
 public:
  struct Symbol {
    std::string_view text;  // empty once it is merged into its left neighbour
    Token token;
    int previous, next;
  };

  // The symbols of a word must be views into one string, in order.
  void add(std::string_view text, Token token) { symbols_.push_back({text, token, count() - 1, count() + 1}); }

  // Merges the added symbols as `find_merge(left, right)` says, and hands those that remain to `use`.
  template <class FindMerge, class Use>
  void finish_word(FindMerge&& find_merge, Use&& use) {
    const auto queue_pair = [&](int left) {
      if (left < 0 || symbols_[left].next == count()) return;
      const Symbol& right = symbols_[symbols_[left].next];
      const Merge merge = find_merge(symbols_[left], right);
      if (merge.token == kNoToken) return;
      heap_.push_back({merge, left, right.next});
      std::push_heap(heap_.begin(), heap_.end());
    };
    for (int i = 0; i < count(); ++i) queue_pair(i);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end());
      const Pair pair = heap_.back();
      heap_.pop_back();
      if (!try_merge(pair)) continue;
      queue_pair(symbols_[pair.left].previous);
      queue_pair(pair.left);
    }
    for (int i = 0; i < count(); i = symbols_[i].next) use(symbols_[i]);
    symbols_.clear();
  }

 private:
  struct Pair {
    Merge merge;
    int left;   // the index of its left symbol
    int after;  // the index of the symbol after its right one

    // Reversed, so that the top of the heap is the lowest cost.
    bool operator<(const Pair& other) const {
      return merge.cost != other.merge.cost ? merge.cost > other.merge.cost : left > other.left;
    }
  };

  [[nodiscard]] int count() const { return static_cast<int>(symbols_.size()); }

  // False if the pair is stale: one of its symbols has merged with another since it was queued.
  bool try_merge(const Pair& pair) {
    Symbol& left = symbols_[pair.left];
    if (left.text.empty() || left.next == count() || symbols_[left.next].next != pair.after) return false;
    Symbol& right = symbols_[left.next];
    left.text = {left.text.data(), left.text.size() + right.text.size()};
    right.text = {};
    left.token = pair.merge.token;
    left.next = pair.after;
    if (pair.after < count()) symbols_[pair.after].previous = pair.left;
    return true;
  }

  std::vector<Symbol> symbols_;
  std::vector<Pair> heap_;
};

}  // namespace ix
