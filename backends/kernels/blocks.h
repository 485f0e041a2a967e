// Seals a head's four 8-bit pages into a block of turbo pages.
//
// Rows of 16-bit floats follow the pages: the means that were taken off the keys, and the first key as it was. That of
// a sequence's first token draws most of all attention, so an error in its score would scale everything else.
#pragma once

#include "backends/kernels/turbo.h"

namespace ix {
namespace {

constexpr int kMeanPages = 2, kFirstKeyRow = kBlockPages / kMeanPages;

inline size_t key_row_at(const HeadLayout& layout, int row) {
  return kBlockPages * head_bytes(layout) + size_t{2} * row * padded_width(layout.key_width);
}

inline size_t block_bytes(const HeadLayout& layout) {
  return round_up(key_row_at(layout, is_turbo(layout.key_type) ? kFirstKeyRow + 1 : 0), 64);
}

// For a page's codes, a byte each.
inline size_t turbo_scratch_bytes(const HeadLayout& layout) {
  return CacheQ8::key_bytes(larger(layout.key_width, layout.value_width));
}

INLINE Floats square_roots(Floats values) {
  for (int lane = 0; lane < kLanes; ++lane) values[lane] = __builtin_sqrtf(values[lane]);
  return values;
}

// One dimension of some positions' keys.
INLINE Floats keys_of(const uint8_t* page, int width, int dimension, int vector) {
  const Words codes = load<Words>(page + 4 * (dimension / 4 * kPageTokens + vector * kLanes));
  const Ints code = Ints((codes ^ excess_of(CacheQ8::kCodes) * 0x01010101u) << (24 - dimension % 4 * 8)) >> 24;
  const int scale = dimension / CacheQ8::kKeyGroup * kPageTokens + vector * kLanes;
  return to_floats(code) * load_halves(page + CacheQ8::key_scales_at(width) + 2 * scale);
}

// The scale gives the levels the norm that the values had.
template <class Turbo>
void seal_keys(const uint8_t* page, int width, const uint16_t* mean, uint8_t* out, uint8_t* codes) {
  std::memset(codes, 0, Turbo::key_codes(width));
  for (int v = 0; v < kPageVectors; ++v) {
    const auto rest = [&](int d) { return keys_of(page, width, d, v) - half_to_float(mean[d]); };
    Floats squares = {}, level_squares = {};
    for (int d = 0; d < width; ++d) squares = multiply_add(rest(d), rest(d), squares);
    const Floats inverse = square_roots(float(width) / (squares + 1e-30f));
    for (int d = 0; d < width; ++d) {
      uint8_t* at = codes + 4 * (d / 4 * kPageTokens + v * kLanes);
      store(at, load<Words>(at) | Turbo::code_of(rest(d), inverse, level_squares) << d % 4 * 8);
    }
    store_halves(out + Turbo::packed(Turbo::key_codes(width)) + 2 * v * kLanes, square_roots(squares / level_squares));
  }
  Turbo::pack(codes, Turbo::key_codes(width), out);
}

template <class Turbo>
void seal_values(const uint8_t* page, int width, uint8_t* out, uint8_t* codes) {
  const int padded = padded_width(width);
  std::memset(codes, 0, Turbo::value_codes(width));
  for (int slot = 0; slot < kPageTokens; ++slot) {
    const auto value = [&](int d) {
      return to_floats(Ints(CacheQ8::read(page + 2 * (slot / 2 * padded + d)) << (slot % 2 == 0 ? 16 : 0)) >> 16);
    };
    Floats squares = {}, level_squares = {};
    for (int d = 0; d < padded; d += kLanes) squares = multiply_add(value(d), value(d), squares);
    const Floats inverse = splat(__builtin_sqrtf(float(width) / (sum_of(squares) + 1e-30f)));
    for (int d = 0; d < padded; d += kLanes) {
      uint8_t* at = codes + 4 * (TurboValues::step_of(slot) * padded + d);
      store(at, load<Words>(at) | Turbo::code_of(value(d), inverse, level_squares) << 8 * TurboValues::byte_of(slot));
    }
    const float padding = float((padded - width) * Turbo::level(0) * Turbo::level(0));
    const float scale = load<float>(page + CacheQ8::value_scales_at(width) + slot * sizeof(float)) *
                        __builtin_sqrtf(sum_of(squares) / (sum_of(level_squares) - padding));
    store(out + Turbo::packed(Turbo::value_codes(width)) + 2 * slot, float_to_half(scale * TurboValues::kScaleBoost));
  }
  Turbo::pack(codes, Turbo::value_codes(width), out);
}

inline void write_key_rows(const HeadLayout& layout, uint8_t* const* pages, size_t offset, uint8_t* block) {
  const int width = layout.key_width;
  const auto put = [&](int row, int d, float value) {
    store(block + key_row_at(layout, row) + 2 * d, float_to_half(value));
  };
  std::memset(block + key_row_at(layout, 0), 0, key_row_at(layout, kFirstKeyRow + 1) - key_row_at(layout, 0));
  for (int d = 0; d < width; ++d) {
    put(kFirstKeyRow, d, keys_of(pages[0] + offset, width, d, 0)[0]);
    for (int row = 0; row < kFirstKeyRow; ++row) {
      Floats sum = {};
      for (int v = 0; v < kMeanPages * kPageVectors; ++v)
        sum += keys_of(pages[row * kMeanPages + v / kPageVectors] + offset, width, d, v % kPageVectors);
      put(row, d, sum_of(sum) / (kMeanPages * kPageTokens));
    }
  }
}

inline void seal(const HeadLayout& layout, uint8_t* const* pages, size_t offset, uint8_t* block, uint8_t* scratch) {
  const size_t values_in = key_bytes(layout.open()), values_out = key_bytes(layout);
  if (is_turbo(layout.key_type)) write_key_rows(layout, pages, offset, block);
  for (int page = 0; page < kBlockPages; ++page) {
    const uint8_t* in = pages[page] + offset;
    uint8_t* out = block + page * head_bytes(layout);
    if (is_turbo(layout.key_type)) {
      const auto* mean = reinterpret_cast<const uint16_t*>(block + key_row_at(layout, page / kMeanPages));
      with_turbo(layout.key_type,
                 [&]<class Turbo>(Turbo) { seal_keys<Turbo>(in, layout.key_width, mean, out, scratch); });
    } else {
      std::memcpy(out, in, values_in);
    }
    if (is_turbo(layout.value_type)) {
      with_turbo(layout.value_type, [&]<class Turbo>(Turbo) {
        seal_values<Turbo>(in + values_in, layout.value_width, out + values_out, scratch);
      });
    } else {
      std::memcpy(out + values_out, in + values_in, head_bytes(layout) - values_out);
    }
  }
}

}  // namespace
}  // namespace ix
