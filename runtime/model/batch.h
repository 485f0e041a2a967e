// The input of one forward pass: a span of tokens from each of several sequences, in prefill or in decode.
#pragma once

#include <cstdint>
#include <span>

#include "core/token.h"

namespace ix {

// The most draft tokens that a recurrent layer can roll back.
inline constexpr int kMaxRecurrentDrafts = 8;

class Shortlist;

// Consecutive tokens of one sequence: a chunk of its prompt, or its last token and any draft tokens.
struct Span {
  std::span<const Token> tokens;
  int position = 0;     // of the first token, for RoPE and learned position embeddings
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
