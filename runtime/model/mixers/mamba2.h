// The forward pass of Mamba-2: a short convolution, the selective scan, a gate, and an RMSNorm over each group of
// heads.
#pragma once

#include "runtime/model/mixers/recurrent_scan.h"
#include "runtime/model/projector.h"

namespace ix {

class Mamba2 {
 public:
  // All of a model's Mamba layers have the same config.
  Mamba2(const Model& model, const Mamba2Config& config, Projector& projector)
      : kernels_(model.kernels),
        config_(config),
        projector_(projector),
        scan_(model, config.state_layout(), config.task_channels()) {}

  void run(Step& step, const Mamba2Weights& w, NormedRows input) {
    projector_.run(step, input, {{&w.in, step.projected}});
    step.end_phase(Phase::MixerIn);

    const auto gather = [&](int task, int row, float* record) { make_record(w, task, step.projected[row], record); };
    scan_.run(step, w.conv, gather, [&](const RecurrentTile& tile) {
      scan_heads(w, tile);
      const int column = tile.head * config_.task_dim();
      for (int t = tile.replayed; t < tile.tokens; ++t) {
        const int row = tile.first_row + t;
        kernels_.gate(tile.convolved[t], step.projected[row] + column, Gating::Silu, config_.task_dim(),
                      step.intermediate[row] + column);
      }
    });
    if (!step.keep_only_output_tokens(step.intermediate, config_.mixer_output_size())) return;

    const int group_size = config_.mixer_output_size() / config_.groups;
    step.worker.parallel_for(step.size() * config_.groups, [&](int item) {
      const int column = item % config_.groups * group_size;
      float* group = step.intermediate[item / config_.groups] + column;
      kernels_.rms_norm(group, &w.norm[column], step.config.norm_epsilon, group_size, group);
    });
    projector_.project_out(step, step.intermediate, w.out);
  }

 private:
  void make_record(const Mamba2Weights& w, int task, const float* projected, float* out) const {
    const float* channels = projected + config_.mixer_output_size();
    const auto [x, b, c] = config_.channels_of(task);
    out = std::copy_n(channels + x, config_.task_dim(), out);
    out = std::copy_n(channels + b, config_.state_size, out);
    out = std::copy_n(channels + c, config_.state_size, out);
    for (int head = task * config_.heads_per_task; head < (task + 1) * config_.heads_per_task; ++head) {
      const float dt = softplus(channels[config_.conv_size() + head] + w.dt_biases[head]);
      *out++ = dt;
      *out++ = decay_of(w.decay_rates[head] * dt);
    }
  }

  // Updates the heads' states, and replaces each token's x with what C reads from them.
  void scan_heads(const Mamba2Weights& w, const RecurrentTile& tile) const {
    const int channels = config_.task_channels();
    for (int t = 0; t < tile.tokens; ++t) {
      if (!w.conv_bias.empty())
        kernels_.add_weighted(&w.conv_bias[tile.head * channels], 1, channels, tile.convolved[t]);
      kernels_.activate(tile.convolved[t], Gating::Silu, channels, tile.convolved[t]);
    }
    const float* b = tile.convolved.data + config_.task_dim();
    for (int i = 0; i < config_.heads_per_task; ++i) {
      float dts[RecurrentTile::kMaxTokens], decays[RecurrentTile::kMaxTokens];
      for (int t = 0; t < tile.tokens; ++t) {
        dts[t] = tile.records[t][channels + 2 * i];
        decays[t] = tile.records[t][channels + 2 * i + 1];
      }
      kernels_.selective_scan({.state = tile.matrix + i * config_.head_state_floats(),
                               .state_size = config_.state_size,
                               .head_dim = config_.head_dim,
                               .tokens = tile.tokens,
                               .x = tile.convolved.data + i * config_.head_dim,
                               .b = b,
                               .c = b + config_.state_size,
                               .stride = tile.convolved.stride,
                               .dts = dts,
                               .decays = decays,
                               .skip_weight = w.skip_weights[tile.head * config_.heads_per_task + i]});
    }
  }

  const KernelTable& kernels_;
  const Mamba2Config config_;
  Projector& projector_;
  RecurrentScan scan_;
};

}  // namespace ix
