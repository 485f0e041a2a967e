// The kernels of DeepSeek's sparse and compressed attention: the compressors' pooling, the indexer's scores, and the
// gathering of the keys that a token sees. Flash attention takes each 64 of those for a page.
#pragma once

#include "backends/kernels/attention_tile.h"
#include "backends/kernels/kv_formats.h"

namespace ix {
namespace {

inline void store_row_of_halves(const float* in, int count, uint16_t* out) {
  CacheF16::store_value(in, count, 0, reinterpret_cast<uint8_t*>(out));
}

inline void softmax_pool(const uint16_t* const* rows, int row_count, int gate_offset, int count, float* out) {
  const auto read = [&](int row, int at) { return load_halves(reinterpret_cast<const uint8_t*>(rows[row] + at)); };
  for (int at = 0; at < count; at += kLanes) {
    Floats largest = read(0, gate_offset + at), sum = {}, total_weight = {};
    for (int row = 1; row < row_count; ++row) largest = larger(largest, read(row, gate_offset + at));
    for (int row = 0; row < row_count; ++row) {
      const Floats weight = fast_exp2((read(row, gate_offset + at) - largest) * kLog2E);
      sum = multiply_add(read(row, at), weight, sum);
      total_weight += weight;
    }
    store(out + at, sum / total_weight);
  }
}

inline void indexer_scores(const float* queries, const float* weights, int heads, int head_dim, const uint16_t* keys,
                           int entries, float* scores) {
  Floats totals[kPageVectors] = {};
  Prefetcher none{nullptr, nullptr, 0};
  for_each_tile(0, heads, entries / kLanes, none, [&]<int Heads, int Vectors>(int head, int vector, Prefetcher ahead) {
    Floats sums[Heads][Vectors] = {};
    multiply_steps<CacheF16>(sums, queries + head * head_dim, head_dim,
                             reinterpret_cast<const uint8_t*>(keys + vector * kLanes), entries * CacheF16::kLaneBytes,
                             head_dim, ahead);
    UNROLLED (int h = 0; h < Heads; ++h)
      UNROLLED (int v = 0; v < Vectors; ++v)
        totals[vector + v] = multiply_add(larger(sums[h][v], Floats{}), splat(weights[head + h]), totals[vector + v]);
  });
  std::memcpy(scores, totals, entries * sizeof(float));
}

// Makes a page's F16 keys and values of the gathered keys from `first` on. It fills `vectors` * kLanes slots, and
// past their end it repeats the last, since a masked slot must still be finite.
inline void gather_page(const AttentionTask& task, int first, int vectors, uint8_t* keys, uint8_t* values) {
  constexpr int kKeyRowBytes = kPageTokens * CacheF16::kLaneBytes;
  const int key_bytes = CacheF16::kLaneBytes * padded_dim(task.layout.key_dim);
  const int value_bytes = CacheF16::kLaneBytes * padded_dim(task.layout.value_dim);
  for (int slot = 0; slot < vectors * kLanes; slot += kLanes) {
    const uint8_t* rows[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      rows[lane] =
          reinterpret_cast<const uint8_t*>(task.gathered_keys[smaller(first + slot + lane, task.first_position)]);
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
