// The forward pass of Gated DeltaNet: a short convolution, the gated delta rule, and a gated RMSNorm. One thread takes
// a head through all three.
#pragma once

#include <cmath>

#include "runtime/model/mixers/recurrent_scan.h"
#include "runtime/model/projector.h"

namespace ix {

class DeltaNet {
 public:
  // All of a model's DeltaNet layers have the same config.
  DeltaNet(const Model& model, const DeltaNetConfig& config, Projector& projector)
      : kernels_(model.kernels),
        config_(config),
        projector_(projector),
        scan_(model, config.state_layout(), 2 * config.head_k_dim + config.padded_value_dim()),
        query_norm_(config.head_k_dim, 1 / static_cast<float>(config.head_k_dim)),
        key_norm_(config.head_k_dim, 1 / std::sqrt(static_cast<float>(config.head_k_dim))) {}

  void run(Step& step, const DeltaNetWeights& w, NormedRows input) {
    const Rows gates = step.projected.from_column(w.qkv.matrix.rows);
    const Rows betas = gates.from_column(w.gate.matrix.rows);
    const Rows alphas = betas.from_column(w.beta.matrix.rows);
    projector_.run(step, input, {{&w.qkv, step.projected}, {&w.gate, gates}, {&w.beta, betas}, {&w.alpha, alphas}});
    step.end_phase(Phase::MixerIn);

    const auto gather = [&](int head, int row, float* record) { make_record(w, head, step.projected[row], record); };
    scan_.run(step, w.conv, gather, [&](const RecurrentTile& tile) {
      apply_delta_rule(tile);
      const int head_v_dim = config_.head_v_dim;
      for (int t = tile.replayed; t < tile.tokens; ++t) {
        float* result = tile.convolved[t] + 2 * config_.head_k_dim;
        const float* gate = step.projected[tile.first_row + t] + w.columns[tile.head].gate;
        kernels_.rms_norm(result, w.norm.data(), step.config.norm_epsilon, head_v_dim, result);
        kernels_.gate(result, gate, Gating::Silu, head_v_dim,
                      step.intermediate[tile.first_row + t] + tile.head * head_v_dim);
      }
    });
    if (!step.keep_only_output_tokens(step.intermediate, config_.mixer_output_size())) return;
    projector_.project_out(step, step.intermediate, w.out);
  }

 private:
  // The query, the key and the value, then beta and the decay.
  void make_record(const DeltaNetWeights& w, int head, const float* projected, float* out) const {
    const DeltaNetWeights::HeadColumns& at = w.columns[head];
    out = std::copy_n(projected + at.query, config_.head_k_dim, out);
    out = std::copy_n(projected + at.key, config_.head_k_dim, out);
    out = std::copy_n(projected + at.value, config_.head_v_dim, out);
    out[0] = sigmoid(projected[at.beta]);
    out[1] = decay_of(w.decay_rates[head] * softplus(projected[at.alpha] + w.dt_biases[head]));
  }

  // Updates the state matrix, and replaces each token's value with what its query reads from it.
  void apply_delta_rule(const RecurrentTile& tile) const {
    const int head_k_dim = config_.head_k_dim, channels = 2 * head_k_dim + config_.head_v_dim;
    const float epsilon = 1e-6f / static_cast<float>(head_k_dim);  // the L2 norm's, for a mean of squares
    float betas[RecurrentTile::kMaxTokens], decays[RecurrentTile::kMaxTokens];
    for (int t = 0; t < tile.tokens; ++t) {
      float *query = tile.convolved[t], *key = query + head_k_dim, *value = key + head_k_dim;
      kernels_.activate(query, Gating::Silu, channels, query);
      kernels_.rms_norm(query, query_norm_.data(), epsilon, head_k_dim, query);
      kernels_.rms_norm(key, key_norm_.data(), epsilon, head_k_dim, key);
      std::fill(value + config_.head_v_dim, value + config_.padded_value_dim(), 0);
      betas[t] = tile.records[t][channels];
      decays[t] = tile.records[t][channels + 1];
    }
    float *queries = tile.convolved.data, *keys = queries + head_k_dim, *values = keys + head_k_dim;
    kernels_.delta_rule({tile.matrix, head_k_dim, config_.head_v_dim, tile.tokens, queries, keys, values,
                         /*out=*/values, tile.convolved.stride, decays, betas});
  }

  const KernelTable& kernels_;
  const DeltaNetConfig config_;
  Projector& projector_;
  RecurrentScan scan_;
  // With these weights an RMSNorm is an L2 norm, which for queries also divides by sqrt(head_k_dim).
  std::vector<float> query_norm_, key_norm_;
};

}  // namespace ix
