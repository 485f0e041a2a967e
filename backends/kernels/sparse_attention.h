// The kernels of DeepSeek Sparse Attention: the indexer's scores, and the gathering of the latents that it selects.
// Flash attention takes each 64 of those for a page.
#pragma once

#include "backends/kernels/attention_tile.h"
#include "backends/kernels/kv_formats.h"

namespace ix {
namespace {

// scores[position] = the sum over the heads of weights[head] * ReLU(queries[head] . keys[position]), for one F16 page.
inline void indexer_scores(const float* queries, const float* weights, int heads, int head_dim, const uint8_t* keys,
                           float* scores) {
  Floats totals[kPageVectors] = {};
  Prefetcher none{keys, keys, 0};
  for_each_tile(0, heads, kPageVectors, none, [&]<int Heads, int Vectors>(int head, int vector, Prefetcher ahead) {
    Floats sums[Heads][Vectors] = {};
    multiply_steps<CacheF16>(sums, queries + head * head_dim, head_dim, keys + vector * kLanes * CacheF16::kLaneBytes,
                             kPageTokens * CacheF16::kLaneBytes, head_dim, ahead);
    UNROLLED (int h = 0; h < Heads; ++h)
      UNROLLED (int v = 0; v < Vectors; ++v)
        totals[vector + v] = multiply_add(larger(sums[h][v], Floats{}), splat(weights[head + h]), totals[vector + v]);
  });
  std::memcpy(scores, totals, sizeof totals);
}

// The cached key of the task's nth selected position.
INLINE const uint8_t* selected_key(const AttentionTask& task, int nth) {
  const int position = task.selected != nullptr ? task.selected[nth] : nth;
  return task.pages[position / kPageTokens] + task.head_offset +
         position % kPageTokens * CacheF16::kLaneBytes * padded_dim(task.layout.key_dim);
}

// Makes a page's F16 keys and values of the selected positions from `first` on. It fills `vectors` * kLanes slots, and
// past the selection's end it repeats the last, since a masked slot must still be finite.
inline void gather_page(const AttentionTask& task, int first, int vectors, uint8_t* keys, uint8_t* values) {
  constexpr int kKeyRowBytes = kPageTokens * CacheF16::kLaneBytes;
  const int key_bytes = CacheF16::kLaneBytes * padded_dim(task.layout.key_dim);
  const int value_bytes = CacheF16::kLaneBytes * padded_dim(task.layout.value_dim);
  for (int slot = 0; slot < vectors * kLanes; slot += kLanes) {
    const uint8_t* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] = selected_key(task, smaller(first + slot + lane, task.first_position));
      std::memcpy(values + (slot + lane) * value_bytes, rows[lane], value_bytes);
    }
    // A word holds two dimensions of a key.
    uint8_t* out = keys + slot * CacheF16::kLaneBytes;
    for (int offset = 0; offset < key_bytes; offset += 4 * sizeof(uint32_t)) {
      Words pairs[4];
      transpose_words(rows, offset, pairs);
      UNROLLED (int i = 0; i < 4; ++i, out += 2 * kKeyRowBytes) {
        store(out, __builtin_convertvector(pairs[i], Vector<uint16_t, kLanes>));
        store(out + kKeyRowBytes, __builtin_convertvector(pairs[i] >> 16, Vector<uint16_t, kLanes>));
      }
    }
  }
}

}  // namespace
}  // namespace ix
