// The images in one job's prompt: where their tokens lie, and the embeddings of those that prefill has reached.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "runtime/engine/prompt.h"
#include "runtime/model/batch.h"

namespace ix {

// In all of these, `length` is how many tokens of the job are computed.
class JobImages {
 public:
  explicit JobImages(const SegmentedPrompt& prompt) {
    int index = 0, position = 0;
    for (const Segment& segment : prompt.segments) {
      const auto count = static_cast<int>(segment.tokens.size());
      if (segment.image) {
        spans_.push_back({index, count, position, segment.grid_columns, segment.image->attention});
        sources_.push_back({segment.image, segment.first_embedding});
      }
      index += count;
      position = segment.image ? spans_.back().end_position() : position + count;
    }
  }

  [[nodiscard]] std::span<const ImageSpan> spans() const { return spans_; }

  // How many tokens can be computed before the next image that has no embeddings yet.
  [[nodiscard]] int ready_tokens(int length) const {
    const size_t missing = first_missing(length);
    return missing == spans_.size() ? INT32_MAX : std::max(0, spans_[missing].first - length);
  }

  // The image that the next token belongs to, if it has no embeddings yet.
  [[nodiscard]] std::shared_ptr<const PromptImage> awaited(int length) const {
    return ready_tokens(length) == 0 ? sources_[first_missing(length)].image : nullptr;
  }

  void provide(const PromptImage& image, const SharedEmbeddings& embeddings) {
    for (size_t i = 0; i < spans_.size(); ++i) {
      if (sources_[i].image.get() != &image) continue;
      sources_[i].embeddings = embeddings;
      spans_[i].embeddings = embeddings->data() + size_t(sources_[i].first_embedding) * image.embedding_size;
      spans_[i].embedding_size = image.embedding_size;
    }
  }

  // Lets go of the embeddings of the tokens before `length`.
  void release(int length) {
    for (size_t i = 0; i < spans_.size() && spans_[i].end() <= length; ++i) {
      sources_[i].embeddings = nullptr;
      spans_[i].embeddings = nullptr;
    }
  }

  // Tokens that attend to later ones need those in the same step. So a chunk that would end among them either stops
  // before them, or if it starts there, goes on to their end.
  [[nodiscard]] int fit_chunk(int length, int chunk) const {
    const ImageSpan* cut = chunk > 0 ? image_at(spans_, length + chunk) : nullptr;
    if (cut == nullptr || cut->attention == ImageAttention::Causal) return chunk;
    return (cut->first > length ? cut->first : cut->end()) - length;
  }

 private:
  struct Source {
    std::shared_ptr<const PromptImage> image;
    int first_embedding = 0;
    SharedEmbeddings embeddings = nullptr;
  };

  [[nodiscard]] size_t first_missing(int length) const {
    size_t i = std::ranges::upper_bound(spans_, length, {}, &ImageSpan::end) - spans_.begin();
    while (i < spans_.size() && sources_[i].embeddings) ++i;
    return i;
  }

  std::vector<ImageSpan> spans_;
  std::vector<Source> sources_;  // one for each span
};

}  // namespace ix
