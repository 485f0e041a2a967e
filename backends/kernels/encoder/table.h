// Builds a backend's EncoderKernels, and has the two that need no tile: norms and RoPE over a token block.
#pragma once

#include "backends/kernels/encoder/attention.h"
#include "backends/kernels/encoder/matmul.h"

namespace ix {
namespace {

inline void normalize_block(const float* in, int features, bool centers, const float* weights, const float* biases,
                            float epsilon, float* out) {
  const LaneMatrix block{in};
  Floats means[kBlockVectors] = {}, scales[kBlockVectors] = {};
  for (int feature = 0; centers && feature < features; ++feature)
    UNROLLED (int v = 0; v < kBlockVectors; ++v) means[v] += block.at(feature, v);
  for (Floats& mean : means) mean /= float(features);
  for (int feature = 0; feature < features; ++feature)
    UNROLLED (int v = 0; v < kBlockVectors; ++v) {
      const Floats centered = block.at(feature, v) - means[v];
      scales[v] = multiply_add(centered, centered, scales[v]);
    }
  for (Floats& scale : scales) scale = 1 / square_root(scale / float(features) + epsilon);
  for (int feature = 0; feature < features; ++feature) {
    const Floats weight = splat(weights != nullptr ? weights[feature] : 1.0f);
    const Floats bias = splat(biases != nullptr ? biases[feature] : 0.0f);
    UNROLLED (int v = 0; v < kBlockVectors; ++v)
      store(out + feature * kBlockTokens + v * kLanes,
            multiply_add((block.at(feature, v) - means[v]) * scales[v], weight, bias));
  }
}

inline void rotate_block(float* first, float* second, const float* cos_sin) {
  for (int at = 0; at < kBlockTokens; at += kLanes) {
    const auto a = load<Floats>(first + at), b = load<Floats>(second + at);
    const auto cosine = load<Floats>(cos_sin + at), sine = load<Floats>(cos_sin + kBlockTokens + at);
    store(first + at, a * cosine - b * sine);
    store(second + at, a * sine + b * cosine);
  }
}

template <class Tile>
constexpr EncoderArithmetic make_encoder_arithmetic() {
  using Matmul = EncoderMatmul<Tile>;
  using Attention = EncoderFlashAttention<Tile>;
  return {.weight_bytes = Matmul::weight_bytes,
          .pack_weights = Matmul::pack_weights,
          .input_bytes = Matmul::input_bytes,
          .pack_input = Matmul::pack_input,
          .multiply = Matmul::multiply,
          .page_bytes = Attention::page_bytes,
          .store_page = Attention::store_page,
          .attend = Attention::attend};
}

constexpr EncoderKernels make_encoder_kernels() {
  return {make_encoder_arithmetic<Int8Tile>(), make_encoder_arithmetic<FloatTile>(), normalize_block, rotate_block};
}

}  // namespace
}  // namespace ix
