// The forward pass of a masked FFN (activation sparsity), which skips the neurons that do little for a token. Decode
// reads neither up's rows for small gates nor down's columns for small products. Prefill and batched decode zero the
// same neurons and multiply by all of them, which gives the same bits.
#pragma once

#include <cmath>

#include "runtime/model/projector.h"

namespace ix {

class MaskedFfn {
 public:
  MaskedFfn(const Model& model, Projector& projector) : model_(model), kernels_(model.kernels), projector_(projector) {
    if (!model.options.masks) return;
    for (const LayerWeights& layer : model.weights().layers) {
      if (!layer.dense_ffn().is_masked()) continue;
      const Matrix& down = layer.dense_ffn().down.matrix;
      max_neurons_ = std::max(max_neurons_, down.columns);
      token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(down, 1));
    }
    threads_.resize(model.max_threads(), {.active = std::vector<int>(max_neurons_ + 1),
                                          .activated = std::vector<float>(max_neurons_),
                                          .hidden = std::vector<float>(max_neurons_)});
    thread_inputs_.reserve(model.max_threads(), token_bytes_);
    partials_.reserve(ceil_div(max_neurons_, kSliceNeurons), model.config.hidden_size * sizeof(float));
  }

  // For calibration. It sees a batch's f(gate(x)) and up(x), a token at a time, on one of the step's threads.
  std::function<void(int layer, int cache_index, const float* activated, const float* ups)> observer;

  void reserve(int tokens) {
    if (max_neurons_ == 0) return;
    ups_.reserve(tokens, max_neurons_ * sizeof(float));
    inputs_.reserve(1, token_bytes_ * tokens);
    scratch_.reserve(model_.max_threads(), kernels_.neuron_scratch_bytes(tokens, kMaxPartRows / kernels_.strip_rows));
  }

  void run(Step& step, const FfnWeights& w, NormedRows input) {
    const NeuronMask& mask = (*model_.options.masks)[step.layer];
    if (step.size() == 1) {
      run_one_token(step, w, mask, input);
    } else {
      run_batch(step, w, mask, input);
    }
  }

 private:
  // Bounds on a thread's part of the down projection: its floats for all tokens, and its rows.
  static constexpr int kMaxPartFloats = 64 << 10, kMaxPartRows = 4096;

  // In decode each thread computes these for itself, which is quicker than waiting at a barrier.
  struct ThreadState {
    std::vector<int> active;       // the rows of up whose gate passed its threshold
    std::vector<float> activated;  // f(gate(x)), for the neurons of the mask
    std::vector<float> hidden;     // the input of down, for all neurons
    Linear active_up = {.matrix = {}, .count = 1, .scales = {1}};
  };

  static bool is_exempt(const BatchToken& token) { return token.cache_index() < NeuronMask::kDensePositions; }

  static MatmulTask down_task(const Linear& down, const uint8_t* input, int tokens, Rows out, bool accumulate) {
    return {.main = {&down.matrix, input, down[0].bias, down.scales[0]},
            .tokens = tokens,
            .out = out.data,
            .out_stride = out.stride,
            .accumulate = accumulate};
  }

  // Starts on a token: thresholds its gates, and clears its hidden values.
  void activate(ThreadState& state, const NeuronMask& mask, bool exempt, const float* gates) const {
    kernels_.activate(gates, exempt ? nullptr : mask.gate_thresholds.data(), model_.config.architecture.gating,
                      static_cast<int>(mask.neurons.size()), state.activated.data());
    std::ranges::fill(state.hidden, 0);
  }

  static void set_hidden(ThreadState& state, const NeuronMask& mask, bool exempt, size_t i, float up) {
    const float value = state.activated[i] * up;
    // It multiplies by 0 or 1, since a branch here cannot be predicted.
    state.hidden[mask.neurons[i]] = value * float(int(exempt) | int(!(std::abs(value) < mask.hidden_thresholds[i])));
  }

