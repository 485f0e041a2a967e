// KV pages for measuring: one sequence's own, with no sharing and no cache hits.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/model/transformer.h"

namespace ix {

class ScratchSequence {
 public:
  ScratchSequence(const Model& model, int tokens)
      : chunk_(model.options.chunk), page_bytes_(model.plan().page), memory_(model.plan().kv_bytes(tokens)) {
    uint8_t* at = memory_.data();
    for (int i = 0; i < model.plan().pages_for(tokens); ++i, at += page_bytes_) main_.push_back(at);
    for (int i = 0; model.has_blocks() && i < kBlockPages; ++i, at += model.plan().open_page) open_.push_back(at);
  }

  // With a turbo cache, the tokens lie in one block.
  [[nodiscard]] Span span(std::span<const Token> tokens, int position, int logits) const {
    return open_.empty() ? Span{tokens, position, main_, logits} : Span{tokens, position, open_, logits, main_};
  }

  void repeat_first_page(int pages) const {
    for (int page = 1; page < pages; ++page) std::memcpy(main_[page], main_[0], page_bytes_);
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
  int chunk_;
  size_t page_bytes_;
  Memory memory_;
  std::vector<uint8_t*> main_, open_;
};

}  // namespace ix
