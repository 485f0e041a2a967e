// Attention with an online softmax, a page of keys at a time. All the queries of a task share each load of K and V.
#pragma once

#include "backends/kernels/blocks.h"
#include "backends/kernels/latent.h"
#include "backends/kernels/rotation.h"
#include "backends/kernels/tile.h"

namespace ix {
namespace {

constexpr int kTileQueries = 6;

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

  void raise(int query, float new_top) const {
    const Floats keep = power_of_two(splat(top(query) - new_top));
    top(query) = new_top;
    weights(query) *= keep;
    for (int v = 0; v < width / kLanes; ++v) values(query)[v] *= keep;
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
      const float sink = task.sinks == nullptr ? -1e30f : task.sinks[q % task.heads] * kLog2E - top(q);
      const float inverse = 1 / (sum_of(weights(q)) + power_of_two(splat(smaller(sink, 126.0f)))[0]);
      for_each_vector(task.layout.value_width,
                      [&](int at, auto part) { part.write(out + at, values(q)[at / kLanes] * inverse); });
      if (is_turbo(task.layout.value_type)) rotate_back(out, task.layout.value_width);
    }
  }
};

inline size_t partial_bytes(const HeadLayout& layout, int queries) {
  return sizeof(float) * queries * (Partial::kHeader + padded_width(layout.value_width));
}

// sums[query][vector] += left[query][step] * right[step][vector], for `steps` rounded up to four.
template <class Cache, int Queries, int Vectors>
INLINE void multiply_steps(typename Cache::Sum (&sums)[Queries][Vectors], const float* left, size_t left_stride,
                           const uint8_t* right, size_t right_stride, int steps, Lookahead& ahead) {
  constexpr int kVectorBytes = kLanes * Cache::kLaneBytes;
  constexpr unsigned kPeriod = larger(1, Lookahead::kAdvanceBytes / (Vectors * kVectorBytes));
  [[maybe_unused]] constexpr bool kIsCommon = Queries == kTileQueries && Vectors > 1;  // the tile that reads prompts
  _Pragma("GCC unroll 1") for (int first = 0; first < steps; first += 4) {
    UNROLLED_IF_COMMON (unsigned i = 0; i < 4; ++i) {
      const int step = first + i;
      if ((kPeriod > 4 ? first : 0) % kPeriod == 0 && i % kPeriod == 0) ahead.advance();
      decltype(Cache::read(right)) stored[Vectors];
      UNROLLED (int v = 0; v < Vectors; ++v) stored[v] = Cache::read(right + step * right_stride + v * kVectorBytes);
      UNROLLED (int q = 0; q < Queries; ++q) {
        const Words factor = broadcast_word(left + q * left_stride + step);
        UNROLLED (int v = 0; v < Vectors; ++v) sums[q][v] = Cache::add(sums[q][v], stored[v], factor);
      }
    }
  }
}

// Covers queries by vectors with tiles, and calls tile<Queries, Vectors>(query, vector, ahead) for each.
template <int Queries = kTileQueries, bool Wide = kLanes == 16, class Visit>
void for_each_tile(int query, int queries, int vectors, Lookahead& next, const Visit& tile) {
  constexpr int kVectors = Queries <= 2 || Wide ? 4 : 2;  // enough sums to hide the multiplier's latency
  for (; query + Queries <= queries; query += Queries) {
    int v = 0;
    for (; v + kVectors <= vectors; v += kVectors) tile.template operator()<Queries, kVectors>(query, v, next);
    for (; v < vectors; ++v) tile.template operator()<Queries, 1>(query, v, next);
  }
  if constexpr (Queries > 1)
    if (query < queries) for_each_tile<Queries == 6 ? 4 : Queries - 1, Wide>(query, queries, vectors, next, tile);
}

class Attention {
 public:
  static size_t scratch_bytes(const HeadLayout& layout, int queries) {
    return turbo_scratch_bytes(layout) + latent_scratch_bytes(layout) +
           queries * (sizeof(Query) + sizeof(float) * padded_width(layout.key_width));
  }

  Attention(const AttentionTask& task, uint8_t* scratch)
      : task_(task),
        count_(task.tokens * task.heads),
        score_scale_(task.scale * kLog2E),
        unpacked_(scratch),
        latent_values_(scratch + turbo_scratch_bytes(task.layout)),
        queries_(reinterpret_cast<Query*>(latent_values_ + latent_scratch_bytes(task.layout))),
        lefts_(reinterpret_cast<uint8_t*>(queries_ + count_)) {
    for (int q = 0; q < count_; ++q) prepare_query(q);
  }

