// What a backend offers: plain data and function pointers, so that nothing built for one CPU leaks to another.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/cache_type.h"
#include "core/tensor_type.h"

namespace ix {

struct Matrix {
  TensorType type = TensorType::F32;
  int rows = 0, columns = 0;
  const uint8_t* data = nullptr;
  bool packed = false;         // by KernelTable::pack; otherwise these are the file's rows
  const int* picks = nullptr;  // only of such rows: row i is the stored row picks[i]
};

// matrix * input[token] * scale + bias
struct Operand {
  const Matrix* matrix = nullptr;
  const uint8_t* input = nullptr;  // from KernelTable::prepare_input
  const float* bias = nullptr;
  float scale = 1;
};

// main * f(gate). Gelu is the tanh form; Clamped is gpt-oss's SiLU, which clamps both.
enum class Gating { Silu, Gelu, ExactGelu, Clamped, Sigmoid, Plain };

// out[token] = main, gated if the gate has a matrix. `accumulate` adds to out instead.
struct Product {
  Operand main, gate = {};
  int tokens = 0;
  float* out = nullptr;
  size_t out_stride = 0;
  bool accumulate = false;
  Gating gating = Gating::Silu;
  bool activate = false;  // with no gate: out[token] = f(main)
};

// A matrix that is stored by neuron is multiplied so many columns at a time. So many strips share a neuron's bytes.
inline constexpr int kSegmentNeurons = 256, kSharingStrips = 8;

// Which two values of a head turn together: neighbours, or one from each half.
enum class RopePairs { Adjacent, Halves };

// Attention works a page at a time, and adds up a segment at a time. Both are fixed by position, so that the result
// does not depend on how the work is shared out.
inline constexpr int kPageTokens = 64, kSegmentTokens = 512;

// With a turbo cache, the positions of a query's own block are in open pages, at 8 bits. Earlier blocks are sealed.
inline constexpr int kBlockPages = 4, kBlockTokens = kBlockPages * kPageTokens;

struct HeadLayout {
  CacheType key_type = CacheType::F16, value_type = CacheType::F16;
  int key_width = 0, value_width = 0;
  bool values_in_keys = false;  // a value is the start of its key, and is not stored; its type is F16

  bool operator==(const HeadLayout&) const = default;

  [[nodiscard, gnu::always_inline]] HeadLayout open() const {
    return {is_turbo(key_type) ? CacheType::Q8_0 : key_type, is_turbo(value_type) ? CacheType::Q8_0 : value_type,
            key_width, value_width, values_in_keys};
  }
};

// The queries of some consecutive tokens that share one KV head.
struct AttentionTask {
  HeadLayout layout;
  uint8_t* const* pages = nullptr;
  size_t head_offset = 0;  // in each page
  int first_position = 0, tokens = 0, heads = 0;
  int window = 0;  // how many positions a query sees, its own included; 0: all
  float scale = 1;
  const float* queries = nullptr;  // [token][head][key_width]
  float* out = nullptr;            // [token][head][value_width]
  size_t query_stride = 0, out_stride = 0;
  uint8_t* const* blocks = nullptr;  // if there are any, the tokens lie in one block, and `pages` starts with it
  size_t block_offset = 0;
  const float* sinks = nullptr;  // for each head, a score that takes its share of the softmax and has no value
  float soft_cap = 0;            // if positive, each scaled score goes through KernelTable::soft_cap
  int whole_length = 0;          // if positive, each query sees so many positions, later ones too

  [[nodiscard, gnu::always_inline]] int end_key() const {
    return whole_length > 0 ? whole_length : first_position + tokens;
  }
  [[nodiscard, gnu::always_inline]] int first_key() const {
    return window > 0 && first_position >= window ? first_position - window + 1 : 0;
  }
  [[nodiscard, gnu::always_inline]] int first_segment() const { return first_key() / kSegmentTokens; }
  [[nodiscard, gnu::always_inline]] int end_segment() const { return (end_key() - 1) / kSegmentTokens + 1; }
};

// Some tokens of one head of a gated delta net. Its memory is a matrix from keys to values, and for each token
//   memory = decay * memory + key * strength * (value - decay * key . memory),  out = query . memory
struct DeltaTask {
  static constexpr int kColumnUnit = 32;  // the memory, the values and `out` are padded to so many columns

