// The interface of a backend. It is plain data and function pointers, so that no code built for one ISA leaks into a
// caller that must run on another. The few member functions are always inlined for the same reason.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/cache_type.h"
#include "core/encoder_kernels.h"
#include "core/features.h"
#include "core/tensor_type.h"

namespace ix {

// A weight matrix, [rows][columns]: a row for each output, a column for each input.
struct Matrix {
  TensorType type = TensorType::F32;
  int rows = 0, columns = 0;
  const uint8_t* data = nullptr;
  bool is_repacked = false;          // by KernelTable::pack; otherwise `data` holds the file's rows
  const int* row_indices = nullptr;  // only for a matrix in the file's layout: row i is the stored row row_indices[i]
};

// What one LoRA adapter adds to a matrix's product: B * (A * input) * scale. Both factors are F16, and each of their
// rows is followed by kPadding values that may be read.
struct LoraTerm {
  static constexpr int kPadding = 96;  // more than a strip, and an odd number of cache lines

  const uint16_t* a = nullptr;  // [rank][column]
  const uint16_t* b = nullptr;  // [rank][row]: transposed, so that a strip reads whole vectors
  size_t a_stride = 0, b_stride = 0;
  int rank = 0;
  int adapter = 0;  // which of the model's adapters it belongs to
  float scale = 1;
};

// The LoRA terms of one operand, and their scaled A * input.
struct LoraOperand {
  const LoraTerm* terms = nullptr;
  int count = 0;
  const float* reduced = nullptr;  // [token][term][rank]; zeros where a token does not use the adapter
  size_t stride = 0;
};

// (matrix * input[token] + LoRA terms) * scale + bias
struct MatmulOperand {
  const Matrix* matrix = nullptr;
  const uint8_t* input = nullptr;  // quantized activations, from KernelTable::prepare_input
  const float* bias = nullptr;
  float scale = 1;
  float* partials = nullptr;  // for a matrix that is stored by input: its slices' products, if they are computed apart
  LoraOperand lora = {};
};

// The activation function f of a gated linear unit, main * f(gate). Silu gives SwiGLU, and the GELUs give GeGLU.
// ClampedSilu is gpt-oss's variant of SwiGLU, which clamps both operands and shifts one. LimitedSilu is DeepSeek V4's,
// which only clamps them, at kSwigluLimit.
enum class Gating { Silu, GeluTanh, GeluErf, ReluSquared, ClampedSilu, LimitedSilu, Sigmoid, Identity };
inline constexpr float kSwigluLimit = 10;

// out[token] = main, or main * f(gate) if the gate has a matrix: an FFN's up and gate projections are fused.
struct MatmulTask {
  MatmulOperand main, gate = {};
  int tokens = 0;
  float* out = nullptr;  // [token][row]
  size_t out_stride = 0;
  bool accumulate = false;  // adds to `out`, which fuses the residual connection
  Gating gating = Gating::Silu;
  bool activate = false;      // for an FFN without a gate: out[token] = f(main)
  int slice = 0, slices = 1;  // it takes only one of so many ranges of the columns
};

// A matrix that is stored by input is multiplied in slices of this many columns. Shorter slices give decode more tasks
// for its threads, and give prefill more sums to join.
inline constexpr int kSliceInputs = 512;
// It lies in bands, one after the other, of at most so many rows, or twice as many on x86 without VNNI.
inline constexpr int kBandRows = 4096;
// The codes of up to this many consecutive strips share bytes.
inline constexpr int kInterleavedStrips = 8;

// Which two dimensions of a head RoPE rotates together: 2i and 2i + 1 (llama.cpp's ROPE_TYPE_NORM), or i and
// i + rotary_dim / 2 (ROPE_TYPE_NEOX).
enum class RopePairs { Adjacent, Halves };

// Attention's online softmax advances a KV page at a time, and restarts at each split; the splits are then merged,
// as in flash decoding. Both are fixed by position, so the result does not depend on how threads split the work.
inline constexpr int kPageTokens = 64, kSplitTokens = 512;

// A turbo cache quantizes a block of pages at once. A query reads its own block from open pages, which are q8_0, and
// the earlier blocks in their sealed form, at 3 or 4 bits.
inline constexpr int kTurboBlockPages = 4, kTurboBlockTokens = kTurboBlockPages * kPageTokens;

// How the KV cache stores one head.
struct HeadLayout {
  CacheType key_type = CacheType::F16, value_type = CacheType::F16;
  int key_dim = 0, value_dim = 0;  // the head_dim of keys and queries, and that of values
  bool values_in_keys = false;     // MLA: a value is the start of its key, and is not stored; its type is F16
  bool is_gathered = false;        // sparse attention picks single keys, so each lies in one piece; their type is F16

