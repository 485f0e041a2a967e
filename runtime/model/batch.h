// The input of one forward pass: a span of tokens from each of several sequences, in prefill or in decode.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "core/features.h"
#include "core/token.h"

namespace ix {

// The most draft tokens that a recurrent layer can roll back.
inline constexpr int kMaxRecurrentDrafts = 8;

class Shortlist;

// What an image's token attends to of the rest of that image.
enum class ImageAttention { Causal, WholeInSlidingLayers, Whole };

// Consecutive tokens of a sequence that come from an image.
struct ImageSpan {
  int first = 0, count = 0;  // as cache indices
  int position = 0;          // of the first
  int grid_columns = 0;      // with M-RoPE; 0: the tokens take a position each, as text does
  ImageAttention attention = ImageAttention::Causal;
  // [token][embedding_size]: the first layer's input, then what deepstack adds after each of the first few layers.
  // It may be null unless the step computes some of these tokens.
  const float* embeddings = nullptr;
  int embedding_size = 0;

  [[nodiscard]] int end() const { return first + count; }
  // With M-RoPE, an image takes as many positions as its longer side has tokens.
  [[nodiscard]] int end_position() const {
    return position + (grid_columns > 0 ? std::max(grid_columns, count / grid_columns) : count);
  }
};

// The image that has the token at this index, or null.
inline const ImageSpan* image_at(std::span<const ImageSpan> images, int cache_index) {
  const auto found = std::ranges::upper_bound(images, cache_index, {}, &ImageSpan::end);
  return found != images.end() && found->first <= cache_index ? &*found : nullptr;
}

// M-RoPE rotates some of a head's pairs by each of these. For text all three are equal.
struct RopePosition {
  int time = 0, row = 0, column = 0;
};

// Consecutive tokens of one sequence: a chunk of its prompt, or its last token and any draft tokens.
struct Span {
  std::span<const Token> tokens;
  int position = 0;     // of the first token, for RoPE and learned position embeddings, if there were no images
  int cache_index = 0;  // the first token's KV slot: how many tokens of the sequence come before it
  // The sequence's page table, with room for these tokens. With a turbo cache, the tokens lie in one block, and these
  // are the open pages of that block.
  std::span<uint8_t* const> pages = {};
  int logits = 1;  // how many of the last tokens want their logits
  // A turbo cache's sealed blocks, and room for one more if the tokens complete it.
  std::span<uint8_t* const> sealed_blocks = {};
  // The sliding-window layers' table of pages, or with a turbo cache of blocks. Those outside the window may be null.
  std::span<uint8_t* const> windows = {};
  uint8_t* state = nullptr;  // of the recurrent layers
  // A recurrent state cannot be rolled back, so it takes in a draft token only after that has been accepted.
  // The next span replays it. The two counts overlap only in a draft model, which also replays unverified drafts.
  int drafts_to_replay = 0;        // of the previous span; they come before `tokens`
  int unverified_tokens = 0;       // how many of the last tokens, counting replayed ones, may yet be rejected
  bool in_order = false;           // its logits are handed over one after another, not by several threads at once
  bool hidden = false;             // it wants the last hidden states instead of the logits
  bool long_rope = false;          // its sequence uses LongRoPE's long factors
  Shortlist* shortlist = nullptr;  // only when drafting: the rare tokens that get a logit, beside the common ones
  std::span<const float> adapter_scales = {};  // one for each LoRA adapter; empty: those that they were loaded with
  int second_text = INT32_MAX;                 // for BERT: the tokens from this index on have the second token type
  bool outputs_come_first = false;             // `logits` counts from its start, as an encoder's CLS pooling needs
  std::span<const ImageSpan> images = {};      // all those of its sequence, in order

  [[nodiscard]] int size() const { return static_cast<int>(tokens.size()); }
  [[nodiscard]] int first_output() const { return outputs_come_first ? 0 : size() - logits; }
  [[nodiscard]] int cache_end() const { return cache_index + size(); }
};

using Batch = std::span<const Span>;

// One token of a batch.
struct BatchToken {
  const Span* span;
  int index;  // in its span
  int row;    // in the whole batch

  [[nodiscard]] Token id() const { return span->tokens[index]; }
  [[nodiscard]] int position() const { return span->position + index; }
  [[nodiscard]] int cache_index() const { return span->cache_index + index; }

  // Its row of an image's embeddings. Empty for a token of text.
  [[nodiscard]] std::span<const float> image_embedding() const {
    const ImageSpan* image = kSeesImages ? image_at(span->images, cache_index()) : nullptr;
    if (image == nullptr) return {};
    return {image->embeddings + size_t(cache_index() - image->first) * image->embedding_size,
            size_t(image->embedding_size)};
  }

  [[nodiscard]] RopePosition rope_position() const {
    const auto later = std::ranges::upper_bound(span->images, cache_index(), {}, &ImageSpan::first);
    if (!kSeesImages || later == span->images.begin()) return {position(), position(), position()};
    const ImageSpan& image = *std::prev(later);
    const int offset = cache_index() - image.first;
    if (offset < image.count && image.grid_columns > 0)
      return {image.position, image.position + offset / image.grid_columns,
              image.position + offset % image.grid_columns};
    const int as_text = image.end_position() + offset - image.count;
    return {as_text, as_text, as_text};
  }
};

// A view of activations, [token][feature].
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  [[nodiscard]] float* operator[](size_t row) const { return data + row * stride; }
  [[nodiscard]] Rows from_row(size_t row) const { return {data + row * stride, stride}; }
  [[nodiscard]] Rows from_column(size_t column) const { return {data + column, stride}; }
};

}  // namespace ix
