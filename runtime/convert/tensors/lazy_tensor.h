// A GGUF tensor as a lazy view of the input's tensors. It is read a row at a time, so stacking, permuting and
// transposing take no memory.
#pragma once

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf.h"
#include "core/half.h"
#include "core/rounded_math.h"

namespace ix {

// A tensor of an input file, as rows of `columns` values. They are read out in the GGUF type `type`.
struct StoredRows {
  enum class Encoding {
    Plain,
    Fp8,    // E4M3 codes, with a float scale for each block of rows and columns; read out as F32
    Mxfp4,  // 4-bit codes in order, with the blocks' exponents in a separate tensor
    Int64,  // read out as I32
  };

  TensorType type = TensorType::F32;
  std::span<const uint8_t> data;
  int64_t columns = 0;
  Encoding encoding = Encoding::Plain;
  TensorType scale_type = TensorType::F32;
  std::span<const uint8_t> scales{};
  int64_t block_rows = 1, block_columns = 1;

  void read_row(int64_t row, uint8_t* out) const {
    const size_t bytes = type_info(type).bytes(columns);
    switch (encoding) {
      case Encoding::Plain:
        std::memcpy(out, &data[row * bytes], bytes);
        return;
      case Encoding::Fp8:
        return read_fp8(row, 0, columns, out);
      case Encoding::Mxfp4:
        return read_mxfp4(row, out);
      case Encoding::Int64:
        return read_int64(row, out);
    }
  }

  void read_column(int64_t column, int64_t first_row, int64_t count, uint8_t* out) const {
    assert(type_info(type).block_values == 1);
    const size_t bytes = type_info(type).block_bytes;
    for (int64_t row = first_row; row < first_row + count; ++row, out += bytes) {
      if (encoding == Encoding::Fp8) {
        read_fp8(row, column, column + 1, out);
      } else {
        std::memcpy(out, &data[(row * columns + column) * bytes], bytes);
      }
    }
  }

 private:
  // Scales of one byte are exponents.
  [[nodiscard]] float read_scale(int64_t block) const {
    if (scale_type == TensorType::I8) return std::ldexp(1.0f, scales[block] - 127);
    float scale = 0;
    dequantize(scale_type, &scales[type_info(scale_type).bytes(block)], &scale, 1);
    return scale;
  }

  void read_fp8(int64_t row, int64_t column, int64_t end, uint8_t* out) const {
    const int64_t first_block = row / block_rows * ((columns + block_columns - 1) / block_columns);
    while (column < end) {
      const int64_t block = column / block_columns;
      const float scale = read_scale(first_block + block);
      for (const int64_t stop = std::min(end, (block + 1) * block_columns); column < stop; ++column) {
        float value = 0;
        reference::widen_all_fp8(&data[row * columns + column], &value, 1);
        value *= scale;
        std::memcpy(out, &value, sizeof value);
        out += sizeof value;
      }
    }
  }

  // Clamping keeps an index that is out of range from wrapping into it.
  void read_int64(int64_t row, uint8_t* out) const {
    for (int64_t column = 0; column < columns; ++column) {
      int64_t wide = 0;
      std::memcpy(&wide, &data[(row * columns + column) * sizeof wide], sizeof wide);
      const auto narrow = static_cast<int32_t>(std::clamp<int64_t>(wide, INT32_MIN, INT32_MAX));
      std::memcpy(out + column * sizeof narrow, &narrow, sizeof narrow);
    }
  }

  // A GGUF block of 32 values is its exponent, and then 16 bytes of which byte i holds codes i and i + 16.
  void read_mxfp4(int64_t row, uint8_t* out) const {
    for (int64_t block = row * columns / 32; block < (row + 1) * columns / 32; ++block) {
      const auto code = [&](int i) { return data[block * 16 + i / 2] >> (i % 2 * 4) & 15; };
      *out++ = scales[block];
      for (int i = 0; i < 16; ++i) *out++ = code(i) | code(i + 16) << 4;
    }
  }
};

// The stored index of the row of Q or K that is `row` in GGUF's order. See Family::permutes_qk.
inline int64_t stored_rope_row(int64_t row, int64_t head_dim) {
  const int64_t in_head = row % head_dim;
  return row - in_head + in_head % 2 * (head_dim / 2) + in_head / 2;
}

// The stored index of the value head that is `head` in GGUF's order. See Family::reorders_v_heads.
inline int64_t stored_v_head(int64_t head, int64_t key_heads, int64_t value_heads) {
  return head % key_heads * (value_heads / key_heads) + head / key_heads;
}

// Consecutive rows of a GGUF tensor that come from one stored tensor: all of them, or an expert's, or a head's.
struct RowRange {
  StoredRows stored;
  int64_t rows = 0;
  int64_t first = 0, step = 1;    // row r is the stored row (or column, if transposed) first + r * step
  int64_t permuted_head_dim = 0;  // if not 0, the two halves of each head's rows are interleaved for RoPE
  int64_t transposed_from = 0, transposed_rows = 0;  // if not 0, our rows are the columns of these stored rows
  // If not 0, the columns are stored as [group][member][run], and become [member][group][run]: value heads under their
  // key heads, or channels under their pixels.
  int64_t column_groups = 0, column_run = 0;
  float offset = 0;           // is added to each value
  bool negative_exp = false;  // each value x becomes -exp(x)

  [[nodiscard]] int64_t columns() const { return transposed_rows > 0 ? transposed_rows : stored.columns; }

  // In the type `stored.type`.
  void read_row(int64_t row, uint8_t* out) const {
    if (permuted_head_dim > 0) row = stored_rope_row(row, permuted_head_dim);
    const int64_t source = first + row * step;
    if (transposed_rows > 0) return stored.read_column(source, transposed_from, transposed_rows, out);
    if (column_groups == 0) return stored.read_row(source, out);
    std::vector<uint8_t> whole(type_info(stored.type).bytes(stored.columns));
    stored.read_row(source, whole.data());
    const auto run_bytes = static_cast<int64_t>(type_info(stored.type).bytes(column_run));
    const int64_t runs = stored.columns / column_run;
    for (int64_t run = 0; run < runs; ++run)
      std::memcpy(out + run * run_bytes, &whole[stored_v_head(run, column_groups, runs) * run_bytes], run_bytes);
  }

  // The part of the transform that works on a row's values, after they are dequantized.
  void transform_values(std::span<float> values) const {
    if (offset != 0 || negative_exp)
      for (float& value : values) value = negative_exp ? -rounded::exp(value) : value + offset;
  }
};

struct LazyTensor {
  std::string name;
  std::vector<int64_t> shape;
  std::vector<RowRange> ranges;

  static LazyTensor whole(const Tensor& tensor) {
    if (tensor.data.empty()) fail("tensor {} is empty; use another file of this model", tensor.name);
    const int64_t columns = tensor.shape[0];
    return {tensor.name, tensor.shape, {{{tensor.type, tensor.data, columns}, tensor.values() / columns}}};
  }

  [[nodiscard]] TensorType type() const { return ranges.front().stored.type; }
};

}  // namespace ix
