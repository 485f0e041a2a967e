// The forward pass of hyper-connections. A token's row of Step::residual starts with what the next sublayer reads, so
// that mixers, FFNs and the LM head see a plain residual there. Its streams and its coefficients follow.
#pragma once

#include "runtime/model/projector.h"

namespace ix {

class HyperConnections {
 public:
  HyperConnections(const Model& model, Projector& projector)
      : kernels_(model.kernels),
        config_(model.config.hyper_connections),
        hidden_size_(model.config.hidden_size),
        projector_(projector),
        unit_norm_(size_t(config_.streams) * hidden_size_, 1) {
    mixed_.reserve(model.max_threads(), sizeof(float) * unit_norm_.size());
  }

  // Each stream starts as the token's embedding.
  void begin_token(float* row) const {
    for (int i = 0; i < config_.streams; ++i) std::copy_n(row, hidden_size_, stream(row, i));
  }

  // Before a sublayer: computes the coefficients, and the sublayer's input.
  void read(Step& step, const HyperConnectionWeights& w) {
    const Rows streams = step.residual.from_column(hidden_size_), coefficients = streams.from_column(unit_norm_.size());
    projector_.run_narrow(step, normalized(streams, unit_norm_), w.logits, coefficients, [&](int t) {
      float *row = step.residual[t], *own = coefficients[t];
      for (size_t i = 0; i < w.biases.size(); ++i) own[i] = own[i] * w.scales[i] + w.biases[i];
      std::fill_n(row, hidden_size_, 0);
      for (int i = 0; i < config_.streams; ++i)
        kernels_.add_weighted(stream(row, i), sigmoid(own[i]) + config_.epsilon, hidden_size_, row);
    });
  }

  // After it: mixes the streams, and adds its output, which is then cleared for the next sublayer.
  void write(Step& step) const {
    const int streams = config_.streams;
    step.worker.parallel_for(step.size(), [&](int t) {
      float *row = step.residual[t], *output = step.sublayer_out[t], *mixed = mixed_.rows()[step.worker.index];
      float *write_logits = stream(row, streams) + streams, *mix = write_logits + streams;
      make_doubly_stochastic(mix);
      std::fill_n(mixed, unit_norm_.size(), 0);
      for (int to = 0; to < streams; ++to) {
        float* sum = mixed + to * hidden_size_;
        kernels_.add_weighted(output, 2 * sigmoid(write_logits[to]), hidden_size_, sum);
        for (int from = 0; from < streams; ++from)
          kernels_.add_weighted(stream(row, from), mix[from * streams + to], hidden_size_, sum);
      }
      std::copy_n(mixed, unit_norm_.size(), stream(row, 0));
      std::fill_n(output, hidden_size_, 0);
    });
  }

 private:
  [[nodiscard]] float* stream(float* row, int index) const { return row + (1 + index) * hidden_size_; }

  // Sinkhorn-Knopp: a softmax over each row of logits, and then columns and rows are normalized in turn.
  void make_doubly_stochastic(float* matrix) const {
    const int size = config_.streams;
    const auto normalize_lines = [&](int line_stride, int stride) {
      for (int line = 0; line < size; ++line) {
        float sum = config_.epsilon;
        for (int i = 0; i < size; ++i) sum += matrix[line * line_stride + i * stride];
        for (int i = 0; i < size; ++i) matrix[line * line_stride + i * stride] /= sum;
      }
    };
    for (int row = 0; row < size; ++row) kernels_.softmax(matrix + row * size, 1, size, matrix + row * size);
    for (float& value : std::span(matrix, size * size)) value += config_.epsilon;
    for (int iteration = 0; iteration < config_.sinkhorn_iterations; ++iteration) {
      if (iteration > 0) normalize_lines(size, 1);
      normalize_lines(1, size);
    }
  }

  const KernelTable& kernels_;
  const HyperConnectionConfig config_;
  const int hidden_size_;
  Projector& projector_;
  std::vector<float> unit_norm_;  // of an RMSNorm over all the streams
  ScratchRows mixed_;             // for each thread
};

}  // namespace ix
