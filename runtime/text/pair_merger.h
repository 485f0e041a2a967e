// The loop that SentencePiece and BPE share: join the cheapest pair of neighbours, leftmost first, until none is left.
#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "runtime/text/vocabulary.h"

namespace ix {

struct Merge {
  Token token = kNoToken;  // kNoToken: the pair does not merge
  float cost = 0;
};

// Takes n log n steps for a word of n symbols, and keeps its buffers from word to word.
class PairMerger {
 public:
  struct Symbol {
    std::string_view text;  // empty once its left neighbour has taken it
    Token token;
    int previous, next;
  };

  void add(std::string_view text, Token token) { symbols_.push_back({text, token, count() - 1, count() + 1}); }

  // Merges the added symbols as `find_merge(left, right)` says, and hands those that remain to `use`.
  template <class FindMerge, class Use>
  void finish_word(FindMerge&& find_merge, Use&& use) {
    const auto offer = [&](int left) {
      if (left < 0 || symbols_[left].next == count()) return;
      const Symbol& right = symbols_[symbols_[left].next];
      const Merge merge = find_merge(symbols_[left], right);
      if (merge.token == kNoToken) return;
      heap_.push_back({merge, left, right.next});
      std::push_heap(heap_.begin(), heap_.end());
    };
    for (int i = 0; i < count(); ++i) offer(i);
    while (!heap_.empty()) {
      std::pop_heap(heap_.begin(), heap_.end());
      const Pair pair = heap_.back();
      heap_.pop_back();
      if (!join(pair)) continue;
      offer(symbols_[pair.left].previous);
      offer(pair.left);
    }
    for (int i = 0; i < count(); i = symbols_[i].next) use(symbols_[i]);
    symbols_.clear();
  }

 private:
  struct Pair {
    Merge merge;
    int left, after;  // the symbols at its start and past its end

    bool operator<(const Pair& other) const {
      return merge.cost != other.merge.cost ? merge.cost > other.merge.cost : left > other.left;
    }
  };

  [[nodiscard]] int count() const { return static_cast<int>(symbols_.size()); }

  // False if either symbol has changed since the pair was offered.
  bool join(const Pair& pair) {
    Symbol& left = symbols_[pair.left];
    if (left.text.empty() || left.next == count() || symbols_[left.next].next != pair.after) return false;
    left.text = {left.text.data(), left.text.size() + std::exchange(symbols_[left.next].text, {}).size()};
    left.token = pair.merge.token;
    left.next = pair.after;
    if (pair.after < count()) symbols_[pair.after].previous = pair.left;
    return true;
  }

  std::vector<Symbol> symbols_;
  std::vector<Pair> heap_;
};

}  // namespace ix
