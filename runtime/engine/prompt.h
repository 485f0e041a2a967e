// A prompt as the engine takes it: a list of segments, each with the content hashes that the prefix cache knows it by.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "core/token.h"

namespace ix {

// For text, this is the token id. It identifies the input at one index of the KV cache. The caches see nothing else:
// page keys, checkpoints and the names of disk cache files are all runs of these, compared in full.
enum class ContentHash : uint32_t {};
using Content = std::span<const ContentHash>;

// A token is its own hash. So two tokens never collide, and text matches however it was cut into segments.
inline ContentHash content_hash(Token token) { return static_cast<ContentHash>(token); }

inline int common_prefix(Content a, Content b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

// Consecutive inputs of one kind. Tokens are the only kind.
struct Segment {
  std::vector<Token> tokens;

  // Adds one hash for each cache index that the segment fills.
  void append_content_hashes(std::vector<ContentHash>& hashes) const {
    for (const Token token : tokens) hashes.push_back(content_hash(token));
  }
};

struct SegmentedPrompt {
  std::vector<Segment> segments;

  SegmentedPrompt() = default;
  // Implicit, since a list of tokens is a prompt of one segment.
  SegmentedPrompt(std::vector<Token> tokens) { segments.push_back({std::move(tokens)}); }

  // How many cache indices it fills.
  [[nodiscard]] size_t size() const {
    size_t total = 0;
    for (const Segment& segment : segments) total += segment.tokens.size();
    return total;
  }

  [[nodiscard]] std::vector<Token> tokens() const {
    std::vector<Token> all;
    for (const Segment& segment : segments) all.insert(all.end(), segment.tokens.begin(), segment.tokens.end());
    return all;
  }

  [[nodiscard]] std::vector<ContentHash> content_hashes() const {
    std::vector<ContentHash> all;
    all.reserve(size());
    for (const Segment& segment : segments) segment.append_content_hashes(all);
    return all;
  }
};

}  // namespace ix