  void run_batch(Step& step, const FfnWeights& w, const NeuronMask& mask, NormedRows input) {
    Worker& worker = step.worker;
    ThreadState& state = threads_[worker.index];
    const int tokens = step.size();
    const Rows gates = step.intermediate, ups = ups_.rows();
    projector_.run(step, input, {{&w.gate, gates}, {&w.up, ups}});
    if (observer)
      worker.single([&] {
        for (int t = 0; t < tokens; ++t) {
          activate(state, mask, /*exempt=*/true, gates[t]);
          observer(step.layer, step.tokens[t].cache_index(), state.activated.data(), ups[t]);
        }
      });
    worker.parallel_for(tokens, [&](int t) {
      const bool exempt = is_exempt(step.tokens[t]);
      activate(state, mask, exempt, gates[t]);
      for (size_t i = 0; i < mask.neurons.size(); ++i) set_hidden(state, mask, exempt, i, ups[t][i]);
      kernels_.prepare_input(w.down.matrix, state.hidden.data(), t, tokens, inputs_[0]);
    });
    step.end_phase(Phase::GateUp);

    // Long runs of a neuron's weights come from memory faster, but all the tokens' results must stay in the cache.
    const int strips = strips_of(w.down.matrix, kernels_), fitting = kMaxPartFloats / kernels_.strip_rows / tokens;
    const int part_strips = std::min(std::max(2, fitting / 2 * 2), ceil_div(strips, worker.count));
    const MatmulTask task = down_task(w.down, inputs_[0], tokens, step.sublayer_out, /*accumulate=*/true);
    worker.parallel_for(ceil_div(strips, part_strips), [&](int part) {
      for (int slice = 0; slice < ceil_div(w.down.matrix.columns, kSliceNeurons); ++slice)
        kernels_.matmul_by_neuron(task, slice, part * part_strips, std::min(strips, (part + 1) * part_strips),
                                  scratch_[worker.index]);
    });
  }

  void run_one_token(Step& step, const FfnWeights& w, const NeuronMask& mask, NormedRows input) {
    ThreadState& state = threads_[step.worker.index];
    const bool exempt = is_exempt(step.tokens[0]);
    projector_.run(step, input, {{&w.gate, step.intermediate}});
    step.end_phase(Phase::GateUp);

    activate(state, mask, exempt, step.intermediate[0]);
    const Matrix& up = w.up.matrix;
    int active = 0;
    for (int i = 0; i < up.rows; ++i) {
      state.active[active] = i;
      active += state.activated[i] != 0 ? 1 : 0;
    }
    state.active_up.matrix = {up.type, active, up.columns, up.data, /*is_repacked=*/false, state.active.data()};
    state.active_up.scales[0] = w.up.scales[0];
    projector_.run(step, input, {{&state.active_up, ups_.rows()}});
    step.end_phase(Phase::ActiveUp);

    const float* ups = ups_.rows()[0];
    for (int i = 0; i < active; ++i)
      set_hidden(state, mask, exempt, state.active[i],
                 w.up.bias.empty() ? ups[i] : ups[i] + w.up.bias[state.active[i]]);
    project_down_sparsely(step, w.down, state.hidden.data());
  }

  // Threads take slices of neurons rather than rows, which would cut each neuron's weights into short runs.
  void project_down_sparsely(Step& step, const Linear& down, const float* hidden) {
    Worker& worker = step.worker;
    uint8_t* input = thread_inputs_[worker.index];
    kernels_.prepare_input(down.matrix, hidden, 0, 1, input);
    const int rows = down.matrix.rows, strips = strips_of(down.matrix, kernels_);
    const int slices = ceil_div(down.matrix.columns, kSliceNeurons);
    const int wanted_parts = std::max(ceil_div(rows, kMaxPartRows), ceil_div(2 * worker.count, slices));
    const int part_strips = round_up(ceil_div(strips, wanted_parts), kInterleavedStrips);
    const Rows partials = partials_.rows();  // [slice][hidden_size]
    worker.parallel_for(ceil_div(strips, part_strips) * slices, [&](int item) {
      const int part = item / slices, slice = item % slices;
      kernels_.matmul_by_neuron(down_task(down, input, 1, partials.from_row(slice), /*accumulate=*/false), slice,
                                part * part_strips, std::min(strips, (part + 1) * part_strips), scratch_[worker.index]);
    });
    // The slices are added in order, as a batch adds them. No two threads write the same cache line.
    const int part_rows = round_up(ceil_div(rows, worker.count), 64);
    worker.parallel_for(ceil_div(rows, part_rows), [&](int part) {
      const int first = part * part_rows;
      for (int slice = 0; slice < slices; ++slice)
        kernels_.add_weighted(partials[slice] + first, 1, std::min(part_rows, rows - first),
                              step.sublayer_out[0] + first);
    });
  }

  const Model& model_;
  const KernelTable& kernels_;
  Projector& projector_;
  int max_neurons_ = 0;
  size_t token_bytes_ = 0;  // of down's quantized input
  std::vector<ThreadState> threads_;
  ScratchRows ups_, inputs_, thread_inputs_, partials_, scratch_;
};

}  // namespace ix
