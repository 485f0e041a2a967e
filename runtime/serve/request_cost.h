// How much memory a request takes at its peak, estimated before it takes it.
#pragma once

#include <algorithm>
#include <string_view>

#include "runtime/serve/answers.h"

namespace ix::request_cost {

// A body is parsed, copied into messages, fitted to the template and rendered.
inline constexpr size_t kPerByte = 8;
inline constexpr size_t kPerItem = 96, kPerMember = 384;  // of JSON's arrays and objects, with the same copies
inline constexpr size_t kPerWordByte = 56;                // BPE has a symbol and a heap entry for each byte of a word
inline constexpr size_t kPerToken = 64;                   // in a reply, as text or as its id
inline constexpr size_t kPerDescribedToken = 768;         // as an object with its piece, bytes or log-probability

// A prompt's tokenizing stops soon after it has passed the context.
inline size_t most_tokenized(int context) { return size_t{32} * context; }

inline size_t of_text(size_t bytes, size_t longest_word) { return kPerByte * bytes + kPerWordByte * longest_word; }

// It need not be valid JSON.
inline size_t of_body(std::string_view body, size_t most_tokenized) {
  size_t structure = 0, longest_word = 0, word_start = 0;
  bool quoted = false;
  for (size_t at = 0; at < body.size(); ++at) {
    const char byte = body[at];
    if (byte == '\\') {
      ++at;
    } else if (byte == '"' || (byte == ' ' && at > 0 && body[at - 1] != ' ')) {  // a run of spaces is one word
      if (quoted) longest_word = std::max(longest_word, at - word_start);
      word_start = at;
      quoted ^= byte == '"';
    } else if (!quoted) {
      if (byte == ',' || byte == '[' || byte == '{') structure += kPerItem;
      if (byte == ':') structure += kPerMember;
    }
  }
  return of_text(body.size(), std::min(longest_word, most_tokenized)) + structure;
}

// So far. `is_kept_whole` if the reply is to be built at once, with all of their log-probabilities.
inline size_t of_answers(const Answers& answers, int alternatives, bool is_kept_whole) {
  constexpr size_t kPromptCopies = 3;  // the choice's, its job's and its sequence's
  const size_t per_odds = is_kept_whole ? kPerDescribedToken : sizeof(Score);
  const size_t per_score = per_odds * (alternatives + 1);
  size_t bytes = answers.unread_events() * (sizeof(Event) + per_score);
  for (const Choice& choice : answers.choices()) {
    bytes += choice.prompt.size() * kPromptCopies * sizeof(Token) + choice.tokens.size() * kPerToken;
    bytes += (choice.prompt_scores.size() + choice.scores.size()) * per_score;
  }
  return bytes;
}

// A number is a float, then a JSON value and its digits, unless it goes as base64.
inline size_t of_embeddings(size_t numbers, bool as_base64) { return numbers * (as_base64 ? 24 : 64); }

}  // namespace ix::request_cost
