// In MLA (multi-head latent attention), a value is the start of its key, so only keys are cached. A page of them is
// transposed into a page of F16 values as it is read. That is cheap, since all the query heads share the page.
#pragma once

#include "backends/kernels/turbo_blocks.h"

namespace ix {
namespace {

// A page of values, and for sparse attention then a page of keys.
inline size_t latent_scratch_bytes(const HeadLayout& layout) {
  if (!layout.values_in_keys) return 0;
  return CacheF16::value_bytes(layout.value_dim) + (layout.is_gathered ? CacheF16::key_bytes(layout.key_dim) : 0);
}

// Converts the first `vectors` * kLanes positions. Sealed keys come unpacked to 8 bits, and `mean` is added to them.
inline void values_from_keys(const HeadLayout& layout, const uint8_t* keys, const uint8_t* mean, int vectors,
                             uint8_t* values) {
  const int width = padded_dim(layout.value_dim);
  Floats tile[kLanes][kPageVectors] = {};  // [dimension][position]
  const uint8_t* rows[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) rows[lane] = reinterpret_cast<const uint8_t*>(tile[lane]);
  for (int first = 0; first < width; first += kLanes) {
    for (int d = first; d < smaller(first + kLanes, layout.value_dim); ++d)
      for (int v = 0; v < vectors; ++v)
        tile[d - first][v] = layout.key_type == CacheType::F16 ? load_halves(keys + 2 * (d * kPageTokens + v * kLanes))
                                                               : dequantize_keys(keys, layout.key_dim, d, v);
    const Floats offset = mean == nullptr ? Floats{} : load_halves(mean + 2 * first);
    for (int position = 0; position < vectors * kLanes; position += 4) {
      Words four[4];
      transpose_words(rows, position * sizeof(float), four);
      UNROLLED (int i = 0; i < 4; ++i)
        store_halves(values + 2 * ((position + i) * width + first), clamped(Floats(four[i]) + offset));
    }
  }
}

}  // namespace
}  // namespace ix
