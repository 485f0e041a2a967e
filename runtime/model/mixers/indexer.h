// The forward pass of DSA's lightning indexer: it caches each token's key, and selects the positions that the token
// attends to. A position's score is the sum over the heads of weight * ReLU(query . key). The reference also multiplies
// by positive constants, which change no ranking.
#pragma once

#include <bit>

#include "runtime/model/mixers/paged_attention.h"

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

  Indexer(const Model& model, const MlaConfig& config, PagedAttention& paged)
      : model_(model),
        kernels_(model.kernels),
        config_(config.indexer),
        top_k_(config.attention.top_k),
        rotary_dim_(config.attention.rotary_dim),
        paged_(paged) {}

  void begin_step(Batch batch, int tokens) {
    projected_.reserve(tokens, sizeof(float) * config_.projected_size());
    longest_ = 0;
    for (const Span& span : batch) longest_ = std::max(longest_, span.cache_end());
    if (!selects()) return;
    // Rounded up, so that a growing sequence seldom allocates.
    const size_t row_bytes = sizeof(float) * std::bit_ceil<size_t>(round_up(longest_, kPageTokens));
    scores_.reserve(std::min(tokens, wave_tokens()), row_bytes);
    ranks_.reserve(std::min(tokens, wave_tokens()), row_bytes);
  }

  // Until a sequence is longer than the top-k, every position is attended to and no query is needed.
  [[nodiscard]] bool selects() const { return longest_ > top_k_; }

  [[nodiscard]] Inputs inputs() const {
    const Rows keys = projected_.rows().from_column(config_.heads * config_.head_dim);
    return {projected_.rows(), keys, keys.from_column(config_.head_dim)};
  }

  // Applies the norm and RoPE, and caches the key.
  void store_key(const Step& step, const IndexerWeights& w, const BatchToken& token) const {
    float* key = inputs().keys[token.row];
    kernels_.layer_norm(key, w.key_norm.data(), IndexerConfig::kNormEpsilon, config_.head_dim, key);
    rotate(token, key);
    for (int head = 0; selects() && head < config_.heads; ++head)
      rotate(token, inputs().queries[token.row] + head * config_.head_dim);
    const int index = token.cache_index();
    kernels_.store_head(config_.key_layout(), key, nullptr, index % kPageTokens,
                        model_.kv.indexer_keys(*token.span, step.layer, index / kPageTokens));
  }

  // A few tokens at a time, since each has a score for every position.
  void select(Step& step) const {
    for (int first = 0; selects() && first < step.size(); first += wave_tokens()) {
      const auto wave = step.tokens.subspan(first, std::min(wave_tokens(), step.size() - first));
      const int tokens = static_cast<int>(wave.size()), pages = ceil_div(longest_, kPageTokens);
      step.worker.parallel_for(pages, [&](int page) {
        for (int t = 0; t < tokens; ++t) score_page(step, wave[t], page, scores_.rows()[t]);
      });
      step.worker.parallel_for(tokens, [&](int t) {
        const size_t count = wave[t].cache_index() + 1;
        if (count <= size_t(top_k_)) return;
        select_positions({scores_.rows()[t], count}, {reinterpret_cast<int*>(ranks_[t]), count},
                         {paged_.selection_of(wave[t]), size_t(top_k_)});
      });
    }
  }

 private:
  [[nodiscard]] int wave_tokens() const { return std::max(16, model_.max_threads()); }

  void rotate(const BatchToken& token, float* head) const {
    kernels_.rope(head, paged_.rope_angles_of(token), rotary_dim_, model_.config.architecture.indexer_rope_pairs);
  }

  void score_page(const Step& step, const BatchToken& token, int page, float* scores) const {
    if (token.cache_index() < top_k_ || page * kPageTokens > token.cache_index()) return;
    kernels_.indexer_scores(inputs().queries[token.row], inputs().head_weights[token.row], config_.heads,
                            config_.head_dim, model_.kv.indexer_keys(*token.span, step.layer, page),
                            scores + page * kPageTokens);
  }

  const Model& model_;
  const KernelTable& kernels_;
  const IndexerConfig config_;
  const int top_k_, rotary_dim_;
  PagedAttention& paged_;
  int longest_ = 0;  // of the step's sequences
  ScratchRows projected_;
  ScratchRows scores_, ranks_;  // [token of the wave][position]
};

}  // namespace ix
