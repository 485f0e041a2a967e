// What tokens start as: the first layer's input, and in some models an input of its own for each layer.
#pragma once

#include "runtime/model/projector.h"

namespace ix {

class Embedding {
 public:
  Embedding(const Model& model, Projector& projector)
      : model_(model), weights_(model.weights()), kernels_(model.kernels), projector_(projector) {
    stored_.reserve(model.most_threads(), std::max(row_bytes(weights_.embedding()), row_bytes(weights_.layer_inputs)));
    looked_up_.reserve(model.most_threads(), sizeof(float) * weights_.layer_inputs.columns);
  }

  void reserve(int tokens) { layer_inputs_.reserve(tokens, sizeof(float) * weights_.layer_inputs.columns); }

  void embed(int thread, const TokenPlace& place, float* out) const {
    const int width = model_.config.width;
    look_up(thread, weights_.embedding(), place.token(), out);
    if (model_.config.embedding_scale != 1)
      for (float& value : std::span(out, width)) value *= model_.config.embedding_scale;
    if (!weights_.embedding_bias.empty()) kernels_.add_weighted(weights_.embedding_bias.data(), 1, width, out);
    if (!weights_.positions.empty())
      kernels_.add_weighted(&weights_.positions[size_t(place.position()) * width], 1, width, out);
    if (!weights_.embedding_norm.empty()) model_.normalize(out, weights_.embedding_norm.data(), width, out);
  }

  // All the workers call this, with the rows that embed() made.
  void make_layer_inputs(Worker& worker, Places places, Rows embedded) {
    const int width = model_.config.layer_input_width;
    const auto tokens = static_cast<int>(places.size());
    if (width == 0) return;
    projector_.run(worker, embedded, tokens, nullptr, {{&weights_.into_layer_inputs, layer_inputs_.rows()}});
    worker.share(tokens, [&](int t) {
      float *inputs = layer_inputs_.rows()[t], *own = looked_up_.rows()[worker.index];
      look_up(worker.index, weights_.layer_inputs, places[t].token(), own);
      for (int at = 0; at < weights_.layer_inputs.columns; at += width)
        model_.normalize(inputs + at, weights_.layer_input_norm.data(), width, inputs + at);
      kernels_.add_weighted(own, std::sqrt(static_cast<float>(width)), weights_.layer_inputs.columns, inputs);
    });
  }

  [[nodiscard]] const float* layer_input(const TokenPlace& place, int layer) const {
    return layer_inputs_.rows()[place.row] + layer * model_.config.layer_input_width;
  }

 private:
  void look_up(int thread, const Matrix& table, Token token, float* out) const {
    kernels_.read_row(table, token, stored_[thread]);
    dequantize(table.type, stored_[thread], out, table.columns);
  }

  const Model& model_;
  const Weights& weights_;
  const KernelTable& kernels_;
  Projector& projector_;
  Slots stored_, looked_up_, layer_inputs_;
};

}  // namespace ix
