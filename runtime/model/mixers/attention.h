// The forward pass of an attention layer (MHA or GQA), with its optional QK-norm, sinks and output gate.
#pragma once

#include "runtime/model/mixers/paged_attention.h"
#include "runtime/model/projector.h"

namespace ix {

class Attention {
 public:
  Attention(const Model& model, Projector& projector, PagedAttention& paged)
      : model_(model), projector_(projector), paged_(paged) {}

  void run(Step& step, const AttentionConfig& config, const AttentionWeights& w, NormedRows input) {
    const QkvRows qkv = config.split(step.projected);
    const Rows queries = config.gate == AttentionGate::InQueries ? qkv.gates : qkv.queries;
    const auto prepare = [&](int row, int kv_head) { prepare_group(config, w, qkv, row, kv_head); };
    const auto store_head = [&](int kv_head) { paged_.rope_and_store_early(step, config, kv_head, prepare); };
    const bool stores_early = step.size() == 1 && normalizes_each_head() && !paged_.observer;
    const FollowUp follow_up{stores_early ? config.kv_heads : 0, std::cref(store_head)};
    if (step.kv_only) {
      projector_.run(step, input, {{&w.key, qkv.keys}, {&w.value, qkv.values}}, follow_up);
    } else {
      projector_.run(step, input,
                     {{&w.query, queries}, {&w.key, qkv.keys}, {&w.value, qkv.values}, {&w.gate, qkv.gates}},
                     follow_up);
    }
    step.end_phase(Phase::MixerIn);

    if (!normalizes_each_head())
      step.worker.parallel_for(step.size(), [&](int row) {
        rms_norm(qkv.queries[row], w.query_norm);
        rms_norm(qkv.keys[row], w.key_norm);
      });
    if (!stores_early) paged_.rope_and_store(step, config, prepare);
    if (!step.keep_only_output_tokens(step.projected, config.projected_size())) return;

    paged_.attend(step, w.sinks);
    if (config.gate != AttentionGate::None)
      step.worker.parallel_for(step.size(),
                               [&](int row) { gate_heads(config, qkv.gates[row], step.intermediate[row]); });
    step.end_phase(Phase::Attend);
    projector_.project_out(step, step.intermediate, w.out);
  }

 private:
  [[nodiscard]] bool normalizes_each_head() const { return model_.config.architecture.qk_norm != QkNorm::AllHeads; }

  // In place. It does nothing without weights.
  void rms_norm(float* values, const std::vector<float>& weights) const {
    if (weights.empty()) return;
    model_.kernels.rms_norm(values, weights.data(), model_.config.norm_epsilon, static_cast<int>(weights.size()),
                            values);
  }

  // All that comes before RoPE, for one KV head and its queries.
  void prepare_group(const AttentionConfig& config, const AttentionWeights& w, const QkvRows& qkv, int row,
                     int kv_head) const {
    const int head_dim = config.head.key_dim, group = config.group_size();
    for (int head = kv_head * group; head < (kv_head + 1) * group; ++head) {
      float* query = qkv.queries[row] + head * head_dim;
      if (config.gate == AttentionGate::InQueries) std::copy_n(qkv.gates[row] + 2 * head * head_dim, head_dim, query);
      if (normalizes_each_head()) rms_norm(query, w.query_norm);
    }
    if (!config.stores_kv()) return;
    float *key = qkv.keys[row] + kv_head * head_dim, *value = qkv.values[row] + kv_head * config.head.value_dim;
    if (!w.value.exists()) std::copy_n(key, head_dim, value);
    if (normalizes_each_head()) rms_norm(key, w.key_norm);
    rms_norm(value, w.value_norm);
  }

  void gate_heads(const AttentionConfig& config, const float* gates, float* heads) const {
    if (config.gate == AttentionGate::Separate)
      return model_.kernels.gate(heads, gates, Gating::Sigmoid, config.mixer_output_size(), heads);
    const int head_dim = config.head.value_dim;
    for (int at = 0; at < config.mixer_output_size(); at += head_dim)
      model_.kernels.gate(heads + at, gates + 2 * at + head_dim, Gating::Sigmoid, head_dim, heads + at);
  }

  const Model& model_;
  Projector& projector_;
  PagedAttention& paged_;
};

}  // namespace ix
