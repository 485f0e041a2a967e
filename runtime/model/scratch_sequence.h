// KV pages for measuring: one sequence's own, with no sharing and no cache hits.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/model/transformer.h"

namespace ix {

class ScratchSequence {
 public:
  ScratchSequence(const Model& model, int tokens)
      : plan_(model.plan()),
        chunk_(model.options.chunk),
        long_rope_(tokens > model.rope().most_short_tokens()),
        memory_(plan_.kv_bytes(tokens)) {
    uint8_t* at = memory_.data();
    const auto take = [&](size_t bytes) { return std::exchange(at, at + bytes); };
    for (int i = 0; i < plan_.pages_for(tokens); ++i) {
      main_.push_back(take(plan_.page));
      if (plan_.window > 0)
        windows_.push_back(i < plan_.window_reach ? take(plan_.window_page) : windows_[i - plan_.window_reach]);
    }
    for (int i = 0; model.kv.has_blocks && i < kBlockPages; ++i) open_.push_back(take(plan_.open_page));
    state_ = take(plan_.state);
  }

  // With a turbo cache, the tokens lie in one block.
  [[nodiscard]] Span span(std::span<const Token> tokens, int position, int logits) const {
    return {.tokens = tokens,
            .position = position,
            .pages = open_.empty() ? main_ : open_,
            .logits = logits,
            .blocks = open_.empty() ? std::span<uint8_t* const>() : main_,
            .windows = windows_,
            .state = state_,
            .long_rope = long_rope_};
  }

  void repeat_first_page(int pages) const {
    for (int page = 1; page < pages; ++page) {
      std::memcpy(main_[page], main_[0], plan_.page);
      if (page < plan_.window_reach) std::memcpy(windows_[page], windows_[0], plan_.window_page);
    }
  }

  // Reads tokens a chunk at a time, and calls use(index, logits) for those from index `first_wanted` on.
  template <class Use>
  void read(Transformer& transformer, std::span<const Token> tokens, int position, int first_wanted,
            const Use& use) const {
    for (int first = 0, count = 0; first < std::ssize(tokens); first += count) {
      count = std::min(chunk_, static_cast<int>(tokens.size()) - first);
      if (!open_.empty()) count = std::min(count, kBlockTokens - (position + first) % kBlockTokens);
      const Span chunk =
          span(tokens.subspan(first, count), position + first, std::clamp(first + count - first_wanted, 0, count));
      transformer.forward({&chunk, 1},
                          [&](int /*span*/, int token, std::span<float> logits) { use(first + token, logits); });
    }
  }

 private:
  const MemoryPlan& plan_;
  int chunk_;
  bool long_rope_;
  Memory memory_;
  std::vector<uint8_t*> main_, open_, windows_;  // the last is a ring
  uint8_t* state_;
};

}  // namespace ix
