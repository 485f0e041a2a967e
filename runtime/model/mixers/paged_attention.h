// What attention and MLA have in common: RoPE, writing the KV cache, and attending over its pages.
#pragma once

#include <functional>

#include "runtime/model/mixers/attention_plan.h"
#include "runtime/model/step.h"

namespace ix {

// It reads queries, keys and values from Step::projected, and writes the heads' outputs to Step::intermediate.
class PagedAttention {
 public:
  explicit PagedAttention(const Model& model)
      : model_(model), config_(model.config), kernels_(model.kernels), plans_(config_.layers.size()) {
    size_t seal_bytes = 0;
    for (int layer = 0; layer < std::ssize(config_.layers); ++layer) {
      const AttentionConfig* attention = config_.layers[layer].attention();
      plan_of_layer_.push_back(attention != nullptr ? first_layer_like(layer) : -1);
      if (attention == nullptr) continue;
      seal_bytes = std::max(seal_bytes, kernels_.attention_scratch_bytes(attention->head, 0));
      top_k_ = std::max(top_k_, attention->top_k);
    }
    seal_scratch_.reserve(model.max_threads(), seal_bytes);
  }

  // For tuning a turbo cache. It sees the queries and keys after RoPE, on one of the step's threads.
  std::function<void(int layer, Rows queries, Rows keys)> observer;

  void begin_step(Batch batch, int tokens, int threads, Rows projected, Rows intermediate) {
    cos_sin_.reserve(tokens, sizeof(float) * (config_.rotary_dim + config_.swa_rotary_dim));
    if (kHasSparseAttention && config_.architecture.has_indexer) reserve_key_lists(batch, tokens);
    for (int layer = 0; layer < std::ssize(config_.layers); ++layer)
      if (plan_of_layer_[layer] == layer)
        plans_[layer].make(model_, layer, batch, threads, attends_only_outputs(layer), projected, intermediate,
                           key_lists_);
    sealing_.clear();
    for (const Span& span : batch)
      if (model_.kv.completes_block(span)) sealing_.push_back(&span);
  }

  // Once a step for each token, since all layers share the angles.
  void compute_rope_angles(const BatchToken& token) const {
    float* cos_sin = cos_sin_.rows()[token.row];
    const RopePosition position = token.rope_position();
    model_.rope().cos_sin(position, token.span->long_rope, cos_sin);
    if (model_.swa_rope()) model_.swa_rope()->cos_sin(position, false, cos_sin + config_.rotary_dim);
  }

  [[nodiscard]] const float* rope_angles_of(const BatchToken& token, const AttentionConfig& config) const {
    return cos_sin_.rows()[token.row] + (config.rope == RopeKind::SlidingWindow ? config_.rotary_dim : 0);
  }
  // Where an indexer puts the entries that the token attends to, in this layer and in those that share them.
  [[nodiscard]] int* selection_of(const BatchToken& token) const {
    return reinterpret_cast<int*>(selections_[token.row]);
  }

  // Applies RoPE, and stores the keys and values. prepare(row, kv_head) comes first, within the same phase, so that a
  // mixer's norms of that KV head and its queries cost no barrier.
  template <class Prepare>
  void rope_and_store(Step& step, const AttentionConfig& config, const Prepare& prepare) const {
    const QkvRows qkv = config.split(step.projected);
    const int tokens = step.size();
    // An item is a run of tokens of one head, since neighbouring tokens share the cache lines of a page. Their rows lie
    // too far apart for the hardware to prefetch. In decode, single tokens keep more threads busy.
    constexpr int kLongRun = 32, kTokensAhead = 4;
    const int run = tokens >= 2 * kLongRun ? kLongRun : 1, runs = ceil_div(tokens, run);
    step.worker.parallel_for(config.kv_heads * runs, [&](int item) {
      const int kv_head = item / runs, first = item % runs * run, end = std::min(tokens, first + run);
      for (int row = first, fetched = first + 1; row < end; ++row) {
        for (; fetched < std::min(end, row + 1 + kTokensAhead); ++fetched) prefetch_head(config, qkv, fetched, kv_head);
        prepare(row, kv_head);
        rope_and_store_head(step, config, qkv, row, kv_head);
      }
    });
    step.end_phase(Phase::RopeAndStore);
    if (observer && config.stores_kv()) step.worker.single([&] { observer(step.layer, qkv.queries, qkv.keys); });
  }