  bool operator==(const HeadLayout&) const = default;

  // The layout of open pages. It differs only for a turbo cache.
  [[nodiscard, gnu::always_inline]] HeadLayout open() const {
    return {is_turbo(key_type) ? CacheType::Q8_0 : key_type,
            is_turbo(value_type) ? CacheType::Q8_0 : value_type,
            key_dim,
            value_dim,
            values_in_keys,
            is_gathered};
  }
};

// Paged attention for some consecutive tokens, and for query heads that share one KV head (GQA).
// A position here is an index into the KV cache, whatever position RoPE gave the token.
struct AttentionTask {
  HeadLayout layout;
  uint8_t* const* pages = nullptr;  // the sequence's page table
  size_t head_offset = 0;           // of this layer's KV head in each page
  int first_position = 0, tokens = 0, heads = 0;
  int sliding_window = 0;          // how many positions a query sees, its own included; 0 means all
  float scale = 1;                 // of the scores, usually 1 / sqrt(head_dim)
  const float* queries = nullptr;  // [token][head][key_dim]
  float* out = nullptr;            // [token][head][value_dim]
  size_t query_stride = 0, out_stride = 0;
  // A turbo cache's sealed blocks. If they are given, the tokens lie in one block, and `pages` starts at that block.
  uint8_t* const* sealed_blocks = nullptr;
  size_t sealed_head_offset = 0;  // of this layer's KV head in each block
  const float* sinks = nullptr;   // [head]: an attention sink is a score that joins the softmax and has no value
  float soft_cap = 0;             // if positive, the softcap of the scaled scores
  int bidirectional_length = 0;   // if positive, there is no causal mask: the queries see up to this length
  int lookahead = 0;              // if positive too, they see only so many positions after their own
  bool masks_first_key = false;   // position 0 holds nothing, as in an MTP head's cache
  bool masks_own_key = false;     // a query's own position holds nothing yet, as for an assistant's queries
  // Where the layout is gathered, the task has one token, which sees these keys instead of pages. Its position is the
  // index of the last.
  const uint16_t* const* gathered_keys = nullptr;

  // The positions that any of the queries sees are [first_key, end_key).
  [[nodiscard, gnu::always_inline]] int end_key() const {
    const int end = first_position + tokens;
    if (lookahead > 0 && end + lookahead < bidirectional_length) return end + lookahead;
    return bidirectional_length > 0 ? bidirectional_length : end - (masks_own_key ? 1 : 0);
  }
  [[nodiscard, gnu::always_inline]] int first_key() const {
    return sliding_window > 0 && first_position >= sliding_window ? first_position - sliding_window + 1 : 0;
  }
  [[nodiscard, gnu::always_inline]] int first_split() const { return first_key() / kSplitTokens; }
  [[nodiscard, gnu::always_inline]] int end_split() const { return (end_key() - 1) / kSplitTokens + 1; }
};

// Some tokens of one Gated DeltaNet head. Its recurrent state is a head_k_dim x head_v_dim matrix, and for each token
//   state = decay * state + key * beta * (value - decay * key . state)
//   out = query . state
struct DeltaTask {
  static constexpr int kColumnUnit = 32;  // the state, the values and `out` are padded to a multiple of this