  void run(int segment, const Partial& partial) {
    partial.clear(count_);
    const int end = smaller((segment + 1) * kSegmentTokens, task_.end_key());
    const int first_page = larger(segment * kSegmentTokens, task_.first_key()) / kPageTokens;
    for (int page = first_page; page * kPageTokens < end; ++page) {
      const int first = page * kPageTokens, keys = smaller(kPageTokens, end - first);
      const bool last = first + kPageTokens >= task_.end_key();
      const Kind& kind = kind_of(page);
      const uint8_t *head = head_of(page), *following = head_of(last ? page : page + 1);
      const size_t stream_bytes = round_up(kind_of(page + 1).bytes / kStreams, 64);
      Lookahead next{following, last ? following : following + stream_bytes, stream_bytes};
      const int vectors = smaller(count_of(keys, 2 * kLanes) * 2, kPageVectors);
      if (page == first_page || page % kMeanPages == 0) score_mean(page);
      if ((page + 1) % kMeanPages == 0 && is_turbo(kind_of(page + 1).layout.key_type))
        for (int at = 0; at < 2 * task_.layout.key_width; at += 64) __builtin_prefetch(mean_of(page + 1) + at);
      if (is_turbo(kind.layout.key_type)) {
        with_turbo(kind.layout.key_type, [&](auto turbo) { unpack_keys(turbo, head, next); });
        score(CacheQ8{}, unpacked_, vectors, next);
        for (int q = 0; page == 0 && q < count_; ++q)
          queries_[q].scores[0][0] = dot_with(q, head + key_row_at(task_.layout, kFirstKeyRow)) - queries_[q].bias;
      } else {
        with_format(kind.layout.key_type, [&](auto format) { score(format, head, vectors, next); });
      }

      if (task_.soft_cap > 0) cap_scores(vectors);

      const auto add_values = [&]<class Cache>(Cache, const uint8_t* values, const uint8_t* scales) {
        for (int q = 0; q < count_; ++q) {
          next.advance();
          weigh<Cache>(q, first, scales, partial);
          next.advance();
        }
        mix<Cache>(values, keys, next, partial);
      };
      const int width = task_.layout.value_width;
      const uint8_t* values = head + kind.values_at;
      if (kind.layout.values_in_keys) {
        derive_values(page, vectors);
        add_values(CacheF16{}, latent_values_, nullptr);
      } else if (is_turbo(kind.layout.value_type)) {
        with_turbo(kind.layout.value_type, [&]<class Turbo>(Turbo) {
          Turbo::template unpack<0>(values, Turbo::value_codes(width), unpacked_, next);
        });
        add_values(TurboValues{}, unpacked_, head + kind.bytes - 2 * kPageTokens);
      } else {
        with_format(kind.layout.value_type,
                    [&](auto format) { add_values(format, values, values + CacheQ8::value_scales_at(width)); });
      }
    }
  }

 private:
  struct alignas(64) Query {
    Floats scores[kPageVectors];  // then the weights, as the values' format wants them
    float weight_scale, bias;     // the bias is the score of the mean that the keys lack
    int position;                 // of the last key that it sees
  };
  static constexpr size_t kQueryFloats = sizeof(Query) / sizeof(float);

  // A score may pass the top by this much before all is scaled down, which is then rare after a segment's first page.
  static constexpr float kSlack = 12;

  using QueryGroup = Activations<CacheQ8::kArithmetic>;

  // Sealed pages, or open ones.
  struct Kind {
    HeadLayout layout;
    size_t values_at = key_bytes(layout), bytes = head_bytes(layout);
  };

  [[nodiscard]] const Kind& kind_of(int page) const { return page < first_open_ ? sealed_ : open_; }

  [[nodiscard]] const uint8_t* head_of(int page) const {
    if (page >= first_open_) return task_.pages[page - first_open_] + task_.head_offset;
    return task_.blocks[page / kBlockPages] + task_.block_offset + page % kBlockPages * sealed_.bytes;
  }

  [[nodiscard]] const float* floats_of(int q) const {
    return task_.queries + q / task_.heads * task_.query_stride + q % task_.heads * task_.layout.key_width;
  }

