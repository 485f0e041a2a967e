// Refuses a prompt that is too long for the context, without tokenizing all of a huge one.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "core/token.h"
#include "runtime/session/request_error.h"
#include "runtime/text/text_run.h"

namespace ix {

struct PromptTooLong : RequestError {
  // Clients look for the first two sentences, and cut their history by the numbers.
  PromptTooLong(size_t prompt_tokens, size_t context, bool is_estimate)
      : RequestError(
            Kind::PromptTooLong,
            fmt::format("prompt is too long: {} tokens > {} maximum. This model's maximum context length is {} "
                        "tokens.{}",
                        prompt_tokens, std::min(context, prompt_tokens - 1), context,
                        is_estimate ? " The prompt's count is estimated from its start." : "")),
        tokens(prompt_tokens) {}

  // The same, of one among a request's texts.
  [[nodiscard]] PromptTooLong of_field(const std::string& field) const {
    PromptTooLong named = *this;
    static_cast<RequestError&>(named) = {
        kind, fmt::format("{} That text is {}; shorten it, or send \"truncate\": true.", what(), field)};
    named.param = field;
    return named;
  }

  size_t tokens;
};

inline constexpr size_t kUsualTokenBytes = 5;
inline constexpr size_t kCutSlack = 256;  // a word or a tag that is cut may take more tokens than it does whole

// Tokenizes a text of `bytes` bytes; encode_start(count) gives the tokens of its first `count`. Prefixes of doubling
// length are tried first, and one that overflows the context ends the work, as does a text of over `max_bytes`. The
// result may still be too long, which is for the caller to check.
template <class EncodeStart>
std::vector<Token> encode_unless_huge(size_t bytes, size_t context, size_t max_bytes, const EncodeStart& encode_start) {
  for (size_t start = kUsualTokenBytes * (context + kCutSlack); start <= bytes / 2; start *= 2) {
    const uint64_t tokens = encode_start(start).size();
    if (tokens > context + kCutSlack || bytes > max_bytes)
      throw PromptTooLong(std::max<uint64_t>(tokens * bytes / start, context + 1), context, true);
  }
  return encode_start(bytes);
}

// For a text that is to be truncated: all its tokens, or those of a start of it that has more than `count`.
template <class EncodeStart>
std::vector<Token> encode_at_least(size_t count, size_t bytes, const EncodeStart& encode_start) {
  for (size_t start = kUsualTokenBytes * (count + kCutSlack); start < bytes; start *= 2)
    if (std::vector<Token> tokens = encode_start(start); tokens.size() > count + kCutSlack) return tokens;
  return encode_start(bytes);
}

inline size_t total_bytes(std::span<const TextRun> runs) {
  size_t bytes = 0;
  for (const TextRun& run : runs) bytes += run.text.size();
  return bytes;
}

inline std::vector<TextRun> first_bytes(std::span<const TextRun> runs, size_t bytes) {
  std::vector<TextRun> start;
  for (const TextRun& run : runs) {
    if (bytes == 0) break;
    start.push_back({run.text.substr(0, bytes), run.trusted});
    bytes -= start.back().text.size();
  }
  return start;
}

}  // namespace ix
