// Sealing: quantizes one head of a block's four q8_0 pages into the turbo format.
//
// Rows of F16 follow the block's pages: the means that were subtracted from the keys, and the block's first key as it
// was. A sequence's first token is an attention sink, so an error in its score would scale all the other weights.
#pragma once

#include "backends/kernels/turbo.h"

namespace ix {
namespace {

// Each kMeanPages pages share a mean. The first key's row follows the means' rows.
constexpr int kMeanPages = 2, kFirstKeyRow = kTurboBlockPages / kMeanPages;

inline size_t key_row_at(const HeadLayout& layout, int row) {
  return kTurboBlockPages * head_bytes(layout) + size_t{2} * row * padded_dim(layout.key_dim);
}

inline size_t sealed_head_bytes(const HeadLayout& layout) {
  return round_up(key_row_at(layout, is_turbo(layout.key_type) ? kFirstKeyRow + 1 : 0), 64);
}

// Room for one page's codes, at a byte each.
inline size_t turbo_scratch_bytes(const HeadLayout& layout) {
  return CacheQ8::key_bytes(larger(layout.key_dim, layout.value_dim));
}

INLINE Floats square_roots(Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}

// Dequantizes one dimension of kLanes positions' q8_0 keys.
INLINE Floats dequantize_keys(const uint8_t* page, int head_dim, int dimension, int vector) {
  const Words codes = load<Words>(page + 4 * (dimension / 4 * kPageTokens + vector * kLanes));
  const Ints code = Ints((codes ^ dot_zero_point(CacheQ8::kCodes) * 0x01010101u) << (24 - dimension % 4 * 8)) >> 24;
  const int scale = dimension / CacheQ8::kKeyGroup * kPageTokens + vector * kLanes;
  return to_floats(code) * load_halves(page + CacheQ8::key_scales_at(head_dim) + 2 * scale);
}

// The scale is chosen so that the quantized vector has the L2 norm of the original.
template <class Turbo>
void seal_keys(const uint8_t* page, int head_dim, const uint16_t* mean, uint8_t* out, uint8_t* codes) {
  std::memset(codes, 0, Turbo::key_codes(head_dim));
  for (int v = 0; v < kPageVectors; ++v) {
    const auto rest = [&](int d) { return dequantize_keys(page, head_dim, d, v) - half_to_float(mean[d]); };
    Floats squares = {}, level_squares = {};
    for (int d = 0; d < head_dim; ++d) squares = multiply_add(rest(d), rest(d), squares);
    const Floats inverse = square_roots(float(head_dim) / (squares + 1e-30f));
    for (int d = 0; d < head_dim; ++d) {
      uint8_t* at = codes + 4 * (d / 4 * kPageTokens + v * kLanes);
      store(at, load<Words>(at) | Turbo::code_of(rest(d), inverse, level_squares) << d % 4 * 8);
    }
    store_halves(out + Turbo::packed(Turbo::key_codes(head_dim)) + 2 * v * kLanes,
                 square_roots(squares / level_squares));
  }
  Turbo::pack(codes, Turbo::key_codes(head_dim), out);
}

template <class Turbo>
void seal_values(const uint8_t* page, int head_dim, uint8_t* out, uint8_t* codes) {
  const int padded = padded_dim(head_dim);
  std::memset(codes, 0, Turbo::value_codes(head_dim));
  for (int slot = 0; slot < kPageTokens; ++slot) {
    const auto value = [&](int d) {
      return to_floats(Ints(CacheQ8::read(page + 2 * (slot / 2 * padded + d)) << (slot % 2 == 0 ? 16 : 0)) >> 16);
    };
    Floats squares = {}, level_squares = {};
    for (int d = 0; d < padded; d += kLanes) squares = multiply_add(value(d), value(d), squares);
    const Floats inverse = splat(__builtin_sqrtf(float(head_dim) / (reduce_sum(squares) + 1e-30f)));
    for (int d = 0; d < padded; d += kLanes) {
      uint8_t* at = codes + 4 * (TurboValues::step_of(slot) * padded + d);
      store(at, load<Words>(at) | Turbo::code_of(value(d), inverse, level_squares) << 8 * TurboValues::byte_of(slot));
    }
    const float padding = float((padded - head_dim) * Turbo::level(0) * Turbo::level(0));
    const float scale = load<float>(page + CacheQ8::value_scales_at(head_dim) + slot * sizeof(float)) *
                        __builtin_sqrtf(reduce_sum(squares) / (reduce_sum(level_squares) - padding));
    store(out + Turbo::packed(Turbo::value_codes(head_dim)) + 2 * slot,
          float_to_half(scale * TurboValues::kScaleBoost));
  }
  Turbo::pack(codes, Turbo::value_codes(head_dim), out);
}

inline void write_key_rows(const HeadLayout& layout, uint8_t* const* pages, size_t offset, uint8_t* block) {
  const int head_dim = layout.key_dim;
  const auto put = [&](int row, int d, float value) {
    store(block + key_row_at(layout, row) + 2 * d, float_to_half(value));
  };
  std::memset(block + key_row_at(layout, 0), 0, key_row_at(layout, kFirstKeyRow + 1) - key_row_at(layout, 0));
  for (int d = 0; d < head_dim; ++d) {
    put(kFirstKeyRow, d, dequantize_keys(pages[0] + offset, head_dim, d, 0)[0]);
    for (int row = 0; row < kFirstKeyRow; ++row) {
      Floats sum = {};
      for (int v = 0; v < kMeanPages * kPageVectors; ++v)
        sum += dequantize_keys(pages[row * kMeanPages + v / kPageVectors] + offset, head_dim, d, v % kPageVectors);
      put(row, d, reduce_sum(sum) / (kMeanPages * kPageTokens));
    }
  }
}

inline void seal(const HeadLayout& layout, uint8_t* const* pages, size_t offset, uint8_t* block, uint8_t* scratch) {
  const size_t values_in = key_bytes(layout.open()), values_out = key_bytes(layout);
  if (is_turbo(layout.key_type)) write_key_rows(layout, pages, offset, block);
  for (int page = 0; page < kTurboBlockPages; ++page) {
    const uint8_t* in = pages[page] + offset;
    uint8_t* out = block + page * head_bytes(layout);
    if (is_turbo(layout.key_type)) {
      const auto* mean = reinterpret_cast<const uint16_t*>(block + key_row_at(layout, page / kMeanPages));
      with_turbo(layout.key_type,
                 [&]<class Turbo>(Turbo) { seal_keys<Turbo>(in, layout.key_dim, mean, out, scratch); });
    } else {
      std::memcpy(out, in, values_in);
    }
    if (is_turbo(layout.value_type)) {
      with_turbo(layout.value_type, [&]<class Turbo>(Turbo) {
        seal_values<Turbo>(in + values_in, layout.value_dim, out + values_out, scratch);
      });
    } else {
      std::memcpy(out + values_out, in + values_in, head_bytes(layout) - values_out);
    }
  }
}

}  // namespace
}  // namespace ix
