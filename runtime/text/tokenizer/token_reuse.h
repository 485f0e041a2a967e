// A model may generate its answer in other tokens than the tokenizer gives for the same text. The KV cache holds the
// generated ones, so a chat's next prompt hits the prefix cache only if it uses those.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer/tokenizer.h"

namespace ix {

// Returns `fresh`, with the longest prefix whose text `cached` shares replaced by the tokens of `cached`. Comparing the
// two decoded, not with the prompt's text, leaves added spaces, normalization and BOS to the tokenizer.
inline std::vector<Token> reuse_cached_tokens(const Tokenizer& tokenizer, std::span<const Token> cached,
                                              std::span<const Token> fresh) {
  size_t cached_kept = 0, fresh_replaced = 0;  // the last place where both end a token
  size_t cached_next = 0, fresh_next = 0;
  std::string_view cached_text, fresh_text;  // what is left to compare of their current token pieces
  while (true) {
    const bool aligned = cached_text.empty() && fresh_text.empty();
    if (aligned) {
      cached_kept = cached_next;
      fresh_replaced = fresh_next;
    }
    if (cached_text.empty() && cached_next == cached.size()) break;
    if (fresh_text.empty() && fresh_next == fresh.size()) break;
    if (aligned && cached[cached_next] == fresh[fresh_next]) {  // the only way past a control token, which has no piece
      ++cached_next;
      ++fresh_next;
      continue;
    }
    if (cached_text.empty()) cached_text = tokenizer.piece(cached[cached_next++]);
    if (fresh_text.empty()) fresh_text = tokenizer.piece(fresh[fresh_next++]);
    const size_t shared = std::min(cached_text.size(), fresh_text.size());
    if (shared == 0 || cached_text.substr(0, shared) != fresh_text.substr(0, shared)) break;
    cached_text.remove_prefix(shared);
    fresh_text.remove_prefix(shared);
  }
  std::vector<Token> tokens(cached.begin(), cached.begin() + std::ptrdiff_t(cached_kept));
  tokens.insert(tokens.end(), fresh.begin() + std::ptrdiff_t(fresh_replaced), fresh.end());
  return tokens;
}

}  // namespace ix
