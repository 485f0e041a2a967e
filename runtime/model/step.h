// One worker's view of a forward pass in progress. Every worker makes the same calls in the same order, so a function
// that takes a Step must be called by all of them.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/rounded_math.h"
#include "runtime/model/config.h"
#include "runtime/model/profile.h"
#include "runtime/model/thread_team.h"

namespace ix {

inline float sigmoid(float x) { return 1 / (1 + rounded::exp(-x)); }

inline float softplus(float x) {
  constexpr float kLinearAbove = 20;  // as in PyTorch
  return x > kLinearAbove ? x : rounded::log1p(rounded::exp(x));
}

// Rows that have yet to go through a norm. The norm is fused into the projection that reads them.
struct NormedRows {
  Rows rows;
  const float* norm = nullptr;  // for Model::normalize; null: none
};

inline NormedRows normalized(Rows rows, const std::vector<float>& norm) {
  return {rows, norm.empty() ? nullptr : norm.data()};
}

struct Step {
  Worker& worker;
  const Config& config;
  Batch batch;
  std::span<const BatchToken> tokens;         // those that are still being computed, one for each row below
  std::span<const BatchToken> output_tokens;  // those that want logits or hidden states
  Rows residual;                              // [token][hidden_size], and then what HyperConnections keeps
  // What a mixer or an FFN adds its output to. That is the residual itself, unless Config::keeps_outputs_apart.
  Rows sublayer_out;
  // Only one sublayer runs at a time, so all kinds share these. Each says in its config how much it needs of them.
  Rows projected;     // [token][projected_size]: what a mixer's input projections make
  Rows intermediate;  // [token][mixer_output_size or ffn_size]: the input of a sublayer's last projection
  Profile* profile = nullptr;
  int layer = 0;
  bool kv_only = false;  // nothing attends, so no queries are needed: an MTP head takes in its target's tokens

  [[nodiscard]] int size() const { return static_cast<int>(tokens.size()); }

  void end_phase(Phase phase) const {
    if (profile != nullptr && worker.index == 0) profile->end(phase);
  }

  // A mixer calls this once it has stored its keys and values, or its state. After Config::last_prefill_layer,
  // prefill goes on with the output tokens only. Their residuals and their `rows` move up to the first rows.
  // Returns whether any token is left.
  [[nodiscard]] bool keep_only_output_tokens(Rows rows, int row_size) {
    if (layer != config.last_prefill_layer || output_tokens.size() == tokens.size()) return true;
    tokens = output_tokens;
    if (tokens.empty()) return false;
    worker.single([&] {
      for (int row = 0; row < size(); ++row) {
        if (tokens[row].row == row) continue;
        std::copy_n(residual[tokens[row].row], config.residual_size(), residual[row]);
        std::copy_n(rows[tokens[row].row], row_size, rows[row]);
      }
    });
    return true;
  }
};

}  // namespace ix
