// Flash attention over the paged KV cache: for each page, scores = Q K^T, a step of the online softmax, then
// out += P V. All the queries of a task share each load of K and V, so GQA and prefill read the cache once.
#pragma once

#include "backends/kernels/attention_tile.h"
#include "backends/kernels/mla.h"
#include "backends/kernels/online_softmax.h"
#include "backends/kernels/sparse_attention.h"
#include "backends/kernels/tile.h"

namespace ix {
namespace {

using QueryGroup = Activations<CacheQ8::kArithmetic>;

struct alignas(64) QueryState {
  Floats scores[kPageVectors];  // of one page; then the softmax weights, as the values' format needs them
  float weight_scale;           // of the weights, where they are quantized
  float bias;                   // the score of the mean that was subtracted from sealed keys
  int position;

  // `sum` is of a page's values under its weights.
  INLINE static void add_to(Floats& total, Floats sum) { total += sum; }
  INLINE void add_to(Floats& total, Ints sum) const {
    total = multiply_add(to_floats(sum), splat(weight_scale), total);
  }
};

// A page's integer products, by a matrix unit. The queries' groups are [group][query].
struct PageProducts {
  int min_queries;
  void (*compute_scores)(const uint8_t* keys, int key_dim, int vectors, const QueryGroup*, QueryState*, int queries);
  void (*add_q8_values)(const uint8_t* values, QueryState*, int queries, const SoftmaxState&);
  void (*add_turbo_values)(const uint8_t* values, QueryState*, int queries, const SoftmaxState&);
};

class FlashAttention {
 public:
  static size_t scratch_bytes(const HeadLayout& layout, int queries) {
    return turbo_scratch_bytes(layout) + latent_scratch_bytes(layout) +
           queries * (sizeof(QueryState) + sizeof(float) * padded_dim(layout.key_dim));
  }

  // `matrix_unit` may be null.
  FlashAttention(const AttentionTask& task, uint8_t* scratch, const PageProducts* matrix_unit)
      : task_(task),
        num_queries_(task.tokens * task.heads),
        matrix_unit_(matrix_unit != nullptr && num_queries_ >= matrix_unit->min_queries ? matrix_unit : nullptr),
        score_scale_(task.scale * kLog2E),
        unpacked_(scratch),
        latent_values_(scratch + turbo_scratch_bytes(task.layout)),
        queries_(reinterpret_cast<QueryState*>(latent_values_ + latent_scratch_bytes(task.layout))),
        packed_queries_(reinterpret_cast<uint8_t*>(queries_ + num_queries_)) {
    for (int q = 0; q < num_queries_; ++q) prepare_query(q);
  }

  // Computes the softmax state of all the queries over one split of positions.
  void run(int split, const SoftmaxState& partial) {
    partial.clear(num_queries_);
    const int end = smaller((split + 1) * kSplitTokens, task_.end_key());
    const int first_page = larger(split * kSplitTokens, task_.first_key()) / kPageTokens;
    for (int page = first_page; page * kPageTokens < end; ++page) {
      const int first = page * kPageTokens, keys = smaller(kPageTokens, end - first);
      const bool last = first + kPageTokens >= task_.end_key();
      const PageFormat& page_format = format_of(page);
      const int vectors = smaller(ceil_div(keys, 2 * kLanes) * 2, kPageVectors);
      const bool is_gathered = kHasSparseAttention && task_.layout.is_gathered;
      const uint8_t* head = is_gathered ? gather(first, vectors) : head_of(page);
      // The next page is prefetched while this one is computed.
      const bool prefetches = !last && !is_gathered;
      const uint8_t* following = prefetches ? head_of(page + 1) : head;
      const size_t stream_bytes = round_up(format_of(page + 1).bytes / kStreams, 64);
      Prefetcher next{following, prefetches ? following + stream_bytes : following, stream_bytes};
      // Q K^T. Sealed keys are stored less their mean, whose score is added back, and the very first key is exact.
      if (page == first_page || page % kMeanPages == 0) score_mean(page);
      if ((page + 1) % kMeanPages == 0 && is_turbo(format_of(page + 1).layout.key_type))
        for (int at = 0; at < 2 * task_.layout.key_dim; at += 64) __builtin_prefetch(mean_of(page + 1) + at);
      if (is_turbo(page_format.layout.key_type)) {
        with_turbo(page_format.layout.key_type, [&](auto turbo) { unpack_keys(turbo, head, next); });
        compute_scores(CacheQ8{}, unpacked_, vectors, next);
        for (int q = 0; page == 0 && q < num_queries_; ++q)
          queries_[q].scores[0][0] = dot_with(q, head + key_row_at(task_.layout, kFirstKeyRow)) - queries_[q].bias;
      } else {
        with_format(page_format.layout.key_type, [&](auto format) { compute_scores(format, head, vectors, next); });
      }

      if (task_.soft_cap > 0) cap_scores(vectors);

      // The softmax, then P V.
      const auto add_values = [&]<class Cache>(Cache, const uint8_t* values, const uint8_t* scales) {
        for (int q = 0; q < num_queries_; ++q) {
          next.advance();
          softmax_step<Cache>(q, first, scales, partial);
          next.advance();
        }
        accumulate_values<Cache>(values, keys, next, partial);
      };
      const int width = task_.layout.value_dim;
      const uint8_t* values = head + page_format.values_at;
      if (page_format.layout.values_in_keys) {
        if (!is_gathered) derive_values(page, vectors);
        add_values(CacheF16{}, latent_values_, nullptr);
      } else if (is_turbo(page_format.layout.value_type)) {
        with_turbo(page_format.layout.value_type, [&]<class Turbo>(Turbo) {
          Turbo::template unpack<0>(values, Turbo::value_codes(width), unpacked_, next);
        });
        add_values(TurboValues{}, unpacked_, head + page_format.bytes - 2 * kPageTokens);
      } else {
        with_format(page_format.layout.value_type,
                    [&](auto format) { add_values(format, values, values + CacheQ8::value_scales_at(width)); });
      }
    }
  }