  float* state = nullptr;  // in the kernel's own order; zeros at the start of a sequence
  int head_k_dim = 0, head_v_dim = 0, tokens = 0;
  const float *queries = nullptr, *keys = nullptr, *values = nullptr;
  float* out = nullptr;                             // may be `values`
  size_t stride = 0;                                // of those four, from token to token
  const float *decays = nullptr, *betas = nullptr;  // [token]
};

// Some tokens of one Mamba-2 head. Its recurrent state is a state_size x head_dim matrix, and for each token
//   state = decay * state + B * dt * x
//   x = C . state + skip_weight * x
struct SelectiveScanTask {
  static constexpr int kColumnUnit = 16;  // head_dim is a multiple of this

  // The matrix, and then a cache line for the kernel's own use.
  [[nodiscard, gnu::always_inline]] static int state_floats(int state_size, int head_dim) {
    return state_size * head_dim + kColumnUnit;
  }

  float* state = nullptr;  // in the kernel's own order; zeros at the start of a sequence
  int state_size = 0, head_dim = 0, tokens = 0;
  float* x = nullptr;
  const float *b = nullptr, *c = nullptr;
  size_t stride = 0;                              // of those three, from token to token
  const float *dts = nullptr, *decays = nullptr;  // [token]
  float skip_weight = 0;
};

// One backend's kernels. Scratch, input, packed and page memory must be aligned to 64 bytes.
struct KernelTable {
  const char* name;

  // Matrix multiplication: GEMV for one token (decode), GEMM for more (prefill and batches).
  // A strip is `strip_rows` consecutive rows of a matrix. It is the unit of work of repacking and multiplying.
  int strip_rows, panel_rows;
  bool (*supports)(TensorType);
  size_t (*packed_bytes)(const Matrix&);
  void (*pack)(const Matrix& rows, int strip, uint8_t* packed);
  void (*read_row)(const Matrix&, int row, uint8_t* out);  // in the file's format, even from a packed matrix
  void (*write_row)(const Matrix&, int row, const uint8_t* in, uint8_t* packed);  // replaces one row of a packed matrix
  bool (*same_input)(TensorType, TensorType);  // whether two formats can share quantized activations
  size_t (*input_bytes)(const Matrix&, int tokens);
  // Quantizes the activations of one of `tokens` tokens, as the matrix's format needs them.
  void (*prepare_input)(const Matrix&, const float* values, int token, int tokens, uint8_t* input);
  size_t (*matmul_scratch_bytes)(int tokens);
  void (*matmul)(const MatmulTask&, int strip, uint8_t* scratch);
  // The same for a part of a strip, where threads outnumber strips. It takes one token, and repacked matrices.
  void (*matmul_panel)(const MatmulTask&, int panel);
  // out[r] = scale * A[r] . in, for the ranks [first, end) of a LoRA term.
  void (*lora_reduce)(const LoraTerm&, const float* in, int columns, int first, int end, float scale, float* out);

  // Activation sparsity. A matrix can be stored by input, that is by column, so that decode reads only the weights of
  // the inputs that are not zero.
  // out = in, or zero where |in| * saliency is below the threshold.
  void (*mask)(const float* in, const float* saliency, float threshold, int count, float* out);
  int (*code_bits)(TensorType);  // of a weight's code; 0 if the format cannot be stored by input
  int sparse_tokens;             // the most that `multiply_slice` takes
  // Whole bands are the quickest to multiply.
  int (*band_strips)(const Matrix&);
  size_t (*by_input_bytes)(const Matrix&);
  void (*pack_by_input)(const Matrix& rows, int first_strip, int end_strip, uint8_t* zeroed);
  size_t (*by_input_scratch_bytes)(int tokens, int strips);
  size_t (*partial_floats)(const Matrix&, int tokens);
  // For a small batch: one slice's products, into the operand's partials. `first_strip` is a multiple of
  // kInterleavedStrips.
  void (*multiply_slice)(const MatmulOperand&, int tokens, int slice, int first_strip, int end_strip, uint8_t* scratch);
  // As `matmul`. It adds up the operands' partials, and without those it runs GEMM, for two tokens or more.
  void (*matmul_by_input)(const MatmulTask&, int first_strip, int end_strip, uint8_t* scratch);