  [[nodiscard]] float dot_with(int q, const uint8_t* halves) const {
    const float* query = floats_of(q);
    Floats sum = {};
    for_each_vector(task_.layout.key_width, [&](int at, auto part) {
      sum = multiply_add(part.read(query + at), load_halves(halves + 2 * at), sum);
    });
    return sum_of(sum);
  }

  // In floats, since a mean may be far larger than what is left of the keys.
  void score_mean(int page) {
    if (!is_turbo(kind_of(page).layout.key_type)) {
      for (int q = 0; q < count_; ++q) queries_[q].bias = 0;
      return;
    }
    for (int q = 0; q < count_; ++q) queries_[q].bias = dot_with(q, mean_of(page));
  }

  [[nodiscard]] const uint8_t* mean_of(int page) const {
    return head_of(page - page % kBlockPages) + key_row_at(task_.layout, page % kBlockPages / kMeanPages);
  }

  void derive_values(int page, int vectors) const {
    const HeadLayout& layout = kind_of(page).layout;
    const bool sealed = is_turbo(layout.key_type);
    values_from_keys(layout, sealed ? unpacked_ : head_of(page), sealed ? mean_of(page) : nullptr, vectors,
                     latent_values_);
    if (sealed && page == 0)
      std::memcpy(latent_values_, head_of(0) + key_row_at(layout, kFirstKeyRow), 2 * padded_width(layout.value_width));
  }

  // Into a page of 8-bit keys.
  template <class Turbo>
  void unpack_keys(Turbo /*format*/, const uint8_t* page, Lookahead& next) {
    const int width = task_.layout.key_width;
    Turbo::template unpack<excess_of(CacheQ8::kCodes)>(page, Turbo::key_codes(width), unpacked_, next);
    for (int group = 0; group * CacheQ8::kKeyGroup < width; ++group)
      std::memcpy(unpacked_ + CacheQ8::key_scales_at(width) + 2 * group * kPageTokens,
                  page + Turbo::packed(Turbo::key_codes(width)), 2 * kPageTokens);
  }

  // 16-bit keys take floats, [query][dimension]; 8-bit keys take activations, [group][query].
  void prepare_query(int q) {
    const int width = task_.layout.key_width;
    const float* query = floats_of(q);
    queries_[q].position = task_.whole_length > 0 ? task_.whole_length - 1 : task_.first_position + q / task_.heads;
    if (task_.layout.key_type == CacheType::F16) {
      float* left = reinterpret_cast<float*>(lefts_) + q * padded_width(width);
      std::memset(left + width, 0, (padded_width(width) - width) * sizeof(float));
      return void(std::memcpy(left, query, width * sizeof(float)));
    }
    for (int group = 0, first = 0; first < width; ++group, first += CacheQ8::kKeyGroup) {
      float padded[CacheQ8::kKeyGroup] = {};
      for_each_vector(smaller(CacheQ8::kKeyGroup, width - first),
                      [&](int at, auto part) { store(padded + at, part.read(query + first + at)); });
      quantize_block<CacheQ8::kCodes>(padded, CacheQ8::kKeyGroup, lefts_ + (group * count_ + q) * sizeof(QueryGroup));
    }
  }

  void score(CacheF16 /*format*/, const uint8_t* page, int vectors, Lookahead& next) {
    const int width = padded_width(task_.layout.key_width);
    for_each_tile(0, count_, vectors, next, [&]<int Queries, int Vectors>(int query, int vector, Lookahead& shared) {
      Lookahead ahead = shared;
      Floats sums[Queries][Vectors] = {};
      multiply_steps<CacheF16>(sums, reinterpret_cast<const float*>(lefts_) + query * width, width,
                               page + vector * kLanes * CacheF16::kLaneBytes, kPageTokens * CacheF16::kLaneBytes, width,
                               ahead);
      shared = ahead;
      UNROLLED (int q = 0; q < Queries; ++q)
        UNROLLED (int v = 0; v < Vectors; ++v) queries_[query + q].scores[vector + v] = sums[q][v];
    });
  }