  // The same for one KV head of a step's only token, within the phase that has made that head.
  template <class Prepare>
  void rope_and_store_early(Step& step, const AttentionConfig& config, int kv_head, const Prepare& prepare) const {
    prepare(0, kv_head);
    rope_and_store_head(step, config, config.split(step.projected), 0, kv_head);
  }

  void attend(Step& step, std::span<const float> sinks = {}) {
    const AttentionConfig& config = *config_.layers[step.layer].attention();
    if (kHasSparseAttention && config.head.is_gathered)
      step.worker.parallel_for(step.size(), [&](int row) { list_keys(step, config, row); });
    plans_[plan_of_layer_[step.layer]].run(step.worker, model_, step.layer, sinks);
  }

  // With a turbo cache, quantizes the blocks that the step has completed.
  void seal_blocks(Step& step) const {
    if (sealing_.empty()) return;
    const auto layers = static_cast<int>(config_.layers.size());
    step.worker.parallel_for(static_cast<int>(sealing_.size()) * layers * max_kv_heads_, [&](int item) {
      const Span& span = *sealing_[item / max_kv_heads_ / layers];
      const int layer = item / max_kv_heads_ % layers, head = item % max_kv_heads_;
      const AttentionConfig* attention = config_.layers[layer].attention();
      if (attention == nullptr || !attention->stores_kv() || head >= attention->kv_heads) return;
      if (!model_.share.has(layer)) return;
      const KvLayout& kv = model_.kv;
      uint8_t* block = kv.sealed_blocks_of(span, layer)[span.cache_index / kTurboBlockTokens];
      kernels_.seal(attention->head, span.pages.data(), kv.head_offset(layer, head),
                    block + kv.sealed_head_offset(layer, head), seal_scratch_[step.worker.index]);
    });
    step.end_phase(Phase::RopeAndStore);
  }

 private:
  void reserve_key_lists(Batch batch, int tokens) {
    int last_index = 0, most_keys = 0;
    for (const Span& span : batch) last_index = std::max(last_index, span.cache_end() - 1);
    for (const LayerConfig& layer : config_.layers)
      most_keys = std::max(most_keys, layer.attention()->keys_at(last_index));
    key_lists_.reserve(tokens, sizeof(uint16_t*) * std::bit_ceil<size_t>(most_keys));
    selections_.reserve(tokens, sizeof(int) * top_k_);
  }

  // The entries that the token sees, and then its window.
  void list_keys(const Step& step, const AttentionConfig& config, int row) const {
    const BatchToken& token = step.tokens[row];
    const int index = token.cache_index(), entries = config.entries_at(index);
    auto* next = reinterpret_cast<const uint16_t**>(key_lists_[row]);
    const bool is_selected = config.top_k > 0 && entries > config.top_k;
    for (int i = 0; i < (is_selected ? config.top_k : entries); ++i)
      *next++ = model_.kv.entry(*token.span, step.layer, is_selected ? selection_of(token)[i] : i);
    for (int i = std::max(0, index + 1 - config.sliding_window); i <= index; ++i)
      *next++ = model_.kv.gathered_key(*token.span, step.layer, i);
  }

  // See Step::keep_only_output_tokens.
  [[nodiscard]] bool attends_only_outputs(int layer) const { return layer >= config_.last_prefill_layer; }

