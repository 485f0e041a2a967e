// The forward pass of a gated short convolution: out(output_gate * conv(input_gate * value)).
#pragma once

#include "runtime/model/mixers/recurrent_scan.h"
#include "runtime/model/projector.h"

namespace ix {

class ShortConv {
 public:
  // All of a model's convolution layers have the same config.
  ShortConv(const Model& model, const ShortConvConfig& config, Projector& projector)
      : kernels_(model.kernels),
        config_(config),
        projector_(projector),
        scan_(model, config.state_layout(), config.channels_per_task) {}

  void run(Step& step, const ShortConvWeights& w, NormedRows input) {
    projector_.run(step, input, {{&w.in, step.projected}});
    step.end_phase(Phase::MixerIn);

    const Rows input_gates = step.projected;
    const Rows output_gates = input_gates.from_column(config_.channels);
    const Rows values = output_gates.from_column(config_.channels);
    const int dim = config_.channels_per_task;
    const auto gate_input = [&](int head, int row, float* record) {
      kernels_.gate(input_gates[row] + head * dim, values[row] + head * dim, Gating::Identity, dim, record);
    };
    scan_.run(step, w.conv, gate_input, [&](const RecurrentTile& tile) {
      for (int t = tile.replayed; t < tile.tokens; ++t) {
        const int row = tile.first_row + t, column = tile.head * dim;
        kernels_.gate(tile.convolved[t], output_gates[row] + column, Gating::Identity, dim,
                      step.intermediate[row] + column);
      }
    });
    if (!step.keep_only_output_tokens(step.intermediate, config_.mixer_output_size())) return;
    projector_.project_out(step, step.intermediate, w.out);
  }

 private:
  const KernelTable& kernels_;
  const ShortConvConfig config_;
  Projector& projector_;
  RecurrentScan scan_;
};

}  // namespace ix
