// The layers of a hybrid that keep a state of fixed size: a gated delta net, or a short convolution alone.
//
// A token's inputs to a head are its record. The state has the last records, for the convolution and so that a guess
// can be taken back: guesses run on a copy of the memory, and the next step takes in the records of those that were
// right.
#pragma once

#include <cmath>

#include "runtime/model/profile.h"
#include "runtime/model/projector.h"
#include "runtime/model/routing.h"

namespace ix {

class RecurrentLayers {
 public:
  RecurrentLayers(const Model& model, Projector& projector)
      : model_(model), kernels_(model.kernels), projector_(projector), sizes_(sizes_of(model.config)), head_(sizes_) {
    if (sizes_.heads == 0) return;
    copies_.reserve(model.most_threads(), sizeof(float) * head_.memory_floats);
    records_.reserve(model.most_threads(), sizeof(float) * (history() + kTile) * head_.record_floats);
    convolved_.reserve(size_t(model.most_threads()) * kTile,
                       sizeof(float) * (2 * sizes_.key_width + head_.padded_values));
    // With these weights, an RMSNorm gives a key the length 1, and a query that of 1 over the root of its width.
    key_norm_.assign(sizes_.key_width, 1 / std::sqrt(static_cast<float>(sizes_.key_width)));
    query_norm_.assign(sizes_.key_width, 1 / static_cast<float>(sizes_.key_width));
  }

  // All the workers call this. The rows are those of all the batch's tokens.
  void run(Worker& worker, int layer, Places places, Batch batch, Rows residual, Rows projected, Rows mixed,
           Profile* profile) {
    const LayerWeights& w = model_.weights().layers[layer];
    const auto& [first, second, third, fourth] = w.recurrent.inputs;
    const Rows after_first = projected.from_column(first.matrix.rows);
    const Rows after_second = after_first.from_column(second.matrix.rows);
    projector_.run(worker, residual, static_cast<int>(places.size()), w.attention_norm.data(),
                   {{&first, projected},
                    {&second, after_first},
                    {&third, after_second},
                    {&fourth, after_second.from_column(third.matrix.rows)}});
    end_phase(profile, worker, Phase::QueryKeyValue);
    const auto spans = static_cast<int>(batch.size());
    worker.share(sizes_.heads * spans, [&](int item) {
      const Span& span = batch[item % spans];
      const int row = std::ranges::lower_bound(places, &span, {}, &TokenPlace::span)->row;
      run_head(worker.index, layer, item / spans, span, projected.from_row(row), mixed.from_row(row));
    });
    end_phase(profile, worker, Phase::Recur);
  }

 private:
  static constexpr int kTile = 32;  // tokens: their keys and queries stay in the cache beside the memory
  static_assert(kTile >= kMostTentative);

  static RecurrentConfig sizes_of(const Config& config) {
    const auto found = std::ranges::find_if(config.layers, &LayerConfig::is_recurrent);
    return found == config.layers.end() ? RecurrentConfig() : found->recurrent;
  }

  [[nodiscard]] int history() const { return sizes_.taps - 1; }

  // Tokens are counted from the first pending one.
  void run_head(int thread, int layer, int head, const Span& span, Rows projected, Rows mixed) const {
    const RecurrentWeights& w = model_.weights().layers[layer].recurrent;
    const size_t record = head_.record_floats;
    auto* memory = reinterpret_cast<float*>(span.state + model_.kv.head_offset(layer, head));
    const Rows kept{memory + head_.memory_floats, record}, records{records_.rows()[thread], record};
    const Rows convolved = convolved_.rows().from_row(size_t(thread) * kTile);
    if (span.position == 0) std::fill(memory, kept[history()], 0);
    std::copy(kept[0], kept[history()], records[0]);
    const int end = span.pending + span.size(), settled = end - span.tentative;
    for (int first = 0, count = 0; first < end; first += count) {
      count = std::min(kTile, (first < settled ? settled : end) - first);
      for (int t = 0; t < count; ++t) {
        first + t < span.pending ? void(std::copy_n(kept[history() + first + t], record, records[history() + t]))
                                 : make_record(w, head, projected[first + t - span.pending], records[history() + t]);
        kernels_.convolve(records[t], record, &w.taps[size_t(head) * sizes_.taps * sizes_.head_channels()], sizes_.taps,
                          sizes_.head_channels(), convolved[t]);
      }
      if (first == settled)
        memory = std::copy_n(memory, head_.memory_floats, copies_.rows()[thread]) - head_.memory_floats;
      if (sizes_.is_delta_net()) remember(memory, records.from_row(history()), convolved, count);
      for (int t = std::max(0, span.pending - first); t < count; ++t)
        finish(w, convolved[t] + 2 * sizes_.key_width, projected[first + t - span.pending] + w.columns[head].gate,
               mixed[first + t - span.pending] + head * sizes_.value_width);
      if (first < settled) std::copy(records[count], records[count + history()], records[0]);
    }
    std::copy(records[0], records[history() + span.tentative], kept[0]);
  }

  // A delta net's is its query, key and value, then the strength and the decay.
  void make_record(const RecurrentWeights& w, int head, const float* projected, float* out) const {
    const RecurrentWeights::Columns& at = w.columns[head];
    if (!sizes_.is_delta_net())
      return kernels_.gate(projected + at.key, projected + at.value, Gating::Plain, sizes_.value_width, out);
    out = std::copy_n(projected + at.query, sizes_.key_width, out);
    out = std::copy_n(projected + at.key, sizes_.key_width, out);
    out = std::copy_n(projected + at.value, sizes_.value_width, out);
    const float step = projected[at.step] + w.step_biases[head];
    const float exponent = w.rates[head] * (step > 20 ? step : std::log1p(std::exp(step)));
    out[0] = sigmoid(projected[at.strength]);
    out[1] = exponent < -60 ? 0 : std::exp(exponent);  // subnormal numbers are slow
  }

  // Each token's value becomes what its query recalls.
  void remember(float* memory, Rows records, Rows convolved, int tokens) const {
    const int width = sizes_.key_width, channels = sizes_.head_channels();
    const float epsilon = 1e-6f / static_cast<float>(width);
    float strengths[kTile], decays[kTile];
    for (int t = 0; t < tokens; ++t) {
      float* query = convolved[t];
      kernels_.activate(query, nullptr, Gating::Silu, channels, query);
      kernels_.rms_norm(query, query_norm_.data(), epsilon, width, query);
      kernels_.rms_norm(query + width, key_norm_.data(), epsilon, width, query + width);
      std::fill(query + channels, query + 2 * width + head_.padded_values, 0);
      strengths[t] = records[t][channels], decays[t] = records[t][channels + 1];
    }
    float* values = convolved.data + 2 * width;
    kernels_.delta_rule({memory, width, sizes_.value_width, tokens, convolved.data, convolved.data + width, values,
                         values, convolved.stride, decays, strengths});
  }

  void finish(const RecurrentWeights& w, float* result, const float* gate, float* out) const {
    if (!w.norm.empty())
      kernels_.rms_norm(result, w.norm.data(), model_.config.norm_epsilon, sizes_.value_width, result);
    kernels_.gate(result, gate, sizes_.is_delta_net() ? Gating::Silu : Gating::Plain, sizes_.value_width, out);
  }

  const Model& model_;
  const KernelTable& kernels_;
  Projector& projector_;
  const RecurrentConfig sizes_;
  const HeadState head_;
  std::vector<float> query_norm_, key_norm_;
  Slots copies_, records_, convolved_;  // for each thread
};

}  // namespace ix