  void score(CacheQ8 /*format*/, const uint8_t* page, int vectors, Lookahead& next) {
    const int width = task_.layout.key_width;
    for_each_tile<kTileTokens, false>(
        0, count_, vectors, next, [&]<int Queries, int Vectors>(int query, int vector, Lookahead& shared) {
          Lookahead ahead = shared;
          Floats totals[Queries * Vectors] = {};
          const QueryGroup* x = reinterpret_cast<const QueryGroup*>(lefts_) + query;
          const uint8_t* scales = page + CacheQ8::key_scales_at(width) + 2 * vector * kLanes;
          for (int group = 0; group * CacheQ8::kKeyGroup < width; ++group, x += count_) {
            const uint8_t* codes = page + group * CacheQ8::kKeyGroup * kPageTokens + vector * sizeof(Words);
            CacheQ8::KeyPanel keys[Vectors];
            UNROLLED (int v = 0; v < Vectors; ++v)
              keys[v] = {codes + v * sizeof(Words), scales + 2 * (group * kPageTokens + v * kLanes), &ahead, v};
            Tile<CacheQ8::kArithmetic, Vectors, Queries, CacheQ8::KeyPanel, Vectors>{keys, x, totals}.add_group(0);
          }
          UNROLLED (int i = 0; i < Queries * Vectors; ++i)
            queries_[query + i / Vectors].scores[vector + i % Vectors] = totals[i];
          shared = ahead;
        });
  }

  // The cap is on the whole score, of which the bias is a part that is added later.
  void cap_scores(int vectors) {
    for (int q = 0; q < count_; ++q)
      for (int v = 0; v < vectors; ++v) {
        Query& query = queries_[q];
        query.scores[v] = soft_capped(query.scores[v] + query.bias, task_.soft_cap / task_.scale) - query.bias;
      }
  }

  // Turns one query's scores into weights, and moves its softmax on.
  template <class Cache>
  INLINE void weigh(int q, int first, const uint8_t* scales, const Partial& partial) {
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
    const Floats score_scale = splat(score_scale_);
    const float bias = query.bias * score_scale_;
    if (any_above(tops * score_scale + bias, partial.top(q) + kSlack))
      partial.raise(q, largest_of(tops) * score_scale_ + bias);
    const Floats shift = splat(bias - partial.top(q));
    _Pragma("GCC unroll 8") for (int v = 0; v < kPageVectors; ++v) {
      Floats weights = power_of_two(multiply_add(query.scores[v], score_scale, shift));
      sum += weights;
      if constexpr (Cache::kStepValues > 1) {
        weights *= Cache::scales(scales, v);
        largest = larger(largest, weights);
      }
      query.scores[v] = weights;
    }
    partial.weights(q) += sum;
    if constexpr (Cache::kStepValues > 1) {
      query.weight_scale = larger(1e-30f, largest_of(largest)) * (1.0f / Cache::kLargestWeight);
      Cache::round_weights(query.scores, 1 / query.weight_scale);
    }
  }

  template <class Cache>
  ONE_COPY_IN_WASM void mix(const uint8_t* page, int keys, Lookahead& next, const Partial& partial) {
    for_each_tile(0, count_, partial.width / kLanes, next,
                  [&]<int Queries, int Vectors>(int query, int vector, Lookahead& shared) {
                    Lookahead ahead = shared;
                    typename Cache::Sum sums[Queries][Vectors] = {};
                    multiply_steps<Cache>(sums, reinterpret_cast<const float*>(queries_[query].scores), kQueryFloats,
                                          page + vector * kLanes * Cache::kLaneBytes, partial.width * Cache::kLaneBytes,
                                          count_of(keys, Cache::kStepValues), ahead);
                    shared = ahead;
                    UNROLLED (int q = 0; q < Queries; ++q) {
                      const Query& state = queries_[query + q];
                      Floats* values = partial.values(query + q) + vector;
                      UNROLLED (int v = 0; v < Vectors; ++v) values[v] = added(values[v], sums[q][v], state);
                    }
                  });
  }

  INLINE static Floats added(Floats total, Floats sum, const Query& /*query*/) { return total + sum; }
  INLINE static Floats added(Floats total, Ints sum, const Query& query) {
    return multiply_add(to_floats(sum), splat(query.weight_scale), total);
  }

  const AttentionTask& task_;
  const Kind sealed_{task_.layout}, open_{task_.layout.open()};
  const int first_open_ = task_.blocks == nullptr ? 0 : task_.first_position / kBlockTokens * kBlockPages;
  const int count_;
  const float score_scale_;
  uint8_t* const unpacked_;  // a turbo page's keys, then its values
  uint8_t* const latent_values_;
  Query* const queries_;
  uint8_t* const lefts_;  // the queries, as the keys' format wants them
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
