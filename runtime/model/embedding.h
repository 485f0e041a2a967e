// Token embeddings: the first layer's input, and in Gemma 4 an extra input for each layer (per-layer embeddings).
#pragma once

#include "runtime/model/projector.h"

namespace ix {

class Embedding {
 public:
  Embedding(const Model& model, Projector& projector)
      : model_(model), weights_(model.weights()), kernels_(model.kernels), projector_(projector) {
    const Matrix& per_layer = weights_.per_layer_embeddings;
    quantized_row_.reserve(model.max_threads(), std::max(row_bytes(weights_.embedding()), row_bytes(per_layer)));
    per_layer_row_.reserve(model.max_threads(), sizeof(float) * per_layer.columns);
  }

  void reserve(int tokens) { per_layer_inputs_.reserve(tokens, sizeof(float) * weights_.per_layer_embeddings.columns); }

  void embed(int thread, const BatchToken& token, float* out) const {
    const int hidden_size = model_.config.hidden_size;
    if (const std::span<const float> image = token.image_embedding(); !image.empty()) {
      std::copy_n(image.begin(), hidden_size, out);
      return;
    }
    look_up(thread, weights_.embedding(), token.id(), out);
    if (model_.config.embedding_scale != 1)
      for (float& value : std::span(out, hidden_size)) value *= model_.config.embedding_scale;
    if (const std::vector<float>& types = weights_.token_type_embeddings; !types.empty()) {
      const bool is_second = token.index >= token.span->second_text && std::ssize(types) > hidden_size;
      kernels_.add_weighted(&types[is_second ? hidden_size : 0], 1, hidden_size, out);
    }
    if (!weights_.position_embeddings.empty())
      kernels_.add_weighted(&weights_.position_embeddings[size_t(token.position()) * hidden_size], 1, hidden_size, out);
    if (!weights_.embedding_norm.empty()) model_.normalize(out, weights_.embedding_norm.data(), hidden_size, out);
  }

  // A token's per-layer inputs are a normalized projection of its embedding, plus its row of a second table.
  void make_per_layer_inputs(Step& step) {
    const int size = model_.config.per_layer_input_size, all_layers = weights_.per_layer_embeddings.columns;
    if (size == 0) return;
    projector_.run(step, {step.residual}, {{&weights_.per_layer_projection, per_layer_inputs_.rows()}});
    step.worker.parallel_for(step.size(), [&](int t) {
      float *inputs = per_layer_inputs_.rows()[t], *table_row = per_layer_row_.rows()[step.worker.index];
      const Token token = step.tokens[t].image_embedding().empty() ? step.tokens[t].id() : kPadding;
      look_up(step.worker.index, weights_.per_layer_embeddings, token, table_row);
      for (int at = 0; at < all_layers; at += size)
        model_.normalize(inputs + at, weights_.per_layer_norm.data(), size, inputs + at);
      kernels_.add_weighted(table_row, std::sqrt(static_cast<float>(size)), all_layers, inputs);
    });
  }

  // Deepstack: features from inside the image encoder join an image's tokens after each of the first few layers.
  void add_deepstack(Step& step) const {
    const int hidden_size = model_.config.hidden_size;
    const int offset = (step.layer + 1) * hidden_size;
    const auto has_features = [&](const Span& span) {
      const auto is_deep = [&](const ImageSpan& image) { return image.embeddings && image.embedding_size > offset; };
      return std::ranges::any_of(span.images, is_deep);
    };
    if (std::ranges::none_of(step.batch, has_features)) return;
    step.worker.parallel_for(step.size(), [&](int t) {
      const std::span<const float> image = step.tokens[t].image_embedding();
      if (!image.empty()) kernels_.add_weighted(&image[offset], 1, hidden_size, step.residual[t]);
    });
  }

  // A small FFN in which the per-layer input takes the place of up(x): out(f(gate(x)) * input).
  void run_per_layer_input(Step& step, const PerLayerInputWeights& w) {
    const int size = model_.config.per_layer_input_size;
    projector_.run(step, {step.residual}, {{&w.gate, step.intermediate}});
    step.worker.parallel_for(step.size(), [&](int t) {
      const float* input = per_layer_inputs_.rows()[step.tokens[t].row] + step.layer * size;
      kernels_.gate(input, step.intermediate[t], model_.config.architecture.gating, size, step.intermediate[t]);
    });
    projector_.project_out(step, step.intermediate, w.out);
  }

 private:
  static constexpr Token kPadding = 0;  // an image's tokens take its row of the per-layer table

  void look_up(int thread, const Matrix& table, Token token, float* out) const {
    kernels_.read_row(table, token, quantized_row_[thread]);
    dequantize(table.type, quantized_row_[thread], out, table.columns);
  }

  const Model& model_;
  const Weights& weights_;
  const KernelTable& kernels_;
  Projector& projector_;
  ScratchRows quantized_row_, per_layer_row_;  // for each thread
  ScratchRows per_layer_inputs_;               // [token][layer][per_layer_input_size]
};

}  // namespace ix
