// A strip of a batch's or an expert's matrix product on AMX. Few tokens, float weights and weights that are not
// repacked go to the vector kernels.
#pragma once

#include "backends/kernels/amx/gemm.h"

namespace ix {
namespace {

template <class Amx>
struct AmxFormat {
  TensorType type;
  Codes codes;
  void (*gemm)(MatrixUnit<Amx>&, const AmxRange&, PacedPrefetcher&);
};

template <class Amx, class Format>
constexpr AmxFormat<Amx> amx_format_of() {
  if constexpr (requires { Format::kCodes; })
    return {Format::kType, Format::kCodes, AmxGemm<Amx, arithmetic_of(Format::kCodes)>::multiply};
  return {};
}

// Null for floats.
template <class Amx, class... Formats>
const AmxFormat<Amx>* find_amx_format(TensorType type, FormatList<Formats...> /*all*/) {
  static constexpr AmxFormat<Amx> kRows[] = {amx_format_of<Amx, Formats>()...};
  for (const AmxFormat<Amx>& row : kRows)
    if (row.gemm != nullptr && row.type == type) return &row;
  return nullptr;
}

template <class Amx>
void multiply_strip_on_amx(MatrixUnit<Amx>& unit, const MatmulTask& task, const MatmulOperand& operand, int strip,
                           Floats* totals, uint8_t* scratch) {
  const Matrix& matrix = *operand.matrix;
  const AmxFormat<Amx>* amx = find_amx_format<Amx>(matrix.type, format::All{});
  if (amx == nullptr || !matrix.is_repacked) return multiply_strip(task, operand, strip, totals, scratch);
  begin_strip(operand, strip, task.tokens, totals);
  const Layout layout(matrix);
  const FormatKernels& format = layout.format;
  const AmxInput input(matrix, format, task.tokens);
  const int pace = layout.prefetch_pace(ceil_div(task.tokens, kAmxRows));
  const BlockRange blocks = layout.blocks_of(task);
  for (int first = blocks.first; first < blocks.end; first += format.range_blocks) {
    const ColumnRange range = layout.range(matrix, strip, first, smaller(format.range_blocks, blocks.end - first));
    PacedPrefetcher next = layout.prefetcher_after(range, pace);
    format.unpack(range, scratch, next);
    const uint8_t* rows = operand.input + input.row_at(first / format.range_blocks, 0);
    amx->gemm(unit, {amx->codes, scratch, range.blocks, rows, input, task.tokens, totals, scratch + kUnpackedBytes},
              next);
  }
}

template <class Amx>
void amx_matmul(const MatmulTask& task, int strip, uint8_t* scratch) {
  if (task.tokens < kMinAmxRows) return matmul(task, strip, scratch);
  Floats *totals = totals_in(scratch), *gates = totals + task.tokens * kStripPanels;
  MatrixUnit<Amx> unit;
  multiply_strip_on_amx(unit, task, task.main, strip, totals, scratch);
  if (task.gate.matrix != nullptr) multiply_strip_on_amx(unit, task, task.gate, strip, gates, scratch);
  finish_strip(task, strip, totals, gates);
}

}  // namespace
}  // namespace ix
