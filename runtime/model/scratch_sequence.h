// One sequence with a private KV cache, for benchmarks and calibration. It needs no engine, and has no prefix cache.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/model/runner.h"

namespace ix {

class ScratchSequence {
 public:
  ScratchSequence(const Model& model, int tokens)
      : plan_(model.memory()),
        max_step_tokens_(model.options.max_step_tokens),
        long_rope_(tokens > model.rope().long_rope_threshold()),
        memory_(plan_.kv_bytes(tokens)) {
    uint8_t* at = memory_.data();
    const auto take = [&](size_t bytes) { return std::exchange(at, at + bytes); };
    for (int i = 0; i < plan_.pages_for(tokens); ++i) {
      main_.push_back(take(plan_.page_bytes));
      if (plan_.sliding_window == 0) continue;
      const int ring = plan_.window_pages_per_sequence;
      windows_.push_back(i < ring ? take(plan_.window_page_bytes) : windows_[i - ring]);
    }
    for (int i = 0; model.kv.is_turbo_cache && i < kTurboBlockPages; ++i) open_.push_back(take(plan_.open_page_bytes));
    state_ = take(plan_.state_bytes);
  }

  // With a turbo cache, the tokens lie in one block.
  [[nodiscard]] Span span(std::span<const Token> tokens, int position, int logits) const {
    return {.tokens = tokens,
            .position = position,
            .cache_index = position,
            .pages = open_.empty() ? main_ : open_,
            .logits = logits,
            .sealed_blocks = open_.empty() ? std::span<uint8_t* const>() : main_,
            .windows = windows_,
            .state = state_,
            .long_rope = long_rope_};
  }

  // Fills the cache without computing it, for a benchmark at some depth.
  void repeat_first_page(int pages) const {
    for (int page = 1; page < pages; ++page) {
      std::memcpy(main_[page], main_[0], plan_.page_bytes);
      if (page < plan_.window_pages_per_sequence) std::memcpy(windows_[page], windows_[0], plan_.window_page_bytes);
    }
  }

  // Chunked prefill. It calls use(index, logits) for the tokens from index `first_wanted` on.
  template <class Use>
  void prefill(ModelRunner& runner, std::span<const Token> tokens, int position, int first_wanted,
               const Use& use) const {
    for (int first = 0; first < std::ssize(tokens);) {
      int count = std::min(max_step_tokens_, static_cast<int>(tokens.size()) - first);
      if (!open_.empty()) count = std::min(count, kTurboBlockTokens - (position + first) % kTurboBlockTokens);
      const Span chunk =
          span(tokens.subspan(first, count), position + first, std::clamp(first + count - first_wanted, 0, count));
      runner.forward({&chunk, 1},
                     [&](int /*span*/, int token, std::span<float> logits) { use(first + token, logits); });
      first += count;
    }
  }

 private:
  const MemoryPlan& plan_;
  int max_step_tokens_;
  bool long_rope_;
  Memory memory_;
  std::vector<uint8_t*> main_;     // pages, or a turbo cache's sealed blocks
  std::vector<uint8_t*> open_;     // a turbo cache's open pages
  std::vector<uint8_t*> windows_;  // the sliding-window pages, reused as a ring
  uint8_t* state_;
};

}  // namespace ix
