// Attention with an online softmax, a page of keys at a time. All the queries of a task share each load of K and V.
#pragma once

#include <type_traits>

#include "backends/kernels/kv_formats.h"

namespace ix {
namespace {

constexpr int kPageVectors = kPageTokens / kLanes, kTileQueries = 6;

// The softmax so far of some queries. Scores are in units of log 2.
struct Partial {
  static constexpr int kHeader = 32;
  float* floats;
  int width;

  Partial(uint8_t* memory, const HeadLayout& layout)
      : floats(reinterpret_cast<float*>(memory)), width(padded_width(layout.value_width)) {}

  [[nodiscard]] int stride() const { return kHeader + width; }
  [[nodiscard]] float& top(int query) const { return floats[query * stride()]; }
  [[nodiscard]] Floats& weights(int query) const { return *reinterpret_cast<Floats*>(floats + query * stride() + 16); }
  [[nodiscard]] Floats* values(int query) const {
    return reinterpret_cast<Floats*>(floats + query * stride() + kHeader);
  }

  // The top is finite so that a query that has seen nothing yet subtracts no infinities.
  void clear(int queries) const {
    std::memset(floats, 0, sizeof(float) * queries * stride());
    for (int q = 0; q < queries; ++q) top(q) = -1e30f;
  }

  void absorb(const Partial& later, int queries) const {
    for (int q = 0; q < queries; ++q) {
      const float both = larger(top(q), later.top(q));
      const Floats own = power_of_two(splat(top(q) - both)), other = power_of_two(splat(later.top(q) - both));
      top(q) = both;
      weights(q) = weights(q) * own + later.weights(q) * other;
      for (int v = 0; v < width / kLanes; ++v) values(q)[v] = values(q)[v] * own + later.values(q)[v] * other;
    }
  }

  void finish(const AttentionTask& task) const {
    for (int q = 0; q < task.tokens * task.heads; ++q) {
      float* out = task.out + q / task.heads * task.out_stride + q % task.heads * task.layout.value_width;
      const float inverse = 1 / sum_of(weights(q));
      for_each_vector(task.layout.value_width,
                      [&](int at, auto part) { part.write(out + at, values(q)[at / kLanes] * inverse); });
    }
  }
};

inline size_t partial_bytes(const HeadLayout& layout, int queries) {
  return sizeof(float) * queries * (Partial::kHeader + padded_width(layout.value_width));
}

// sums[query][vector] += left[query][step] * right[step][vector], while fetching as much from `ahead` as it reads.
template <class Cache, int Queries, int Vectors>
INLINE void multiply_steps(typename Cache::Sum (&sums)[Queries][Vectors], const float* left, size_t left_stride,
                           const uint8_t* right, size_t right_stride, int steps, const uint8_t*& ahead) {
  constexpr int kVectorBytes = kLanes * kStepBytes;
  _Pragma("GCC unroll 2") for (int step = 0; step < steps;
                               ++step, right += right_stride, ahead += Vectors * kVectorBytes) {
    UNROLLED (int at = 0; at < Vectors * kVectorBytes; at += 64) __builtin_prefetch(ahead + at, 0, 2);
    decltype(Cache::read(right)) stored[Vectors];
    UNROLLED (int v = 0; v < Vectors; ++v) stored[v] = Cache::read(right + v * kVectorBytes);
    UNROLLED (int q = 0; q < Queries; ++q) {
      const Words factor = broadcast_word(left + q * left_stride + step);
      UNROLLED (int v = 0; v < Vectors; ++v) sums[q][v] = Cache::add(sums[q][v], stored[v], factor);
    }
  }
}

// Covers queries by vectors with tiles, and calls tile<Queries, Vectors>(query, vector, ahead) for each.
template <int Queries = kTileQueries, class Tile>
void for_each_tile(int query, int queries, int vectors, const uint8_t* next, const Tile& tile) {
  constexpr int kVectors = Queries <= 2 ? 4 : 2;  // enough sums to hide the multiplier's latency
  for (; query + Queries <= queries; query += Queries) {
    const uint8_t* ahead = next;
    int v = 0;
    for (; v + kVectors <= vectors; v += kVectors) tile.template operator()<Queries, kVectors>(query, v, ahead);
    for (; v < vectors; ++v) tile.template operator()<Queries, 1>(query, v, ahead);
  }
  if constexpr (Queries > 1)
    if (query < queries) for_each_tile<Queries == 6 ? 4 : Queries - 1>(query, queries, vectors, next, tile);
}

INLINE void store_shorts(void* to, Floats values) {
  store(to, __builtin_convertvector(Ints(values + kRounder), Vector<int16_t, kLanes>));
}

class Attention {
 public:
  static size_t scratch_bytes(const HeadLayout& layout, int queries) {
    return queries * (sizeof(Query) + sizeof(float) * padded_width(layout.key_width));
  }

