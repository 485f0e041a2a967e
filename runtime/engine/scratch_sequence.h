// KV pages for measuring: one sequence's own, with no sharing and no cache hits.
#pragma once

#include <algorithm>
#include <vector>

#include "runtime/model/transformer.h"

namespace ix {

class ScratchSequence {
 public:
  ScratchSequence(const Model& model, int tokens)
      : chunk_(model.options.chunk), memory_(model.plan().kv_bytes(tokens)) {
    for (size_t at = 0; at < memory_.size(); at += model.plan().page) pages_.push_back(memory_.data() + at);
  }

  [[nodiscard]] Span span(std::span<const Token> tokens, int position, int logits) const {
    return {tokens, position, pages_, logits};
  }

  // Reads tokens a chunk at a time, and calls use(index, logits) for those from index `first_wanted` on.
  template <class Use>
  void read(Transformer& transformer, std::span<const Token> tokens, int position, int first_wanted,
            const Use& use) const {
    for (int first = 0; first < std::ssize(tokens); first += chunk_) {
      const int count = std::min(chunk_, static_cast<int>(tokens.size()) - first);
      const Span chunk =
          span(tokens.subspan(first, count), position + first, std::clamp(first + count - first_wanted, 0, count));
      transformer.forward({&chunk, 1},
                          [&](int /*span*/, int token, std::span<float> logits) { use(first + token, logits); });
    }
  }

 private:
  int chunk_;
  Memory memory_;
  std::vector<uint8_t*> pages_;
};

}  // namespace ix
