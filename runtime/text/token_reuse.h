// A model may spell its answer in other tokens than the tokenizer would, and the KV cache holds the model's spelling.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "runtime/text/tokenizer.h"

namespace ix {

// `fresh`, with the longest start that `known` has too, as text, spelled in `known`'s tokens. Comparing the two
// decoded, not with the prompt's text, leaves added spaces, normalization and BOS to the tokenizer.
inline std::vector<Token> keep_known_spelling(const Tokenizer& tokenizer, std::span<const Token> known,
                                              std::span<const Token> fresh) {
  size_t known_kept = 0, fresh_replaced = 0;  // the last place where both end a token
  std::string_view known_text, fresh_text;    // of their current tokens, not yet compared
  for (size_t k = 0, f = 0;;) {
    const bool in_step = known_text.empty() && fresh_text.empty();
    if (in_step) known_kept = k, fresh_replaced = f;
    if ((known_text.empty() && k == known.size()) || (fresh_text.empty() && f == fresh.size())) break;
    if (in_step && known[k] == fresh[f]) {  // the only way past a control token, which has no text
      ++k, ++f;
      continue;
    }
    if (known_text.empty()) known_text = tokenizer.piece(known[k++]);
    if (fresh_text.empty()) fresh_text = tokenizer.piece(fresh[f++]);
    const size_t shared = std::min(known_text.size(), fresh_text.size());
    if (shared == 0 || known_text.substr(0, shared) != fresh_text.substr(0, shared)) break;
    known_text.remove_prefix(shared), fresh_text.remove_prefix(shared);
  }
  std::vector<Token> tokens(known.begin(), known.begin() + std::ptrdiff_t(known_kept));
  tokens.insert(tokens.end(), fresh.begin() + std::ptrdiff_t(fresh_replaced), fresh.end());
  return tokens;
}

}  // namespace ix
