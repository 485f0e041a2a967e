// The forward pass of the lightning indexer: it caches a small key for each entry of the KV cache, and selects the
// entries that a token attends to. An entry's score is the sum over the heads of weight * ReLU(query . key). The
// reference also multiplies by positive constants, which change no ranking.
#pragma once

#include <bit>

#include "core/half.h"
#include "runtime/model/mixers/paged_attention.h"
#include "runtime/model/projector.h"

namespace ix {

// Writes the indices of the highest scores in ascending order. Of equal scores, the earlier wins. `scratch` is as long
// as the scores.
inline void select_positions(std::span<const float> scores, std::span<int> scratch, std::span<int> top) {
  // Integers in the order of the floats: a NaN among floats would break the partition.
  const auto rank = [](float score) {
    const auto bits = std::bit_cast<int32_t>(score);
    return bits < 0 ? INT32_MIN - bits : bits;
  };
  std::ranges::transform(scores, scratch.begin(), rank);
  const auto lowest_kept = scratch.end() - std::ssize(top);
  std::nth_element(scratch.begin(), lowest_kept, scratch.end());
  const int threshold = *lowest_kept;
  auto ties = std::count(lowest_kept, scratch.end(), threshold);
  auto next = top.begin();
  for (int position = 0; next != top.end(); ++position) {
    const int own = rank(scores[position]);
    if (own < threshold || (own == threshold && ties == 0)) continue;
    if (own == threshold) --ties;
    *next++ = position;
  }
}

class Indexer {
 public:
  // Where the indexer's projections go. A token keeps its first row, even once others have been dropped.
  struct Inputs {
    Rows queries, keys, head_weights;
  };

  // All of a model's indexers have the same config.
  Indexer(const Model& model, const IndexerConfig& config, const AttentionConfig& attention, PagedAttention& paged)
      : model_(model), kernels_(model.kernels), config_(config), attention_(attention), paged_(paged) {}

  void begin_step(Batch batch, int tokens) {
    projected_.reserve(tokens, sizeof(float) * config_.projected_size());
    most_entries_ = 0;
    for (const Span& span : batch) most_entries_ = std::max(most_entries_, attention_.entries_at(span.cache_end() - 1));
    if (!selects()) return;
    // Rounded up, so that a growing sequence seldom allocates.
    const size_t row_bytes = sizeof(float) * std::bit_ceil<size_t>(round_up(most_entries_, kPageTokens));
    scores_.reserve(std::min(tokens, wave_tokens()), row_bytes);
    ranks_.reserve(std::min(tokens, wave_tokens()), row_bytes);
  }

  [[nodiscard]] Inputs inputs() const {
    const Rows keys = projected_.rows().from_column(config_.heads * config_.head_dim);
    return {projected_.rows(), keys, keys.from_column(config_.head_dim)};
  }

  [[nodiscard]] Projection query_projection(const IndexerWeights& w) const {
    return {.linear = &w.query, .out = inputs().queries, .max_strips = selects() ? INT32_MAX : 0};
  }

  void rotate_queries(const BatchToken& token) const {
    for (int head = 0; selects() && head < config_.heads; ++head)
      rotate(token, inputs().queries[token.row] + head * config_.head_dim);
  }

  // Where each token is an entry: applies the norm and RoPE to its projected key, and caches that.
  void store_own_key(const Step& step, const IndexerWeights& w, const BatchToken& token) const {
    constexpr float kNormEpsilon = 1e-6f;
    float* key = inputs().keys[token.row];
    kernels_.layer_norm(key, w.key_norm.data(), kNormEpsilon, config_.head_dim, key);
    rotate(token, key);
    store_key(step, *token.span, token.cache_index(), key);
  }

  void store_key(const Step& step, const Span& span, int entry, const float* key) const {
    const int page_entries = attention_.page_entries();
    uint16_t* column = model_.kv.indexer_keys(span, step.layer, entry / page_entries) + entry % page_entries;
    for (int i = 0; i < config_.head_dim; ++i) column[i * page_entries] = float_to_half(key[i]);
  }

  // A few tokens at a time, since each has a score for every entry.
  void select(Step& step) const {
    for (int first = 0; selects() && first < step.size(); first += wave_tokens()) {
      const auto wave = step.tokens.subspan(first, std::min(wave_tokens(), step.size() - first));
      const auto tokens = static_cast<int>(wave.size());
      step.worker.parallel_for(ceil_div(most_entries_, attention_.page_entries()), [&](int page) {
        for (int t = 0; t < tokens; ++t) score_page(step, wave[t], page, scores_.rows()[t]);
      });
      step.worker.parallel_for(tokens, [&](int t) {
        const size_t entries = attention_.entries_at(wave[t].cache_index()), top_k = attention_.top_k;
        if (entries <= top_k) return;
        select_positions({scores_.rows()[t], entries}, {reinterpret_cast<int*>(ranks_[t]), entries},
                         {paged_.selection_of(wave[t]), top_k});
      });
    }
  }

 private:
  // Until a sequence has more entries than the top-k, all are attended to and no query is needed.
  [[nodiscard]] bool selects() const { return most_entries_ > attention_.top_k; }
  [[nodiscard]] int wave_tokens() const { return std::max(16, model_.max_threads()); }

  void rotate(const BatchToken& token, float* head) const {
    kernels_.rope(head + config_.rotary_offset, paged_.rope_angles_of(token, attention_), attention_.rotary_dim,
                  model_.config.architecture.indexer_rope_pairs);
  }

  void score_page(const Step& step, const BatchToken& token, int page, float* scores) const {
    const int entries = attention_.entries_at(token.cache_index()), page_entries = attention_.page_entries();
    if (entries <= attention_.top_k || page * page_entries >= entries) return;
    kernels_.indexer_scores(inputs().queries[token.row], inputs().head_weights[token.row], config_.heads,
                            config_.head_dim, model_.kv.indexer_keys(*token.span, step.layer, page), page_entries,
                            scores + page * page_entries);
  }

  const Model& model_;
  const KernelTable& kernels_;
  const IndexerConfig config_;
  const AttentionConfig attention_;
  PagedAttention& paged_;
  int most_entries_ = 0;  // of the step's sequences
  ScratchRows projected_;
  ScratchRows scores_, ranks_;  // [token of the wave][entry]
};

}  // namespace ix