  Attention(const AttentionTask& task, uint8_t* scratch)
      : task_(task),
        count_(task.tokens * task.heads),
        key_stride_(padded_width(task.layout.key_width)),
        queries_(reinterpret_cast<Query*>(scratch)),
        lefts_(reinterpret_cast<float*>(queries_ + count_)) {
    for (int q = 0; q < count_; ++q) prepare_query(q);
  }

  void run(int segment, const Partial& partial) {
    partial.clear(count_);
    const int end = smaller((segment + 1) * kSegmentTokens, task_.first_position + task_.tokens);
    const size_t values_at = key_bytes(task_.layout);
    for (int page = larger(segment * kSegmentTokens, task_.first_key()) / kPageTokens; page * kPageTokens < end;
         ++page) {
      const int first = page * kPageTokens, keys = smaller(kPageTokens, end - first);
      const bool last = first + kPageTokens >= task_.first_position + task_.tokens;
      const uint8_t* head = task_.pages[page] + task_.head_offset;
      const uint8_t* next = last ? head : task_.pages[page + 1] + task_.head_offset;
      with_format(task_.layout.key_type, [&]<class Cache>(Cache) { score<Cache>(head, keys, next); });
      with_format(task_.layout.value_type, [&]<class Cache>(Cache) {
        for (int q = 0; q < count_; ++q) weigh<Cache>(q, first, head + values_at, partial);
        mix<Cache>(head + values_at, keys, next + values_at, partial);
      });
    }
  }

 private:
  struct alignas(64) Query {
    Floats scores[kPageVectors];  // then the weights, as the values' format wants them
    float score_scale, weight_scale, keep;
    int position;
  };
  static constexpr size_t kQueryFloats = sizeof(Query) / sizeof(float);

  void prepare_query(int q) {
    const int width = task_.layout.key_width;
    const float* query = task_.queries + q / task_.heads * task_.query_stride + q % task_.heads * width;
    float* left = lefts_ + q * key_stride_;
    queries_[q].position = task_.first_position + q / task_.heads;
    queries_[q].score_scale = task_.scale * kLog2E;
    if (task_.layout.key_type == CacheType::F16) return void(std::memcpy(left, query, width * sizeof(float)));
    const float largest = larger(1e-30f, largest_magnitude(query, width));
    std::memset(left, 0, key_stride_ * sizeof(int16_t));
    for_each_vector(width, [&](int at, auto part) {
      store_shorts(reinterpret_cast<int16_t*>(left) + at, part.read(query + at) * (INT16_MAX / largest));
    });
    queries_[q].score_scale *= largest / INT16_MAX;
  }

  template <class Cache>
  void score(const uint8_t* page, int keys, const uint8_t* next) {
    constexpr size_t kStride = kPageTokens * kStepBytes;
    const int width = task_.layout.key_width, vectors = smaller(count_of(keys, 2 * kLanes) * 2, kPageVectors);
    for_each_tile(
        0, count_, vectors, next, [&]<int Queries, int Vectors>(int query, int vector, const uint8_t*& ahead) {
          const int group = Cache::kStepValues == 1 ? width : CacheQ8::kKeyGroup;
          for (int first = 0; first < width; first += group) {
            const int step = first / Cache::kStepValues,
                      steps = count_of(smaller(group, width - first), Cache::kStepValues);
            const uint8_t* column = page + vector * kLanes * kStepBytes;
            typename Cache::Sum sums[Queries][Vectors] = {};
            multiply_steps<Cache>(sums, lefts_ + query * key_stride_ + step, key_stride_, column + step * kStride,
                                  kStride, steps, ahead);
            UNROLLED (int v = 0; v < Vectors; ++v)
              UNROLLED (int q = 0; q < Queries; ++q) {
                Floats& score = queries_[query + q].scores[vector + v];
                if constexpr (Cache::kStepValues == 1) {
                  score = sums[q][v];
                } else {
                  const Floats scale =
                      load_halves(column + Cache::key_scales_at(width) + first / group * kStride + v * kLanes * 2);
                  score = multiply_add(to_floats(sums[q][v]), scale, first == 0 ? Floats{} : score);
                }
              }
          }
        });
  }