  float* memory = nullptr;  // in an order of the kernel's own; zeros at first
  int key_width = 0, value_width = 0, tokens = 0;
  const float *queries = nullptr, *keys = nullptr, *values = nullptr;
  float* out = nullptr;  // may be `values`
  size_t stride = 0;     // of those four, from token to token
  const float *decays = nullptr, *strengths = nullptr;
};

// Scratch, input, packed and page memory is aligned to 64 bytes.
struct KernelTable {
  const char* name;

  // A strip of rows is the unit of work of packing and multiplying.
  int strip_rows;
  bool (*supports)(TensorType);
  size_t (*packed_bytes)(const Matrix&);
  void (*pack)(const Matrix& rows, int strip, uint8_t* packed);
  void (*read_row)(const Matrix&, int row, uint8_t* out);  // as the file had it
  bool (*same_input)(TensorType, TensorType);
  size_t (*input_bytes)(const Matrix&, int tokens);
  void (*prepare_input)(const Matrix&, const float* values, int token, int tokens, uint8_t* input);
  size_t (*multiply_scratch_bytes)(int tokens);
  void (*multiply)(const Product&, int strip, uint8_t* scratch);

  // For an FFN's down matrix, whose columns are neurons. One token reads only those whose activation is not zero.
  size_t (*neuron_bytes)(const Matrix&);  // 0 if its format cannot be stored that way
  void (*pack_neurons)(const Matrix& rows, int first_strip, int end_strip, uint8_t* zeroed);
  size_t (*neuron_scratch_bytes)(int tokens, int strips);
  // One segment's part of the product; the bias goes with the first. One token starts at a multiple of kSharingStrips.
  void (*multiply_neurons)(const Product&, int segment, int first_strip, int end_strip, uint8_t* scratch);
  // The gating function, and zero where that is smaller than its bar. The bars may be null.
  void (*activate)(const float* gates, const float* bars, Gating, int count, float* out);

  int (*first_above)(const float* values, int count, float bar);  // `count` if there is none
  void (*rms_norm)(const float* in, const float* weights, float epsilon, int count, float* out);
  // `weights` holds `count` factors, then as many biases.
  void (*layer_norm)(const float* in, const float* weights, float epsilon, int count, float* out);
  void (*gate)(const float* in, const float* gates, Gating, int count, float* out);
  // The sum over `taps` rows of each row times its own `count` weights.
  void (*convolve)(const float* rows, size_t stride, const float* weights, int taps, int count, float* out);
  void (*delta_rule)(const DeltaTask&);
  // `turns` holds width / 2 cosines, then as many sines.
  void (*rope)(float* head, const float* turns, int width, RopePairs);
  void (*add_weighted)(const float* in, float weight, int count, float* out);
  void (*soft_cap)(float* values, float cap, int count);  // cap * tanh(value / cap)
  // Returns the logarithm of the sum of exp(scale * in).
  float (*softmax)(const float* in, float scale, int count, float* out);

  // What a turbo cache does to keys, queries and values. First `centre` is taken off and `scales` applied; either may
  // be null.
  void (*rotate)(float* head, int width, const float* centre, const float* scales);
  void (*rotate_back)(float* head, int width);
  size_t (*block_bytes)(const HeadLayout&);
  // Its scratch is attention's.
  void (*seal)(const HeadLayout&, uint8_t* const* pages, size_t head_offset, uint8_t* block_head, uint8_t* scratch);

  size_t (*head_bytes)(const HeadLayout&);  // of one page; this and the next take an open layout
  void (*store_head)(const HeadLayout&, const float* key, const float* value, int slot, uint8_t* head);
  size_t (*attention_scratch_bytes)(const HeadLayout&, int queries);
  void (*attend)(const AttentionTask&, uint8_t* scratch);
  // The same result, to the bit, from segments that other threads may compute. Partials lie back to back.
  size_t (*partial_bytes)(const HeadLayout&, int queries);
  void (*attend_segment)(const AttentionTask&, int segment, uint8_t* partial, uint8_t* scratch);
  void (*join_segments)(const AttentionTask&, uint8_t* partials);
};

}  // namespace ix
