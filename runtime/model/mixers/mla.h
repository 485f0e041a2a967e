// The forward pass of multi-head latent attention (MLA). Prefill and decode both use the absorbed form: queries are
// projected into the latent's space, and the results out of it, so the heads' own keys and values never exist.
#pragma once

#include "runtime/model/grouped_matmul.h"
#include "runtime/model/mixers/indexer.h"
#include "runtime/model/projector.h"

namespace ix {

class Mla {
 public:
  Mla(const Model& model, Projector& projector, GroupedMatmul& grouped, PagedAttention& paged)
      : model_(model), projector_(projector), grouped_(grouped), paged_(paged) {
    for (size_t layer = 0; layer < model.config.layers.size(); ++layer) {
      const auto* config = std::get_if<MlaConfig>(&model.config.layers[layer].mixer);
      if (config == nullptr) continue;
      const auto& w = std::get<MlaWeights>(model.weights().layers[layer].mixer);
      grouped.add_stack(w.key_up, config->attention.heads);
      grouped.add_stack(w.value_up, config->attention.heads);
      q_lora_rank_ = config->q_lora_rank;
      heads_size_ = std::max(heads_size_, config->heads_size());
      if (kHasSparseAttention && config->indexer.exists() && !indexer_)
        indexer_.emplace(model, config->indexer, config->attention, paged);
    }
  }

  void begin_step(Batch batch, int tokens) {
    if (heads_size_ == 0) return;
    if (kHasSparseAttention && indexer_) indexer_->begin_step(batch, tokens);
    query_latents_.reserve(tokens, sizeof(float) * q_lora_rank_);
    heads_.reserve(tokens, sizeof(float) * heads_size_);
  }

  void run(Step& step, const MlaConfig& config, const MlaWeights& w, NormedRows input) {
    const AttentionConfig& attention = config.attention;
    const QkvRows qkv = attention.split(step.projected);
    const Rows heads = heads_.rows();
    const bool has_indexer = kHasSparseAttention && config.indexer.exists();
    if (has_indexer) {
      project_with_indexer(step, w, input, qkv.keys);
    } else if (w.query_down.exists()) {
      projector_.run(step, input, {{&w.query_down, query_latents_.rows()}, {&w.kv_down, qkv.keys}});
      projector_.run(step, normalized(query_latents_.rows(), w.query_norm), {{&w.query, heads}});
    } else {
      projector_.run(step, input, {{&w.query, heads}, {&w.kv_down, qkv.keys}});
    }
    // A query's rotary dimensions, which are its last, are copied. The others are projected into the latent's space.
    const size_t key_dim = attention.head.key_dim, rotary_dim = attention.rotary_dim;
    step.worker.parallel_for(step.size(), [&](int row) {
      for (int end = 1; end <= attention.heads; ++end)
        std::copy_n(heads[row] + end * config.qk_head_dim - rotary_dim, rotary_dim,
                    qkv.queries[row] + end * key_dim - rotary_dim);
    });
    grouped_.run_each(step.worker, w.key_up, step.size(), heads, config.qk_head_dim, qkv.queries, key_dim);
    step.end_phase(Phase::MixerIn);

    paged_.rope_and_store(step, attention, [&](int row, int /*kv_head*/) {
      float* latent = qkv.keys[row];
      model_.kernels.rms_norm(latent, w.latent_norm.data(), model_.config.norm_epsilon, config.kv_lora_rank, latent);
      if (!has_indexer) return;
      indexer_->store_own_key(step, w.indexer, step.tokens[row]);
      indexer_->rotate_queries(step.tokens[row]);
    });
    if (!step.keep_only_output_tokens(step.projected, config.projected_size())) return;
    if (has_indexer) indexer_->select(step);
    paged_.attend(step);
    step.end_phase(Phase::Attend);

    const size_t value_dim = attention.head.value_dim;
    if (is_turbo(model_.options.key_type))
      step.worker.parallel_for(step.size() * attention.heads, [&](int item) {
        undo_key_transform(config, step.layer,
                           step.intermediate[item / attention.heads] + item % attention.heads * value_dim);
      });
    grouped_.run_each(step.worker, w.value_up, step.size(), step.intermediate, value_dim, heads, config.v_head_dim);
    projector_.project_out(step, heads, w.out);
  }

 private:
  void project_with_indexer(Step& step, const MlaWeights& w, NormedRows input, Rows latents) {
    const Indexer::Inputs indexed = indexer_->inputs();
    projector_.run(step, input,
                   {{&w.query_down, query_latents_.rows()},
                    {&w.kv_down, latents},
                    {&w.indexer.key, indexed.keys},
                    {&w.indexer.head_weights, indexed.head_weights}});
    projector_.run(step, normalized(query_latents_.rows(), w.query_norm),
                   {{&w.query, heads_.rows()}, indexer_->query_projection(w.indexer)});
  }

  // A head's output is a weighted mean of cached keys, so it carries the transform that a turbo cache applies to them.
  void undo_key_transform(const MlaConfig& config, int layer, float* head) const {
    model_.kernels.inverse_hadamard(head, config.attention.head.key_dim);
    if (model_.options.key_tunings.empty()) return;
    const KeyTuning& tuning = model_.options.key_tunings[layer];
    for (int i = 0; i < config.kv_lora_rank; ++i) head[i] = head[i] * tuning.query_scales[i] + tuning.mean[i];
  }

  const Model& model_;
  Projector& projector_;
  GroupedMatmul& grouped_;
  PagedAttention& paged_;
  std::optional<Indexer> indexer_;
  int q_lora_rank_ = 0, heads_size_ = 0;
  ScratchRows query_latents_;  // [token][q_lora_rank]
  ScratchRows heads_;          // [token][head][qk_head_dim] before attention, and [token][head][v_head_dim] after
};

}  // namespace ix
