// The register tiles of attention: a few queries times a few vectors of a KV page.
#pragma once

#include "backends/kernels/prefetch.h"

namespace ix {
namespace {

constexpr int kTileQueries = 6;

// The microkernel of both Q K^T and P V: sums[query][vector] += left[query][term] * right[term][vector], where
// `right` lies in a KV page. `terms` is rounded up to a multiple of four.
template <class Cache, int Queries, int Vectors>
INLINE void multiply_steps(typename Cache::Sum (&sums)[Queries][Vectors], const float* left, size_t left_stride,
                           const uint8_t* right, size_t right_stride, int terms, Prefetcher& ahead) {
  constexpr int kVectorBytes = kLanes * Cache::kLaneBytes;
  constexpr unsigned kPeriod = larger(1, Prefetcher::kAdvanceBytes / (Vectors * kVectorBytes));
  [[maybe_unused]] constexpr bool kIsCommon = Queries == kTileQueries && Vectors > 1;  // the tile of prefill
  _Pragma("GCC unroll 1") for (int first = 0; first < terms; first += 4) {
    UNROLLED_IF_COMMON (unsigned i = 0; i < 4; ++i) {
      const int term = first + i;
      if ((kPeriod > 4 ? first : 0) % kPeriod == 0 && i % kPeriod == 0) ahead.advance();
      decltype(Cache::read(right)) stored[Vectors];
      UNROLLED (int v = 0; v < Vectors; ++v) stored[v] = Cache::read(right + term * right_stride + v * kVectorBytes);
      UNROLLED (int q = 0; q < Queries; ++q) {
        const Words factor = broadcast_word(left + q * left_stride + term);
        UNROLLED (int v = 0; v < Vectors; ++v) sums[q][v] = Cache::add(sums[q][v], stored[v], factor);
      }
    }
  }
}

// Covers a [queries][vectors] result with tiles, and calls tile<Queries, Vectors>(query, vector, ahead) for each.
template <int Queries = kTileQueries, bool Wide = kLanes == 16, class Visit>
void for_each_tile(int query, int queries, int vectors, Prefetcher& next, const Visit& tile) {
  constexpr int kVectors = Queries <= 2 || Wide ? 4 : 2;  // enough sums to hide the multiplier's latency
  for (; query + Queries <= queries; query += Queries) {
    const int in_whole_tiles = vectors / kVectors * kVectors;
    for (int v = 0; v < in_whole_tiles; v += kVectors) tile.template operator()<Queries, kVectors>(query, v, next);
    for (int v = in_whole_tiles; v < vectors; ++v) tile.template operator()<Queries, 1>(query, v, next);
  }
  if constexpr (Queries > 1)
    if (query < queries) for_each_tile<Queries == 6 ? 4 : Queries - 1, Wide>(query, queries, vectors, next, tile);
}

}  // namespace
}  // namespace ix
