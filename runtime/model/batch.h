// The input of one step of the model.
#pragma once

#include <cstdint>
#include <span>

#include "core/token.h"

namespace ix {

// Some consecutive tokens of one sequence.
struct Span {
  std::span<const Token> tokens;
  int position = 0;                 // of the first
  std::span<uint8_t* const> pages;  // the sequence's KV pages, with room for these tokens
  int logits = 1;                   // how many of the last tokens want their logits
  // With a turbo cache. The tokens then lie in one block, `pages` are that block's, and it is here too if they end it.
  std::span<uint8_t* const> blocks = {};
  bool in_order = false;  // its logits are handed over one after another, not by several threads at once

  [[nodiscard]] int size() const { return static_cast<int>(tokens.size()); }
};

using Batch = std::span<const Span>;

// Rows of floats, one for each token.
struct Rows {
  float* data = nullptr;
  size_t stride = 0;

  [[nodiscard]] float* operator[](size_t row) const { return data + row * stride; }
  [[nodiscard]] Rows from_row(size_t row) const { return {data + row * stride, stride}; }
  [[nodiscard]] Rows from_column(size_t column) const { return {data + column, stride}; }
};

}  // namespace ix
