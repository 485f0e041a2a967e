// An FFN that skips the neurons that do little for a token. One token reads neither up's rows for its small gates nor
// down's columns for its small products. A batch zeroes the same neurons and multiplies by all, with the same result.
#pragma once

#include <cmath>

#include "runtime/model/profile.h"
#include "runtime/model/projector.h"

namespace ix {

class MaskedFfn {
 public:
  MaskedFfn(const Model& model, Projector& projector) : model_(model), kernels_(model.kernels), projector_(projector) {
    if (!model.options.masks) return;
    for (const LayerWeights& layer : model.weights().layers) {
      if (!layer.ffn.is_masked()) continue;
      widest_ = std::max(widest_, layer.ffn.down.matrix.columns);
      token_bytes_ = std::max(token_bytes_, kernels_.input_bytes(layer.ffn.down.matrix, 1));
    }
    own_.resize(model.most_threads(), {.live = std::vector<int>(widest_ + 1),
                                       .activated = std::vector<float>(widest_),
                                       .hidden = std::vector<float>(widest_)});
    own_inputs_.reserve(model.most_threads(), token_bytes_);
    partials_.reserve(segments_of(widest_), model.config.width * sizeof(float));
  }

  // Sees a batch's activated gates and ups, a token at a time, on one of the step's threads.
  std::function<void(int layer, int position, const float* activated, const float* ups)> observer;

  void reserve(int tokens) {
    if (widest_ == 0) return;
    ups_.reserve(tokens, widest_ * sizeof(float));
    inputs_.reserve(1, token_bytes_ * tokens);
    scratch_.reserve(model_.most_threads(), kernels_.neuron_scratch_bytes(tokens, kMostRows / kernels_.strip_rows));
  }

  // All the workers call this. The result is added to `out`. `gates` is room for a row of each token.
  void run(Worker& worker, int layer, Rows residual, Rows out, Rows gates, Places places, Profile* profile) {
    const auto tokens = static_cast<int>(places.size());
    const LayerWeights& w = model_.weights().layers[layer];
    const NeuronMask& mask = (*model_.options.masks)[layer];
    const auto is_dense = [&](int row) { return places[row].position() < NeuronMask::kDensePositions; };
    if (tokens == 1) return run_one(worker, w, mask, is_dense(0), residual, out, gates, profile);

    const Rows ups = ups_.rows();
    projector_.run(worker, residual, tokens, w.ffn_norm.data(), {{&w.ffn.gate, gates}, {&w.ffn.up, ups}});
    if (observer)
      worker.once([&] {
        Own& own = own_[worker.index];
        for (int t = 0; t < tokens; ++t)
          start(own, mask, true, gates[t]), observer(layer, places[t].position(), own.activated.data(), ups[t]);
      });
    worker.share(tokens, [&](int t) {
      Own& own = own_[worker.index];
      const bool dense = is_dense(t);
      start(own, mask, dense, gates[t]);
      for (size_t i = 0; i < mask.neurons.size(); ++i) keep(own, mask, dense, i, ups[t][i]);
      kernels_.prepare_input(w.ffn.down.matrix, own.hidden.data(), t, tokens, inputs_[0]);
    });
    end_phase(profile, worker, Phase::GateUp);

    // Long runs of a neuron come from memory faster, but all the tokens' results must stay in the cache.
    const int strips = strips_of(w.ffn.down.matrix, kernels_), fitting = kMostResults / kernels_.strip_rows / tokens;
    const int run = std::min(std::max(2, fitting / 2 * 2), share_of(strips, worker.count));
    worker.share(share_of(strips, run), [&](int part) {
      for (int segment = 0; segment < segments_of(w.ffn.down.matrix.columns); ++segment)
        kernels_.multiply_neurons(product_of(w.ffn.down, inputs_[0], tokens, out, true), segment, part * run,
                                  std::min(strips, (part + 1) * run), scratch_[worker.index]);
    });
    end_phase(profile, worker, Phase::Down);
  }

 private:
  static constexpr int kMostResults = 64 << 10, kMostRows = 4096;