  // The first layer that can use the same AttentionPlan.
  [[nodiscard]] int first_layer_like(int layer) const {
    for (int other = 0; other < layer; ++other) {
      if (attends_only_outputs(other) != attends_only_outputs(layer)) continue;
      const AttentionConfig* attention = config_.layers[other].attention();
      if (attention != nullptr && *attention == *config_.layers[layer].attention()) return other;
    }
    return layer;
  }

  // These must be inlined, since GCC deletes a call of a function that only prefetches.
  [[gnu::always_inline]] static void prefetch_floats(const float* from, int count) {
    constexpr int kLineFloats = 16;
    for (int at = 0; at < count; at += kLineFloats) __builtin_prefetch(from + at);
  }
  [[gnu::always_inline]] static void prefetch_head(const AttentionConfig& config, const QkvRows& qkv, int row,
                                                   int kv_head) {
    const int key_dim = config.head.key_dim, value_dim = config.head.value_dim,
              group_dim = config.group_size() * key_dim;
    if (config.rope != RopeKind::None) prefetch_floats(qkv.queries[row] + kv_head * group_dim, group_dim);
    if (!config.stores_kv()) return;
    prefetch_floats(qkv.keys[row] + kv_head * key_dim, key_dim);
    prefetch_floats(qkv.values[row] + kv_head * value_dim, value_dim);
  }

  // For one KV head of one token, and the queries of its group.
  void rope_and_store_head(const Step& step, const AttentionConfig& config, const QkvRows& qkv, int row,
                           int kv_head) const {
    const BatchToken& token = step.tokens[row];
    const int group = config.group_size(), key_dim = config.head.key_dim, value_dim = config.head.value_dim;
    const float* cos_sin = rope_angles_of(token, config);
    const auto rotate = [&](float* head, const float* mean, const float* scales) {
      if (config.rope != RopeKind::None)
        kernels_.rope(head + config.rotary_offset, cos_sin, config.rotary_dim, config_.architecture.rope_pairs);
      if (is_turbo(model_.options.key_type)) kernels_.hadamard(head, key_dim, mean, scales);
    };
    const float *key_mean = nullptr, *key_scales = nullptr, *query_scales = nullptr;
    if (!model_.options.key_tunings.empty()) {
      const KeyTuning& tuning = model_.options.key_tunings[config_.kv_source(step.layer)];
      key_mean = tuning.mean.data() + kv_head * key_dim;
      key_scales = tuning.key_scales.data() + kv_head * key_dim;
      query_scales = tuning.query_scales.data() + kv_head * key_dim;
    }

    float* queries = qkv.queries[row] + kv_head * group * key_dim;
    for (int head = 0; head < group; ++head) rotate(queries + head * key_dim, nullptr, query_scales);
    if (const float scale = model_.rope().query_scale(token.position()); scale != 1)
      for (float& value : std::span(queries, group * key_dim)) value *= scale;
    if (!config.stores_kv()) return;

    float *key = qkv.keys[row] + kv_head * key_dim, *value = qkv.values[row] + kv_head * value_dim;
    rotate(key, key_mean, key_scales);
    if (is_turbo(config.head.value_type)) kernels_.hadamard(value, value_dim, nullptr, nullptr);
    kernels_.store_head(config.head.open(), key, value, token.cache_index() % kPageTokens,
                        model_.kv.head_of(token, step.layer, kv_head));
  }

  const Model& model_;
  const Config& config_;
  const KernelTable& kernels_;
  std::vector<AttentionPlan> plans_;
  std::vector<int> plan_of_layer_;    // an index into plans_; -1 for a layer without attention
  std::vector<const Span*> sealing_;  // the spans that complete a block
  const int max_kv_heads_ = config_.max_kv_heads();
  int top_k_ = 0;
  ScratchRows cos_sin_;                 // [token][main RoPE, sliding-window RoPE]
  ScratchRows selections_, key_lists_;  // for each token, in a gathered layout
  ScratchRows seal_scratch_;
};

}  // namespace ix
