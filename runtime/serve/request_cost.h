// How much memory a request takes at its peak, estimated before it takes it.
#pragma once

#include <algorithm>
#include <string_view>

#include "runtime/serve/raw_json.h"
#include "runtime/session/answers.h"

namespace ix::request_cost {

// A body is parsed, copied into messages, fitted to the template and rendered.
inline constexpr size_t kPerByte = 8;
// An image's Base64 is only parsed, which makes three copies, and decoded once two of those are gone.
inline constexpr size_t kPerImageByte = 4;
inline constexpr size_t kPerItem = 96, kPerMember = 384;  // of JSON's arrays and objects, with the same copies
inline constexpr size_t kPerWordByte = 56;                // BPE has a symbol and a heap entry for each byte of a word
inline constexpr size_t kPerToken = 64;                   // in a reply, as text or as its id
inline constexpr size_t kPerDescribedToken = 768;         // as an object with its piece, bytes or log-probability

// A prompt's tokenizing stops soon after it has passed the context.
inline size_t max_tokenized(int context) { return size_t{32} * context; }

inline size_t of_text(size_t bytes, size_t longest_word) { return kPerByte * bytes + kPerWordByte * longest_word; }

// A run of spaces counts as a word too.
inline size_t longest_word(std::string_view text) {
  size_t longest = 0, start = 0;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] != ' ' || text[at - 1] == ' ') continue;
    longest = std::max(longest, at - start);
    start = at;
  }
  return std::max(longest, text.size() - start);
}

struct BodyCost {
  size_t bytes = 0;
  bool has_image_data = false;  // long strings that are taken for that by their keys, and charged as such
};

inline BodyCost of_body(std::string_view body, size_t max_tokenized, bool may_have_images) {
  constexpr size_t kShortText = 16 << 10;
  constexpr std::string_view kImageKeys = "url image_url data base64 image images multimodal_data";
  size_t structure = 0, word = 0, image_bytes = 0;
  std::string_view last_string, key;
  raw_json::split(body, [&](std::string_view part, bool is_string) {
    if (is_string) {
      last_string = part;
      if (may_have_images && part.size() >= kShortText && is_among(key, kImageKeys)) {
        image_bytes += part.size();
        return;
      }
      word = std::max(word, part.size() < kShortText ? part.size() : longest_word(part.substr(0, max_tokenized)));
      return;
    }
    for (const char byte : part) {
      if (byte == ',' || byte == '[' || byte == '{') structure += kPerItem;
      if (byte == '}') key = {};
      if (byte != ':') continue;
      structure += kPerMember;
      key = last_string;
    }
  });
  return {of_text(body.size() - image_bytes, word) + kPerImageByte * image_bytes + structure, image_bytes > 0};
}

// Of all that a task's template may render. Only the dialect tells an image from text under the same key.
inline size_t of_rendering(const Task& task, size_t max_tokenized) {
  size_t bytes = 0;
  for (const Json* part : {&task.messages, &task.tools, &task.variables})
    bytes += of_body(json_text(*part), max_tokenized, false).bytes;
  return bytes;
}

// The answers so far. With `keeps_all_tokens`, their logprobs will all be JSON objects at once.
inline size_t of_answers(const Answers& answers, int top_logprobs, bool keeps_all_tokens) {
  constexpr size_t kPromptCopies = 4;  // the choice's, the job's, and the hashes of the job and its KV pages
  const size_t per_logprob = keeps_all_tokens ? kPerDescribedToken : sizeof(Logprobs);
  const size_t per_position = per_logprob * (top_logprobs + 1);
  size_t bytes = answers.unread_events() * (sizeof(Event) + per_position);
  for (const Choice& choice : answers.choices()) {
    bytes += choice.prompt.size() * kPromptCopies * sizeof(Token) + choice.tokens.size() * kPerToken;
    bytes += (choice.prompt_logprobs.size() + choice.logprobs.size()) * per_position;
  }
  return bytes;
}

// A number is a float, then a JSON value and its digits, unless it goes as base64.
inline size_t of_embeddings(size_t numbers, bool as_base64) { return numbers * (as_base64 ? 24 : 64); }

}  // namespace ix::request_cost
