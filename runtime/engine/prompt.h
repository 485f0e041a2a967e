// A prompt as the engine takes it: a list of segments, each with the content hashes that the prefix cache knows it by.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "core/token.h"
#include "runtime/model/batch.h"

namespace ix {

// For text, this is the token id. It identifies the input at one index of the KV cache. The caches see nothing else:
// page keys, checkpoints and the names of disk cache files are all runs of these, compared in full.
enum class ContentHash : uint64_t {};
using Content = std::span<const ContentHash>;

// A token is its own hash. So two tokens never collide, and text matches however it was cut into segments.
inline ContentHash content_hash(Token token) { return static_cast<ContentHash>(token); }

inline int common_prefix(Content a, Content b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

// An image, as the engine knows it. It is encoded only if prefill gets to a token of it that is not cached.
struct PromptImage {
  using Hash = std::array<uint64_t, 4>;

  Hash hash = {};  // SHA-256 of the picture and the encoder
  int embedding_size = 0;
  ImageAttention attention = ImageAttention::Causal;
  // [token][embedding_size]. It is called on a thread of its own, and may give up once `stop` is set.
  std::function<std::vector<float>(const std::atomic<bool>& stop)> encode;

  // The top bit keeps it apart from every token id.
  [[nodiscard]] ContentHash content_hash(int token) const {
    return static_cast<ContentHash>((hash[token % hash.size()] ^ token) | uint64_t{1} << 63);
  }
};

using SharedEmbeddings = std::shared_ptr<const std::vector<float>>;

// The engine keeps this much of recent images' embeddings, for prompts that differ before the image.
inline constexpr size_t kCachedEmbeddingBytes = size_t{32} << 20;

// Consecutive inputs of one kind: text, or tokens of one image.
struct Segment {
  std::vector<Token> tokens;  // for an image, what samplers and drafters see in the place of its embeddings
  std::shared_ptr<const PromptImage> image = nullptr;
  int first_embedding = 0;  // of the image's
  int grid_columns = 0;     // as in ImageSpan

  // Adds one hash for each cache index that the segment fills.
  void append_content_hashes(std::vector<ContentHash>& hashes) const {
    for (int i = 0; i < std::ssize(tokens); ++i)
      hashes.push_back(image ? image->content_hash(first_embedding + i) : content_hash(tokens[i]));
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