  // Turns one query's scores into weights, and moves its softmax on.
  template <class Cache>
  INLINE void weigh(int q, int first, const uint8_t* page, const Partial& partial) {
    Query& query = queries_[q];
    const int newest = query.position - first, oldest = task_.window > 0 ? newest - task_.window + 1 : 0;
    if (newest < kPageTokens - 1 || oldest > 0) {
      Ints slots = {};
      UNROLLED (int lane = 0; lane < kLanes; ++lane) slots[lane] = lane;
      for (int v = 0; v < kPageVectors; ++v, slots += kLanes)
        query.scores[v] = slots >= oldest && slots <= newest ? query.scores[v] : splat(-__builtin_inff());
    }
    Floats tops = query.scores[0], sum = {}, largest = {};
    UNROLLED (int v = 1; v < kPageVectors; ++v) tops = larger(tops, query.scores[v]);
    const float top = larger(largest_of(tops) * query.score_scale, partial.top(q));
    const Floats score_scale = splat(query.score_scale);
    _Pragma("GCC unroll 8") for (int v = 0; v < kPageVectors; ++v) {
      Floats weights = power_of_two(multiply_add(query.scores[v], score_scale, splat(-top)));
      sum += weights;
      if constexpr (Cache::kStepValues == 2) {
        weights *= load<Floats>(page + Cache::value_scales_at(task_.layout.value_width) + v * sizeof(Floats));
        largest = larger(largest, weights);
      }
      query.scores[v] = weights;
    }
    query.keep = power_of_two(partial.top(q) - top);
    partial.top(q) = top;
    partial.weights(q) = multiply_add(partial.weights(q), splat(query.keep), sum);
    if constexpr (Cache::kStepValues == 2) {
      query.weight_scale = larger(1e-30f, largest_of(largest)) * (1.0f / INT16_MAX);
      const float inverse = 1 / query.weight_scale;
      for (int v = 0; v < kPageVectors; ++v)
        store_shorts(reinterpret_cast<int16_t*>(query.scores) + v * kLanes, query.scores[v] * inverse);
    }
  }

  template <class Cache>
  void mix(const uint8_t* page, int keys, const uint8_t* next, const Partial& partial) {
    for_each_tile(0, count_, partial.width / kLanes, next,
                  [&]<int Queries, int Vectors>(int query, int vector, const uint8_t*& ahead) {
                    typename Cache::Sum sums[Queries][Vectors] = {};
                    multiply_steps<Cache>(sums, reinterpret_cast<const float*>(queries_[query].scores), kQueryFloats,
                                          page + vector * kLanes * kStepBytes, partial.width * kStepBytes,
                                          count_of(keys, Cache::kStepValues), ahead);
                    UNROLLED (int q = 0; q < Queries; ++q) {
                      const Query& state = queries_[query + q];
                      Floats* values = partial.values(query + q) + vector;
                      UNROLLED (int v = 0; v < Vectors; ++v) {
                        Floats sum = to_floats_scaled(sums[q][v], state);
                        values[v] = multiply_add(values[v], splat(state.keep), sum);
                      }
                    }
                  });
  }

  INLINE static Floats to_floats_scaled(Floats sum, const Query& /*query*/) { return sum; }
  INLINE static Floats to_floats_scaled(Ints sum, const Query& query) { return to_floats(sum) * query.weight_scale; }

  const AttentionTask& task_;
  const int count_;
  const size_t key_stride_;
  Query* const queries_;
  float* const lefts_;  // the queries, as the keys' format wants them
};

inline size_t attention_scratch_bytes(const HeadLayout& layout, int queries) {
  return 2 * partial_bytes(layout, queries) + Attention::scratch_bytes(layout, queries);
}

inline void attend(const AttentionTask& task, uint8_t* scratch) {
  const int queries = task.tokens * task.heads;
  const size_t bytes = partial_bytes(task.layout, queries);
  const Partial whole(scratch, task.layout), later(scratch + bytes, task.layout);
  Attention attention(task, scratch + 2 * bytes);
  attention.run(task.first_segment(), whole);
  for (int segment = task.first_segment() + 1; segment < task.end_segment(); ++segment) {
    attention.run(segment, later);
    whole.absorb(later, queries);
  }
  whole.finish(task);
}

inline void attend_segment(const AttentionTask& task, int segment, uint8_t* partial, uint8_t* scratch) {
  Attention(task, scratch).run(segment, Partial(partial, task.layout));
}

inline void join_segments(const AttentionTask& task, uint8_t* partials) {
  const int queries = task.tokens * task.heads;
  const Partial whole(partials, task.layout);
  for (int i = 1; i < task.end_segment() - task.first_segment(); ++i)
    whole.absorb(Partial(partials + i * partial_bytes(task.layout, queries), task.layout), queries);
  whole.finish(task);
}

}  // namespace
}  // namespace ix
