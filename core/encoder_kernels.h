// A backend's kernels for image encoders.
//
// An encoder has thousands of tokens at once and no cache, so its SIMD lanes are tokens. Activations come in token
// blocks, [feature][kBlockTokens] floats, and one thread takes a block through a whole layer. Norms, softmax and
// quantization then never sum across lanes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace ix {

// Matrices are padded with zeros to whole groups of rows, and of columns.
inline constexpr int kBlockTokens = 64, kGroupSize = 64;
// A head_dim is a multiple of the first, and at most the second.
inline constexpr int kEncoderHeadUnit = 8, kMaxEncoderHeadDim = 128;

struct Clamp {
  float low = -std::numeric_limits<float>::infinity(), high = std::numeric_limits<float>::infinity();

  bool operator==(const Clamp&) const = default;
};

// out = clamp(weights * input + bias), for one group of rows and one token block.
struct EncoderProduct {
  const uint8_t* weights = nullptr;  // from pack_weights
  const uint8_t* input = nullptr;    // from pack_input
  int columns = 0;                   // padded
  const float* bias = nullptr;       // [kGroupSize]
  const Clamp* clamp = nullptr;      // null: none
  bool accumulate = false;           // adds to `out`, and then there is no clamp
  float* out = nullptr;              // [kGroupSize][kBlockTokens]
};

// One head of one token block, over all the tokens of its crop. Nothing is masked.
struct EncoderAttention {
  const uint8_t* pages = nullptr;  // from store_page, one for each token block, back to back
  int tokens = 0, head_dim = 0;
  float scale = 1;           // of the scores
  float* queries = nullptr;  // [head_dim][kBlockTokens]; the output takes their place
};

// The kernels that depend on the precision. Packed memory must be aligned to 64 bytes.
struct EncoderArithmetic {
  size_t (*weight_bytes)(int columns);                                 // of a group of rows
  void (*pack_weights)(const float* rows, int columns, uint8_t* out);  // rows is [kGroupSize][columns]
  size_t (*input_bytes)(int columns);
  // Packs `features` of a token block, and zeros up to a whole group. `clamp` may be null.
  void (*pack_input)(const float* block, int features, const Clamp* clamp, uint8_t* out);
  void (*multiply)(const EncoderProduct&);

  size_t (*page_bytes)(int head_dim);
  // Stores one head of a token block, and overwrites the keys and values. A block that is not full repeats a token.
  void (*store_page)(float* keys, float* values, int head_dim, uint8_t* page);
  void (*attend)(const EncoderAttention&);
};

struct EncoderKernels {
  EncoderArithmetic int8, floats;
  // LayerNorm, or without `centers` RMSNorm, of each token of a block. The weights and the biases may be null.
  void (*normalize)(const float* in, int features, bool centers, const float* weights, const float* biases,
                    float epsilon, float* out);
  // RoPE for one pair of features of a block. `cos_sin` holds kBlockTokens cosines, then as many sines.
  void (*rotate)(float* first, float* second, const float* cos_sin);
};

}  // namespace ix
