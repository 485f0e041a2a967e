// An image encoder's linear layers. A group of rows is [group of columns][tile], so the weights are one stream, and a
// step's 4 KB of weights, 4 KB of input and 16 KB of sums stay in L1.
#pragma once

#include "backends/kernels/encoder/tiles.h"

namespace ix {
namespace {

INLINE Floats within(Floats values, const Clamp& clamp) {
  return smaller(splat(clamp.high), larger(splat(clamp.low), values));
}

template <class Tile>
struct EncoderMatmul {
  static constexpr size_t kWeightBytes = kGroupSize / kEncoderTileRows * Tile::tile_bytes(kGroupSize);
  static constexpr size_t kInputBytes = Tile::token_bytes(kGroupSize);

  static size_t weight_bytes(int columns) { return ceil_div(columns, kGroupSize) * kWeightBytes; }
  static size_t input_bytes(int columns) { return ceil_div(columns, kGroupSize) * kInputBytes; }

  static void pack_weights(const float* rows, int columns, uint8_t* out) {
    alignas(64) float transposed[kGroupSize * kGroupSize];
    for (int first = 0; first < columns; first += kGroupSize, out += kWeightBytes) {
      transpose_group(rows + first, columns, kGroupSize, transposed, kGroupSize);
      Tile::pack_rows({transposed, kGroupSize}, kGroupSize, kGroupSize, true, out);
    }
  }

  static void pack_input(const float* block, int features, const Clamp* clamp, uint8_t* out) {
    Floats copy[kGroupSize * kBlockVectors];
    for (int first = 0; first < features; first += kGroupSize, out += kInputBytes) {
      const float* group = block + first * kBlockTokens;
      const int vectors = smaller(kGroupSize, features - first) * kBlockVectors;
      if (clamp != nullptr || features - first < kGroupSize) {
        const Clamp range = clamp != nullptr ? *clamp : Clamp();
        for (int i = 0; i < kGroupSize * kBlockVectors; ++i)
          copy[i] = i < vectors ? within(load<Floats>(group + i * kLanes), range) : Floats{};
        group = reinterpret_cast<const float*>(copy);
      }
      Tile::pack_tokens({group}, kGroupSize, 1, out);
    }
  }

  static void multiply(const EncoderProduct& product) {
    auto* out = reinterpret_cast<Floats*>(product.out);
    for (int row = 0; row < kGroupSize; ++row)
      for (int i = row * kBlockVectors; i < (row + 1) * kBlockVectors; ++i)
        out[i] = product.accumulate ? out[i] + product.bias[row] : splat(product.bias[row]);
    const uint8_t *weights = product.weights, *input = product.input;
    for (int first = 0; first < product.columns; first += kGroupSize, weights += kWeightBytes, input += kInputBytes)
      multiply_rows<Tile>(weights, kGroupSize, input, kGroupSize, weights + kWeightBytes, out,
                          [&](int row, int vector) { return out[row * kBlockVectors + vector]; });
    if (product.clamp == nullptr) return;
    for (int i = 0; i < kGroupSize * kBlockVectors; ++i) out[i] = within(out[i], *product.clamp);
  }
};

}  // namespace
}  // namespace ix
