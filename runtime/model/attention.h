// A layer's attention: making queries, keys and values, storing the last two, and attending.
#pragma once

#include <cstring>
#include <functional>

#include "runtime/model/attention_plan.h"
#include "runtime/model/latent.h"
#include "runtime/model/profile.h"

namespace ix {

// All the workers call the functions that take one.
class AttentionLayers {
 public:
  AttentionLayers(const Model& model, Projector& projector, StackProjector& stacks)
      : model_(model),
        config_(model.config),
        kernels_(model.kernels),
        projector_(projector),
        latent_(model, projector, stacks),
        plans_(config_.layers.size()) {
    seal_scratch_.reserve(model.most_threads(), config_.largest([&](const LayerConfig& l) {
      return kernels_.attention_scratch_bytes(l.head, 0);
    }));
    for (auto layer = config_.layers.begin(); layer != config_.layers.end(); ++layer) {
      const int first = is_narrowed(static_cast<int>(plan_of_layer_.size())) ? config_.last_storing_layer : 0;
      plan_of_layer_.push_back(std::find(config_.layers.begin() + first, layer, *layer) - config_.layers.begin());
    }
  }

  // Sees the queries and keys after RoPE of each layer that makes keys, on one of the step's threads.
  std::function<void(int layer, Rows queries, Rows keys)> observer;

  // `projected` and `mixed` are room for a row of each token.
  void begin_step(Batch batch, int tokens, Rows projected, Rows mixed) {
    projected_ = projected, mixed_ = mixed;
    turns_.reserve(tokens, sizeof(float) * (config_.rope_width + config_.window_rope_width));
    latent_.reserve(tokens);
    for (int layer = 0; layer < std::ssize(config_.layers); ++layer)
      if (plan_of_layer_[layer] == layer && !config_.layers[layer].is_recurrent())
        plans_[layer].make(model_, layer, batch, is_narrowed(layer), projected, mixed);
    sealing_.clear();
    for (const Span& span : batch)
      if (model_.kv.has_blocks && (span.position + span.size()) % kBlockTokens == 0) sealing_.push_back(&span);
  }

  // Once a step for each token.
  void find_turns(const TokenPlace& place) const {
    float* turns = turns_.rows()[place.row];
    model_.rope().turns(place.position(), place.span->long_rope, turns);
    if (model_.window_rope()) model_.window_rope()->turns(place.position(), false, turns + config_.rope_width);
  }

  void project_and_store(Worker& worker, int layer, Rows residual, Places places, Profile* profile) {
    const LayerConfig& sizes = config_.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const Parts parts = parts_of(sizes);
    const auto tokens = static_cast<int>(places.size());
    if (sizes.latent.rank > 0) {
      latent_.project(worker, layer, residual, tokens, parts.queries, parts.keys);
    } else {
      projector_.run(
          worker, residual, tokens, w.attention_norm.data(),
          {{&w.query, sizes.has_gate ? parts.gated : parts.queries}, {&w.key, parts.keys}, {&w.value, parts.values}});
    }
    end_phase(profile, worker, Phase::QueryKeyValue);
    if (config_.architecture.head_norms == HeadNorms::AllHeads)
      worker.share(tokens,
                   [&](int t) { normalize(parts.queries[t], w.query_norm), normalize(parts.keys[t], w.key_norm); });
    // Head by head, since neighbouring tokens share the cache lines of a page.
    worker.share(sizes.kv_heads * tokens, [&](int item) {
      turn_and_store(layer, item / tokens, places[item % tokens], parts.from_row(item % tokens));
    });
    end_phase(profile, worker, Phase::RopeAndStore);
    if (observer && sizes.kv_source < 0) worker.once([&] { observer(layer, parts.queries, parts.keys); });
  }

  // Returns the heads' results.
  Rows attend(Worker& worker, int layer, int tokens, Profile* profile) {
    const LayerConfig& sizes = config_.layers[layer];
    plans_[plan_of_layer_[layer]].run(worker, model_, layer);
    if (sizes.has_gate)
      worker.share(tokens, [&](int t) {
        const int width = sizes.head.value_width;
        for (int at = 0; at < sizes.mixed_width(); at += width)
          kernels_.gate(mixed_[t] + at, parts_of(sizes).gated[t] + 2 * at + width, Gating::Sigmoid, width,
                        mixed_[t] + at);
      });
    end_phase(profile, worker, Phase::Attend);
    return sizes.latent.rank > 0 ? latent_.expand(worker, layer, mixed_, tokens) : mixed_;
  }

