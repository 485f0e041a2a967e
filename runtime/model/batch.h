// The input of one step of the model.
#pragma once

#include <cstdint>
#include <span>

#include "core/token.h"

namespace ix {

// A recurrent layer can take back so many tokens.
inline constexpr int kMostTentative = 8;

// Some consecutive tokens of one sequence.
struct Span {
  std::span<const Token> tokens;
  int position = 0;                 // of the first
  std::span<uint8_t* const> pages;  // the sequence's KV pages, with room for these tokens
  int logits = 1;                   // how many of the last tokens want their logits
  // With a turbo cache. The tokens then lie in one block, `pages` are that block's, and it is here too if they end it.
  std::span<uint8_t* const> blocks = {};
  // What windowed layers have of those pages, or with a turbo cache of the blocks. Null where no query looks.
  std::span<uint8_t* const> windows = {};
  // Of the recurrent layers. It has taken in all earlier tokens but the last `pending`, whose inputs it keeps. After
  // the step, it keeps those of the last `tentative`, which the next span may count as pending or leave out.
  uint8_t* state = nullptr;
  int pending = 0, tentative = 0;
  bool in_order = false;   // its logits are handed over one after another, not by several threads at once
  bool hidden = false;     // it wants the last hidden states instead of the logits
  bool long_rope = false;  // its sequence has LongRoPE's long factors

  [[nodiscard]] int size() const { return static_cast<int>(tokens.size()); }
};

using Batch = std::span<const Span>;

struct TokenPlace {
  const Span* span;
  int index, row;  // in its span, and in the batch

  [[nodiscard]] int position() const { return span->position + index; }
  [[nodiscard]] Token token() const { return span->tokens[index]; }
};

// The tokens that a phase works on, a row each.
using Places = std::span<const TokenPlace>;

// Rows of floats, one for each token.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  [[nodiscard]] float* operator[](size_t row) const { return data + row * stride; }
  [[nodiscard]] Rows from_row(size_t row) const { return {data + row * stride, stride}; }
  [[nodiscard]] Rows from_column(size_t column) const { return {data + column, stride}; }
};

}  // namespace ix