 private:
  static constexpr size_t kQueryFloats = sizeof(QueryState) / sizeof(float);

  // A score may exceed the running maximum by this much (a factor of 4096) before the state is rescaled. That makes
  // rescaling rare after a split's first page.
  static constexpr float kRescaleThreshold = 12;

  // The format of a page's head, which differs between sealed and open pages.
  struct PageFormat {
    HeadLayout layout;
    size_t values_at = key_bytes(layout), bytes = head_bytes(layout);
  };

  [[nodiscard]] const PageFormat& format_of(int page) const { return page < first_open_page_ ? sealed_ : open_; }

  [[nodiscard]] const uint8_t* head_of(int page) const {
    if (page >= first_open_page_) return task_.pages[page - first_open_page_] + task_.head_offset;
    return task_.sealed_blocks[page / kTurboBlockPages] + task_.sealed_head_offset +
           page % kTurboBlockPages * sealed_.bytes;
  }

  [[nodiscard]] const float* query_row(int q) const {
    return task_.queries + q / task_.heads * task_.query_stride + q % task_.heads * task_.layout.key_dim;
  }

  [[nodiscard]] float dot_with(int q, const uint8_t* halves) const {
    const float* query = query_row(q);
    Floats sum = {};
    for_each_vector(task_.layout.key_dim, [&](int at, auto part) {
      sum = multiply_add(part.read(query + at), load_halves(halves + 2 * at), sum);
    });
    return reduce_sum(sum);
  }

  // This dot product is in floats, since the mean may be far larger than the centered keys.
  void score_mean(int page) {
    if (!is_turbo(format_of(page).layout.key_type)) {
      for (int q = 0; q < num_queries_; ++q) queries_[q].bias = 0;
      return;
    }
    for (int q = 0; q < num_queries_; ++q) queries_[q].bias = dot_with(q, mean_of(page));
  }

  [[nodiscard]] const uint8_t* mean_of(int page) const {
    return head_of(page - page % kTurboBlockPages) + key_row_at(task_.layout, page % kTurboBlockPages / kMeanPages);
  }

  // MLA stores no values, so they are transposed out of the page's keys.
  void derive_values(int page, int vectors) const {
    const HeadLayout& layout = format_of(page).layout;
    const bool sealed = is_turbo(layout.key_type);
    values_from_keys(layout, sealed ? unpacked_ : head_of(page), sealed ? mean_of(page) : nullptr, vectors,
                     latent_values_);
    if (sealed && page == 0)
      std::memcpy(latent_values_, head_of(0) + key_row_at(layout, kFirstKeyRow), 2 * padded_dim(layout.value_dim));
  }

  // Sparse attention makes a page of the selected keys, and returns it. Their values go to latent_values_.
  [[nodiscard]] const uint8_t* gather(int first, int vectors) const {
    uint8_t* keys = latent_values_ + CacheF16::value_bytes(task_.layout.value_dim);
    gather_page(task_, first, vectors, keys, latent_values_);
    return keys;
  }

  // Expands a sealed page's keys into the layout of q8_0 keys.
  template <class Turbo>
  void unpack_keys(Turbo /*format*/, const uint8_t* page, Prefetcher& next) {
    const int width = task_.layout.key_dim;
    Turbo::template unpack<dot_zero_point(CacheQ8::kCodes)>(page, Turbo::key_codes(width), unpacked_, next);
    for (int group = 0; group * CacheQ8::kKeyGroup < width; ++group)
      std::memcpy(unpacked_ + CacheQ8::key_scales_at(width) + 2 * group * kPageTokens,
                  page + Turbo::packed(Turbo::key_codes(width)), 2 * kPageTokens);
  }

