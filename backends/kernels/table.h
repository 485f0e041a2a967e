// Builds a backend's KernelTable, on whichever SIMD wrapper from backends/simd was included first.
#pragma once

#include "backends/kernels/attention.h"
#include "backends/kernels/encoder/table.h"
#include "backends/kernels/masked_matmul.h"
#include "backends/kernels/recurrence.h"

namespace ix {
namespace {

constexpr KernelTable make_table(const char* name) {
  return {
      .name = name,
      .strip_rows = kStripRows,
      .panel_rows = kLanes,
      .supports = [](TensorType type) { return find_format(type) != nullptr; },
      .packed_bytes = packed_bytes,
      .pack = pack,
      .read_row = read_row,
      .write_row = write_row,
      .same_input = same_input,
      .input_bytes = input_bytes,
      .prepare_input = prepare_input,
      .matmul_scratch_bytes = matmul_scratch_bytes,
      .matmul = matmul,
      .matmul_panel = kSuitsManyCores ? matmul_panel : nullptr,
      .lora_reduce = kHasAdapters ? lora_reduce : nullptr,
      .mask = mask,
      .code_bits = code_bits,
      .sparse_tokens = kSmallBatchTokens,
      .band_strips = band_strips,
      .by_input_bytes = by_input_bytes,
      .pack_by_input = pack_by_input,
      .by_input_scratch_bytes = by_input_scratch_bytes,
      .partial_floats = partial_floats,
      .multiply_slice = multiply_slice,
      .matmul_by_input = matmul_by_input,
      .first_above = first_above,
      .rms_norm = rms_norm,
      .layer_norm = layer_norm,
      .activate = activate,
      .gate = gate,
      .conv1d = conv1d,
      .delta_rule = delta_rule,
      .selective_scan = kHasMamba ? selective_scan : nullptr,
      .rope = rope,
      .add_weighted = add_weighted,
      .soft_cap = soft_cap,
      .softmax = softmax,
      .hadamard = hadamard,
      .inverse_hadamard = inverse_hadamard,
      .sealed_head_bytes = sealed_head_bytes,
      .seal = seal,
      .head_bytes = head_bytes,
      .store_head = store_head,
      .attention_scratch_bytes = attention_scratch_bytes,
      .attend = [](const AttentionTask& task, uint8_t* scratch) { attend(task, scratch, nullptr); },
      .partial_bytes = partial_bytes,
      .attend_split = [](const AttentionTask& task, int split, uint8_t* partial,
                         uint8_t* scratch) { attend_split(task, split, partial, scratch, nullptr); },
      .merge_splits = merge_splits,
      .store_halves = kHasSparseAttention ? store_row_of_halves : nullptr,
      .indexer_scores = kHasSparseAttention ? indexer_scores : nullptr,
      .softmax_pool = kHasSparseAttention ? softmax_pool : nullptr,
      .encoder = kSeesImages ? make_encoder_kernels() : EncoderKernels{},
  };
}

}  // namespace
}  // namespace ix