  // Kernels over rows of floats.
  int (*first_above)(const float* values, int count, float threshold);  // an index; `count` if there is none
  void (*rms_norm)(const float* in, const float* weights, float epsilon, int count, float* out);
  // `weights` holds `count` factors, then as many biases.
  void (*layer_norm)(const float* in, const float* weights, float epsilon, int count, float* out);
  void (*activate)(const float* in, Gating, int count, float* out);                  // out = f(in)
  void (*gate)(const float* in, const float* gates, Gating, int count, float* out);  // out = in * f(gates)
  // One position of a depthwise convolution: out[i] is the sum over the taps of rows[tap][i] * weights[tap][i].
  void (*conv1d)(const float* rows, size_t stride, const float* weights, int taps, int count, float* out);
  void (*delta_rule)(const DeltaTask&);
  void (*selective_scan)(const SelectiveScanTask&);
  // RoPE, in place. `cos_sin` holds rotary_dim / 2 cosines, then as many sines.
  void (*rope)(float* head, const float* cos_sin, int rotary_dim, RopePairs);
  void (*add_weighted)(const float* in, float weight, int count, float* out);  // out += weight * in
  void (*soft_cap)(float* values, float cap, int count);                       // cap * tanh(value / cap)
  // out = softmax(scale * in). Returns the log-sum-exp of scale * in.
  float (*softmax)(const float* in, float scale, int count, float* out);

  // The turbo caches. Keys, queries and values first go through a randomized Hadamard transform. Before it, `mean` is
  // subtracted and `scales` are applied; either may be null.
  void (*hadamard)(float* head, int head_dim, const float* mean, const float* scales);
  void (*inverse_hadamard)(float* head, int head_dim);
  size_t (*sealed_head_bytes)(const HeadLayout&);  // of one head in a sealed block
  // Quantizes one head of kTurboBlockPages full pages into a block. It takes attention's scratch.
  void (*seal)(const HeadLayout&, uint8_t* const* pages, size_t head_offset, uint8_t* sealed_head, uint8_t* scratch);

  // The KV cache and flash attention. The first two take the layout of open pages.
  size_t (*head_bytes)(const HeadLayout&);  // of one head in a page
  void (*store_head)(const HeadLayout&, const float* key, const float* value, int slot, uint8_t* head);
  size_t (*attention_scratch_bytes)(const HeadLayout&, int queries);
  void (*attend)(const AttentionTask&, uint8_t* scratch);
  // Split-K: the same result, to the bit, from splits that several threads compute. The partials lie back to back.
  size_t (*partial_bytes)(const HeadLayout&, int queries);
  void (*attend_split)(const AttentionTask&, int split, uint8_t* partial, uint8_t* scratch);
  void (*merge_splits)(const AttentionTask&, uint8_t* partials);

  // Sparse and compressed attention. Their caches have rows of F16 values, padded to a multiple of 16.
  void (*store_halves)(const float* in, int count, uint16_t* out);
  // scores[entry] = the sum over the heads of weights[head] * ReLU(queries[head] . key), for keys that lie as
  // [dimension][entry]. head_dim is a multiple of 4, and `entries` one of 16, up to a page.
  void (*indexer_scores)(const float* queries, const float* weights, int heads, int head_dim, const uint16_t* keys,
                         int entries, float* scores);
  // out[i] is the mean of the rows' values i, weighted by the softmax of their gates, which lie at gate_offset + i.
  void (*softmax_pool)(const uint16_t* const* rows, int row_count, int gate_offset, int count, float* out);

  EncoderKernels encoder;
};

}  // namespace ix