  // For F16 keys the queries stay floats, [query][dimension]. For 8-bit keys they are quantized, [group][query].
  void prepare_query(int q) {
    const int width = task_.layout.key_dim;
    const float* query = query_row(q);
    queries_[q].position = task_.first_position + q / task_.heads;
    if (task_.layout.key_type == CacheType::F16) {
      float* left = reinterpret_cast<float*>(packed_queries_) + q * padded_dim(width);
      std::memset(left + width, 0, (padded_dim(width) - width) * sizeof(float));
      std::memcpy(left, query, width * sizeof(float));
      return;
    }
    for (int group = 0, first = 0; first < width; ++group, first += CacheQ8::kKeyGroup) {
      float padded[CacheQ8::kKeyGroup] = {};
      for_each_vector(smaller(CacheQ8::kKeyGroup, width - first),
                      [&](int at, auto part) { store(padded + at, part.read(query + first + at)); });
      quantize_block<CacheQ8::kCodes>(padded, CacheQ8::kKeyGroup,
                                      packed_queries_ + (group * num_queries_ + q) * sizeof(QueryGroup));
    }
  }

  void compute_scores(CacheF16 /*format*/, const uint8_t* page, int vectors, Prefetcher& next) {
    const int width = padded_dim(task_.layout.key_dim);
    for_each_tile(0, num_queries_, vectors, next,
                  [&]<int Queries, int Vectors>(int query, int vector, Prefetcher& shared) {
                    Prefetcher ahead = shared;
                    Floats sums[Queries][Vectors] = {};
                    multiply_steps<CacheF16>(sums, reinterpret_cast<const float*>(packed_queries_) + query * width,
                                             width, page + vector * kLanes * CacheF16::kLaneBytes,
                                             kPageTokens * CacheF16::kLaneBytes, width, ahead);
                    shared = ahead;
                    UNROLLED (int q = 0; q < Queries; ++q)
                      UNROLLED (int v = 0; v < Vectors; ++v) queries_[query + q].scores[vector + v] = sums[q][v];
                  });
  }

