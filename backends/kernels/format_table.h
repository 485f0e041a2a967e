// Each weight format's matmul kernels, as a row of function pointers.
#pragma once

#include <utility>

#include "backends/kernels/float_tile.h"
#include "backends/kernels/formats/bit_fields.h"
#include "backends/kernels/formats/codebooks.h"
#include "backends/kernels/masked_pairs.h"
#include "backends/kernels/masked_small_batch.h"
#include "backends/kernels/small_batch.h"

namespace ix {
namespace {

using DirectKernel = void (*)(const ColumnRange&, const uint8_t* input, Floats* totals);
using MaskedKernel = void (*)(const InputBlock&, const uint8_t* input, MaskedPass&);
using GemmKernel = void (*)(const uint8_t* unpacked, int blocks, const uint8_t* input, int input_tokens, Floats* totals,
                            PacedPrefetcher&);

// A strip's unpacked column range: 256 columns of bytes, and their scales. It stays in L1 beside the activations.
constexpr size_t kUnpackedBytes = 384 * kStripRows;

// The kernels for a matrix that is stored by input (see by_input.h).
struct ByInputKernels {
  int bits;  // of a code; 0 if the format cannot be stored that way
  Arithmetic arithmetic;
  size_t unpacked_bytes;  // of a strip's block
  void (*pack)(const uint8_t* panels, size_t panel_stride, const InputBlock&, int strip);
  void (*unpack)(const InputBlock&, int strip, uint8_t* scratch, RunPrefetcher&);
  // For 1 token, and then for 2, 4 and so on. An odd batch takes the next kernel.
  MaskedKernel add_block[kSmallBatchTokens / 2 + 1];
};

inline constexpr ByInputKernels kNotByInput = {0, {1, 1, 1, false, false, false}, 0, nullptr, nullptr, {}};

template <class Format, int Tokens>
constexpr MaskedKernel masked_kernel_of() {
  if constexpr (suits_pairs(Format::kCodes)) {
    return MaskedPairs<Format, Tokens>::add_block;
  } else if constexpr (Tokens == 1) {
    return MaskedGemv<Format>::add_block;
  } else {
    return MaskedSmallBatch<Format, Tokens>::add_block;
  }
}

template <class Format, int... N>
constexpr ByInputKernels by_input_of(std::integer_sequence<int, N...> /*pairs*/) {
  if constexpr (requires { Format::kCodeBits; }) {
    using Stored = ByInputFormat<Format>;
    return {
        Format::kCodeBits, Stored::kA,     kStripPanels * sizeof(Unpacked<Stored::kA>),
        Stored::pack,      Stored::unpack, {masked_kernel_of<Format, 1>(), masked_kernel_of<Format, 2 * N + 2>()...}};
  }
  return kNotByInput;
}

struct FormatKernels {
  TensorType type;
  bool is_quantized;
  int block, block_bytes, range_blocks, activation_bytes;
  Spare spare;
  void (*pack)(const uint8_t* const* rows, size_t offset, int blocks, uint8_t* out);
  void (*quantize)(const float* values, int count, uint8_t* out);
  DirectKernel direct[kSmallBatchTokens];  // for 1 token and up; null where the format is unpacked instead
  void (*gemv_panel)(const uint8_t* panel, int blocks, const uint8_t* input, Floats* total);
  void (*unpack)(const ColumnRange&, uint8_t* scratch, PacedPrefetcher&);
  GemmKernel gemm[kTileTokens - 1];  // GEMM, for tiles of 2 tokens and up
  ByInputKernels by_input = kNotByInput;
};

// Whether the format's GEMV is the kernel of small batches too.
template <class Format>
constexpr bool kHasParts = kSmallBatchTokens > 1 && requires { Format::kPartValues; };

// The grid formats take so long to unpack that the stores to L1 hardly add to it, and the others are rare.
template <class Format, int Tokens>
constexpr DirectKernel direct_kernel_of() {
  if constexpr (!requires { Format::kCodes; }) {
    if constexpr (Tokens == 1 || FloatKernels<Format>::kIsCommon)
      return FloatKernels<Format>::template multiply_direct<Tokens>;
  } else if constexpr (kHasParts<Format> || (Tokens > 1 && Format::kCodes.block == 32)) {
    return SmallBatchKernel<Format, Tokens>::multiply;
  } else if constexpr (Tokens == 1) {
    return QuantizedKernels<Format>::gemv;
  }
  return nullptr;
}

template <class Format, int... D, int... N>
constexpr FormatKernels kernels_of(std::integer_sequence<int, D...> /*direct*/,
                                   std::integer_sequence<int, N...> /*gemm*/) {
  constexpr auto kPack = pack_panels<Format::kBytes, Format::kSpare>;
  if constexpr (requires { Format::kCodes; }) {
    using Kernels = QuantizedKernels<Format>;
    using Gemv = std::conditional_t<kHasParts<Format>, SmallBatchKernel<Format, 1>, Kernels>;
    constexpr Arithmetic kA = Kernels::kA;
    static_assert(256 / kA.block * kStripPanels * sizeof(Unpacked<kA>) <= kUnpackedBytes);
    return {Format::kType,
            /*is_quantized=*/true,
            kA.block,
            Format::kBytes,
            256 / kA.block,
            sizeof(Activations<kA>),
            Format::kSpare,
            kPack,
            quantize_block<Format::kCodes>,
            {direct_kernel_of<Format, D + 1>()...},
            Gemv::gemv_panel,
            Kernels::unpack,
            {gemm_quantized<kA, N + 2>...},
            by_input_of<Format>(std::make_integer_sequence<int, kSmallBatchTokens / 2>())};
  } else {
    using Kernels = FloatKernels<Format>;
    using Terms = typename Format::Terms;
    constexpr int kBytes = format::kFloatTerms * sizeof(float);
    return {Format::kType,
            /*is_quantized=*/false,
            Terms::kValues,
            Format::kBytes,
            kUnpackedBytes / kStripRows / kBytes,
            kBytes,
            Format::kSpare,
            kPack,
            Terms::prepare,
            {direct_kernel_of<Format, D + 1>()...},
            Kernels::gemv_panel,
            Kernels::unpack,
            {gemm_floats<Terms, N + 2>...}};
  }
}

template <class... Formats>
struct FormatList {
  static constexpr FormatKernels kRows[] = {kernels_of<Formats>(std::make_integer_sequence<int, kSmallBatchTokens>(),
                                                                std::make_integer_sequence<int, kTileTokens - 1>())...};
};

namespace format {
using All =
    FormatList<Q4_K, Q6_K, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q5_K, Q3_K, Q2_K, Q2_0, Q1_0, TQ1_0, TQ2_0, MXFP4, NVFP4,
               IQ4_NL, IQ4_XS, IQ3_S, IQ3_XXS, IQ2_S, IQ2_XS, IQ2_XXS, IQ1_M, IQ1_S, F16, BF16, F32, F8_E4M3>;
}

inline const FormatKernels* find_format(TensorType type) {
#ifdef IX_BF16_DOT
  if (type == TensorType::BF16 && has_bf16_dot()) return FormatList<format::BF16Pairs>::kRows;
#endif
  for (const FormatKernels& row : format::All::kRows)
    if (row.type == type) return &row;
  return nullptr;
}

}  // namespace
}  // namespace ix