  // A worker's own copy of what is quicker to repeat than to wait for.
  struct Own {
    std::vector<int> live;
    std::vector<float> activated, hidden;
    Linear live_up = {.matrix = {}, .count = 1, .scales = {1}};
  };

  static int share_of(int items, int parts) { return (items + parts - 1) / parts; }
  static int segments_of(int neurons) { return share_of(neurons, kSegmentNeurons); }

  static Product product_of(const Linear& down, const uint8_t* input, int tokens, Rows out, bool accumulate) {
    return {.main = {&down.matrix, input, down[0].bias, down.scales[0]},
            .tokens = tokens,
            .out = out.data,
            .out_stride = out.stride,
            .accumulate = accumulate};
  }

  void start(Own& own, const NeuronMask& mask, bool dense, const float* gates) const {
    kernels_.activate(gates, dense ? nullptr : mask.gate_bars.data(), model_.config.architecture.gating,
                      static_cast<int>(mask.neurons.size()), own.activated.data());
    std::ranges::fill(own.hidden, 0);
  }

  static void keep(Own& own, const NeuronMask& mask, bool dense, size_t i, float up) {
    const float value = own.activated[i] * up;
    // As a product, since a branch here cannot be predicted.
    own.hidden[mask.neurons[i]] = value * float(int(dense) | int(!(std::abs(value) < mask.hidden_bars[i])));
  }

  void run_one(Worker& worker, const LayerWeights& w, const NeuronMask& mask, bool dense, Rows residual, Rows out,
               Rows gates, Profile* profile) {
    const Linear &up = w.ffn.up, &down = w.ffn.down;
    Own& own = own_[worker.index];
    projector_.run(worker, residual, 1, w.ffn_norm.data(), {{&w.ffn.gate, gates}});
    end_phase(profile, worker, Phase::GateUp);

    start(own, mask, dense, gates[0]);
    int live = 0;
    for (int i = 0; i < up.matrix.rows; ++i) own.live[live] = i, live += own.activated[i] != 0 ? 1 : 0;
    own.live_up.matrix = {up.matrix.type, live, up.matrix.columns, up.matrix.data, false, own.live.data()};
    own.live_up.scales[0] = up.scales[0];
    projector_.run(worker, residual, 1, w.ffn_norm.data(), {{&own.live_up, ups_.rows()}});
    end_phase(profile, worker, Phase::LiveUp);

    const float* ups = ups_.rows()[0];
    for (int i = 0; i < live; ++i)
      keep(own, mask, dense, own.live[i], up.bias.empty() ? ups[i] : ups[i] + up.bias[own.live[i]]);
    kernels_.prepare_input(down.matrix, own.hidden.data(), 0, 1, own_inputs_[worker.index]);
    // Threads take segments rather than rows, which would cut each neuron into short runs.
    const int strips = strips_of(down.matrix, kernels_), segments = segments_of(down.matrix.columns);
    const int wanted = std::max(share_of(down.matrix.rows, kMostRows), share_of(2 * worker.count, segments));
    const int part_strips = share_of(share_of(strips, wanted), kSharingStrips) * kSharingStrips;
    const int parts = share_of(strips, part_strips);
    const Rows partials = partials_.rows();
    worker.share(parts * segments, [&](int item) {
      const int part = item / segments, segment = item % segments;
      kernels_.multiply_neurons(product_of(down, own_inputs_[worker.index], 1, partials.from_row(segment), false),
                                segment, part * part_strips, std::min(strips, (part + 1) * part_strips),
                                scratch_[worker.index]);
    });
    const int run = share_of(share_of(down.matrix.rows, worker.count), 64) * 64;
    worker.share(share_of(down.matrix.rows, run), [&](int part) {
      const int first = part * run, rows = std::min(run, down.matrix.rows - first);
      for (int segment = 0; segment < segments; ++segment)
        kernels_.add_weighted(partials[segment] + first, 1, rows, out[0] + first);
    });
    end_phase(profile, worker, Phase::Down);
  }

  const Model& model_;
  const KernelTable& kernels_;
  Projector& projector_;
  int widest_ = 0;
  size_t token_bytes_ = 0;
  std::vector<Own> own_;
  Slots ups_, inputs_, own_inputs_, partials_, scratch_;
};

}  // namespace ix