  void compute_scores(CacheQ8 /*format*/, const uint8_t* page, int vectors, Prefetcher& next) {
    const int width = task_.layout.key_dim;
    const auto* groups = reinterpret_cast<const QueryGroup*>(packed_queries_);
    if (matrix_unit_ != nullptr)
      return matrix_unit_->compute_scores(page, width, vectors, groups, queries_, num_queries_);
    for_each_tile<kTileTokens, false>(
        0, num_queries_, vectors, next, [&]<int Queries, int Vectors>(int query, int vector, Prefetcher& shared) {
          Prefetcher ahead = shared;
          Floats totals[Queries * Vectors] = {};
          const QueryGroup* x = groups + query;
          const uint8_t* scales = page + CacheQ8::key_scales_at(width) + 2 * vector * kLanes;
          for (int group = 0; group * CacheQ8::kKeyGroup < width; ++group, x += num_queries_) {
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

  // The softcap applies to the whole score, so the bias is added before it and taken off again.
  void cap_scores(int vectors) {
    for (int q = 0; q < num_queries_; ++q)
      for (int v = 0; v < vectors; ++v) {
        QueryState& query = queries_[q];
        query.scores[v] = soft_capped(query.scores[v] + query.bias, task_.soft_cap / task_.scale) - query.bias;
      }
  }

  // One query's step of the online softmax: masks the page's scores (causally, and by the sliding window), rescales the
  // state if need be, and replaces the scores by their exponentials. Quantized values' scales fold into those weights.
  template <class Cache>
  INLINE void softmax_step(int q, int first, const uint8_t* scales, const SoftmaxState& partial) {
    QueryState& query = queries_[q];
    const int own = query.position - first;
    const int causal_newest = task_.masks_own_key ? own - 1 : own;
    int newest = task_.bidirectional_length > 0 ? task_.bidirectional_length - 1 - first : causal_newest;
    if (task_.lookahead > 0) newest = smaller(newest, own + task_.lookahead);
    const int first_stored = task_.masks_first_key ? 1 - first : 0;
    const int oldest = task_.sliding_window > 0 ? own - task_.sliding_window + 1 : first_stored;
    if (newest < kPageTokens - 1 || oldest > 0) {
      Ints slots = {};
      UNROLLED (int lane = 0; lane < kLanes; ++lane) slots[lane] = lane;
      for (int v = 0; v < kPageVectors; ++v, slots += kLanes)
        query.scores[v] = slots >= oldest && slots <= newest ? query.scores[v] : splat(-__builtin_inff());
    }
    Floats maxima = query.scores[0], sum = {}, largest = {};
    UNROLLED (int v = 1; v < kPageVectors; ++v) maxima = larger(maxima, query.scores[v]);
    const Floats score_scale = splat(score_scale_);
    const float bias = query.bias * score_scale_;
    if (any_above(maxima * score_scale + bias, partial.max_score(q) + kRescaleThreshold))
      partial.rescale(q, reduce_max(maxima) * score_scale_ + bias);
    const Floats shift = splat(bias - partial.max_score(q));
    _Pragma("GCC unroll 8") for (int v = 0; v < kPageVectors; ++v) {
      Floats weights = fast_exp2(multiply_add(query.scores[v], score_scale, shift));
      sum += weights;
      if constexpr (Cache::kStepValues > 1) {
        weights *= Cache::scales(scales, v);
        largest = larger(largest, weights);
      }
      query.scores[v] = weights;
    }
    partial.sum_exp(q) += sum;
    if constexpr (Cache::kStepValues > 1) {
      query.weight_scale = larger(1e-30f, reduce_max(largest)) * (1.0f / Cache::kLargestWeight);
      Cache::round_weights(query.scores, 1 / query.weight_scale);
    }
  }

  // Adds P V to the state.
  template <class Cache>
  ONE_COPY_IN_WASM void accumulate_values(const uint8_t* page, int keys, Prefetcher& next,
                                          const SoftmaxState& partial) {
    if (Cache::kStepValues > 1 && matrix_unit_ != nullptr) {
      const auto add = std::is_same_v<Cache, CacheQ8> ? matrix_unit_->add_q8_values : matrix_unit_->add_turbo_values;
      return add(page, queries_, num_queries_, partial);
    }
    for_each_tile(0, num_queries_, partial.width / kLanes, next,
                  [&]<int Queries, int Vectors>(int query, int vector, Prefetcher& shared) {
                    Prefetcher ahead = shared;
                    typename Cache::Sum sums[Queries][Vectors] = {};
                    multiply_steps<Cache>(sums, reinterpret_cast<const float*>(queries_[query].scores), kQueryFloats,
                                          page + vector * kLanes * Cache::kLaneBytes, partial.width * Cache::kLaneBytes,
                                          ceil_div(keys, Cache::kStepValues), ahead);
                    shared = ahead;
                    UNROLLED (int q = 0; q < Queries; ++q) {
                      const QueryState& state = queries_[query + q];
                      Floats* values = partial.values(query + q) + vector;
                      UNROLLED (int v = 0; v < Vectors; ++v) state.add_to(values[v], sums[q][v]);
                    }
                  });
  }

  const AttentionTask& task_;
  const PageFormat sealed_{task_.layout}, open_{task_.layout.open()};
  const int first_open_page_ =
      task_.sealed_blocks == nullptr ? 0 : task_.first_position / kTurboBlockTokens * kTurboBlockPages;
  const int num_queries_;  // tokens * heads
  const PageProducts* const matrix_unit_;
  const float score_scale_;
  uint8_t* const unpacked_;  // a turbo page's keys, then its values
  uint8_t* const latent_values_;
  QueryState* const queries_;
  uint8_t* const packed_queries_;  // as the keys' format needs them
};

inline size_t attention_scratch_bytes(const HeadLayout& layout, int queries) {
  return 2 * partial_bytes(layout, queries) + FlashAttention::scratch_bytes(layout, queries);
}

inline void attend(const AttentionTask& task, uint8_t* scratch, const PageProducts* matrix_unit) {
  const int queries = task.tokens * task.heads;
  const size_t bytes = partial_bytes(task.layout, queries);
  const SoftmaxState whole(scratch, task.layout), later(scratch + bytes, task.layout);
  FlashAttention attention(task, scratch + 2 * bytes, matrix_unit);
  attention.run(task.first_split(), whole);
  for (int split = task.first_split() + 1; split < task.end_split(); ++split) {
    attention.run(split, later);
    whole.merge(later, queries);
  }
  whole.finish(task);
}

inline void attend_split(const AttentionTask& task, int split, uint8_t* partial, uint8_t* scratch,
                         const PageProducts* matrix_unit) {
  FlashAttention(task, scratch, matrix_unit).run(split, SoftmaxState(partial, task.layout));
}

inline void merge_splits(const AttentionTask& task, uint8_t* partials) {
  const int queries = task.tokens * task.heads;
  const SoftmaxState whole(partials, task.layout);
  for (int i = 1; i < task.end_split() - task.first_split(); ++i)
    whole.merge(SoftmaxState(partials + i * partial_bytes(task.layout, queries), task.layout), queries);
  whole.finish(task);
}

}  // namespace
}  // namespace ix