  // Makes turbo blocks of the open pages that the step has filled.
  void seal(Worker& worker, Profile* profile) {
    if (sealing_.empty()) return;
    const auto layers = static_cast<int>(config_.layers.size());
    const auto heads = static_cast<int>(config_.largest(&LayerConfig::stored_heads));
    worker.share(static_cast<int>(sealing_.size()) * layers * heads, [&](int item) {
      const Span& span = *sealing_[item / heads / layers];
      const int layer = item / heads % layers, head = item % heads;
      if (head >= config_.layers[layer].stored_heads()) return;
      const KvLayout& kv = model_.kv;
      kernels_.seal(config_.layers[layer].head, span.pages.data(), kv.head_offset(layer, head),
                    kv.blocks_of(span, layer)[span.position / kBlockTokens] + kv.block_offset(layer, head),
                    seal_scratch_[worker.index]);
    });
    end_phase(profile, worker, Phase::RopeAndStore);
  }

 private:
  struct Parts {
    Rows queries, keys, values, gated;  // the last is [head][query, gate]

    [[nodiscard]] Parts from_row(int row) const {
      return {queries.from_row(row), keys.from_row(row), values.from_row(row), gated.from_row(row)};
    }
  };

  [[nodiscard]] Parts parts_of(const LayerConfig& sizes) const {
    const Rows keys = projected_.from_column(sizes.query_width()), values = keys.from_column(sizes.key_width());
    return {projected_, keys, values, values.from_column(sizes.value_width())};
  }

  // Whether it attends only for the tokens that want logits.
  [[nodiscard]] bool is_narrowed(int layer) const { return layer >= config_.last_storing_layer; }

  void normalize(float* values, const std::vector<float>& norm) const {
    if (!norm.empty())
      kernels_.rms_norm(values, norm.data(), config_.norm_epsilon, static_cast<int>(norm.size()), values);
  }

  // One KV head of one token, and the queries that share it.
  void turn_and_store(int layer, int kv_head, const TokenPlace& place, const Parts& own) const {
    const LayerConfig& sizes = config_.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const int group = sizes.heads / sizes.kv_heads, width = sizes.head.key_width;
    const float* turns = turns_.rows()[place.row] + (sizes.turning == Turning::Windowed ? config_.rope_width : 0);
    const auto tuned = [&](const std::vector<float> KeyTuning::* part) {
      const std::vector<KeyTuning>& tunings = model_.options.key_tunings;
      return tunings.empty() ? nullptr : (tunings[config_.kv_source(layer)].*part).data() + kv_head * width;
    };
    const auto turn = [&](float* head, const std::vector<float>& norm, const float* centre, const float* scales) {
      if (config_.architecture.head_norms != HeadNorms::AllHeads) normalize(head, norm);
      if (sizes.turning != Turning::None)
        kernels_.rope(head + sizes.latent.rank, turns, sizes.rope_width, config_.architecture.rope_pairs);
      if (is_turbo(model_.options.key_type)) kernels_.rotate(head, width, centre, scales);
    };
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      if (sizes.has_gate) std::copy_n(own.gated[0] + 2 * head * width, width, own.queries[0] + head * width);
      turn(own.queries[0] + head * width, w.query_norm, nullptr, tuned(&KeyTuning::query_scales));
    }
    if (const float scale = model_.rope().query_scale(place.position()); scale != 1)
      for (float& value : std::span(own.queries[0] + kv_head * group * width, group * width)) value *= scale;
    if (sizes.kv_source >= 0) return;

    float *key = own.keys[0] + kv_head * width, *value = own.values[0] + kv_head * sizes.head.value_width;
    if (w.value.count == 0 && !sizes.head.values_in_keys) std::copy_n(key, width, value);
    turn(key, w.key_norm, tuned(&KeyTuning::centre), tuned(&KeyTuning::key_scales));
    normalize(value, w.value_norm);
    if (is_turbo(sizes.head.value_type)) kernels_.rotate(value, sizes.head.value_width, nullptr, nullptr);
    kernels_.store_head(sizes.head.open(), key, value, place.position() % kPageTokens,
                        model_.kv.head_of(place, layer, kv_head));
  }

  const Model& model_;
  const Config& config_;
  const KernelTable& kernels_;
  Projector& projector_;
  LatentHeads latent_;
  std::vector<AttentionPlan> plans_;  // layers of the same sizes share the first one's
  std::vector<ptrdiff_t> plan_of_layer_;
  std::vector<const Span*> sealing_;  // the spans that end a block
  Rows projected_, mixed_;
  Slots turns_, seal_scratch_;
};

}  // namespace ix
