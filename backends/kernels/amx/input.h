// The activations that AMX multiplies. A tile is loaded from 16 rows at one stride, which the vector kernels' layout
// lacks, so a copy follows theirs: [column range][token][block].
#pragma once

#include "backends/kernels/amx/matrix_unit.h"
#include "backends/kernels/matmul.h"

namespace ix {
namespace {

// The sums of the positive codes of a block of 256, and of the negative ones' magnitudes.
struct CodeSums {
  int32_t positive, negative;
};

struct AmxInput {
  static constexpr int kRangeValues = 256;
  size_t start, row_bytes, range_bytes;  // a row is one token's blocks of a range, and at its end their CodeSums

  AmxInput(const Matrix& matrix, const FormatKernels& format, int tokens)
      : start(input_bytes(matrix, tokens)),
        row_bytes(round_up(format.range_blocks * format.activation_bytes + sizeof(CodeSums), 64)),
        range_bytes(row_bytes * tokens) {}

  [[nodiscard]] size_t row_at(int range, int token) const { return start + range * range_bytes + token * row_bytes; }
  [[nodiscard]] size_t code_sums_at() const { return row_bytes - sizeof(CodeSums); }
};

// The last tile of tokens reads rows past the last token, and ignores their sums. One more range is room for those.
inline size_t amx_input_bytes(const Matrix& matrix, int tokens) {
  const FormatKernels& format = *find_format(matrix.type);
  if (!format.is_quantized) return input_bytes(matrix, tokens);
  return AmxInput(matrix, format, tokens).row_at(ceil_div(matrix.columns, AmxInput::kRangeValues) + 1, 0);
}

inline CodeSums code_sums_of(const uint8_t* block) {
  CodeSums sums = {};
  for (int i = 0; i < AmxInput::kRangeValues; ++i) {
    sums.positive += larger<int>(int8_t(block[i]), 0);
    sums.negative -= smaller<int>(int8_t(block[i]), 0);
  }
  return sums;
}

inline void prepare_amx_input(const Matrix& matrix, const float* values, int token, int tokens, uint8_t* input) {
  prepare_input(matrix, values, token, tokens, input);
  const Layout layout(matrix);
  const FormatKernels& format = layout.format;
  if (!format.is_quantized || tokens < kMinAmxRows) return;
  const AmxInput copy(matrix, format, tokens);
  for_each_input_block(layout, token, tokens, [&](int block, size_t at) {
    uint8_t* row = input + copy.row_at(block / format.range_blocks, token);
    std::memcpy(row + block % format.range_blocks * format.activation_bytes, input + at, format.activation_bytes);
    if (format.block == AmxInput::kRangeValues) store(row + copy.code_sums_at(), code_sums_of(row));
  });
}

}  // namespace
}  // namespace ix
