// The forward pass.
#pragma once

#include <functional>
#include <vector>

#include "runtime/model/attention.h"
#include "runtime/model/embedding.h"
#include "runtime/model/masked_ffn.h"
#include "runtime/model/moe.h"
#include "runtime/model/recurrence.h"

namespace ix {

// Gets the logits of a span's token, and may change them. It runs on the step's threads, and must not throw.
using LogitsSink = std::function<void(int span, int token, std::span<float> logits)>;

// A step was too large for the memory. Nothing of it was computed.
struct NoWorkspace : OutOfMemory {
  using OutOfMemory::OutOfMemory;
};

class Transformer {
 public:
  explicit Transformer(const Model& model)
      : model_(model),
        config_(model.config),
        kernels_(model.kernels),
        team_(model.most_threads()),
        projector_(model),
        stacks_(model),
        embedding_(model, projector_),
        attention_(model, projector_, stacks_),
        recurrence_(model, projector_),
        mixture_(model, projector_, stacks_),
        masked_(model, projector_) {}

  Profile* profile = nullptr;
  // For calibration. The second sees, and may change, each layer's input.
  int first_layer = 0;
  std::function<void(int layer, Rows residual)> before_layer;
  [[nodiscard]] Projector& projector() { return projector_; }
  [[nodiscard]] AttentionLayers& attention() { return attention_; }
  [[nodiscard]] MaskedFfn& masked_ffn() { return masked_; }

  // Sends every token to the same experts, so that a rough look at a huge model reads little of it.
  void use_first_experts() { mixture_.use_first_experts(); }
  [[nodiscard]] ExpertTraffic expert_traffic() const { return mixture_.traffic(); }

  // Adds the batch's tokens to their sequences, and gives `sink` the logits that were asked for.
  void forward(Batch batch, const LogitsSink& sink) {
    model_.file.check_unchanged();  // a file that has shrunk cannot be read at all
    try {
      lay_out(batch);
    } catch (const OutOfMemory& error) {
      throw NoWorkspace(error.what());
    }
    if (profile != nullptr) profile->since = Profile::Clock::now();
    const int threads = tokens_.size() > batch.size() ? model_.options.batch_threads : model_.options.threads;
    team_.run(threads, [&](Worker& worker) {
      embed(worker);
      Places places = tokens_;
      for (int layer = first_layer; layer < std::ssize(config_.layers) && !places.empty(); ++layer) {
        if (before_layer) worker.once([&] { before_layer(layer, residual_.rows()); });
        places = mix_tokens(worker, layer, places, batch);
        if (!places.empty()) feed_forward(worker, layer, places);
      }
      attention_.seal(worker, profile);
      if (!mixture_.has_failed()) emit(worker, batch, sink);
    });
    mixture_.end_step();
    model_.file.check_unchanged();
  }

 private:
  // Rows of logits at a time: enough to amortize reading the output matrix, without hundreds of megabytes.
  static constexpr int kLogitRows = 48;

  void lay_out(Batch batch) {
    tokens_.clear(), wanted_.clear();
    for (const Span& span : batch)
      for (int i = 0; i < span.size(); ++i) {
        model_.check_token(span.tokens[i]);
        tokens_.push_back({&span, i, static_cast<int>(tokens_.size())});
        if (i >= span.size() - span.logits) wanted_.push_back(tokens_.back());
      }

    const auto tokens = static_cast<int>(tokens_.size());
    const auto reserve = [&](Slots& slots, size_t floats) { slots.reserve(tokens, floats * sizeof(float)); };
    reserve(residual_, config_.width);
    if (has_branch()) reserve(branch_, config_.width);
    reserve(projected_, config_.largest(&LayerConfig::projected_width));
    reserve(hidden_, config_.largest([&](const LayerConfig& l) {
      return std::max({l.mixed_width(), l.ffn_width, config_.layer_input_width});
    }));
    logits_.reserve(std::min<size_t>(wanted_.size(), kLogitRows), model_.weights().output.matrix.rows * sizeof(float));
    projector_.reserve(tokens), stacks_.reserve(tokens), embedding_.reserve(tokens), masked_.reserve(tokens);
    mixture_.begin_step(tokens);
    attention_.begin_step(batch, tokens, projected_.rows(), hidden_.rows());
  }

  void embed(Worker& worker) {
    worker.share(static_cast<int>(tokens_.size()), [&](int t) {
      embedding_.embed(worker.index, tokens_[t], residual_.rows()[t]);
      attention_.find_turns(tokens_[t]);
      if (has_branch()) std::fill_n(branch_.rows()[t], config_.width, 0);
    });
    embedding_.make_layer_inputs(worker, tokens_, residual_.rows());
    end(worker, Phase::Embed);
  }

  // The first half of a layer. Returns the tokens that go on.
  Places mix_tokens(Worker& worker, int layer, Places places, Batch batch) {
    const LayerConfig& sizes = config_.layers[layer];
    const LayerWeights& w = model_.weights().layers[layer];
    const Rows residual = residual_.rows(), projected = projected_.rows();  // [token][width], [token][queries, ...]
    Rows mixed = hidden_.rows();                                            // [token][heads]

    sizes.is_recurrent() ? recurrence_.run(worker, layer, places, batch, residual, projected, mixed, profile)
                         : attention_.project_and_store(worker, layer, residual, places, profile);
    // Once all is stored that later tokens need, only the tokens that want logits matter.
    if (layer == config_.last_storing_layer && wanted_.size() < tokens_.size()) {
      places = wanted_;
      if (places.empty()) return places;
      worker.once([&] {
        keep_wanted(residual, config_.width);
        sizes.is_recurrent() ? keep_wanted(mixed, sizes.mixed_width())
                             : keep_wanted(projected, sizes.projected_width());
      });
    }
    const auto tokens = static_cast<int>(places.size());
    if (!sizes.is_recurrent()) mixed = attention_.attend(worker, layer, tokens, profile);
    add_result(worker, w.attention_out, mixed, tokens);
    join(worker, w.attention_out_norm, tokens);
    end(worker, Phase::AttentionOut);
    return places;
  }

  void feed_forward(Worker& worker, int layer, Places places) {
    const LayerWeights& w = model_.weights().layers[layer];
    const Rows residual = residual_.rows(), hidden = hidden_.rows();  // [token][width], [token][neurons]
    const auto tokens = static_cast<int>(places.size());
    const bool has_input = config_.layer_input_width > 0;

    if (config_.layers[layer].has_experts) {
      mixture_.run(worker, layer, residual, results(), hidden, tokens, profile);
    } else if (w.ffn.is_masked()) {
      masked_.run(worker, layer, residual, results(), hidden, places, profile);
    } else {
      projector_.run(worker, residual, tokens, w.ffn_norm.data(),
                     {{.linear = &w.ffn.up, .out = hidden, .gate = &w.ffn.gate}});
      end(worker, Phase::GateUp);
      add_result(worker, w.ffn.down, hidden, tokens);
    }
    join(worker, w.ffn_out_norm, tokens, has_input ? 1 : w.scale);
    end(worker, Phase::Down);
    if (!has_input) return;

    projector_.run(worker, residual, tokens, nullptr, {{&w.input_gate, hidden}});
    worker.share(tokens, [&](int t) {
      kernels_.gate(embedding_.layer_input(places[t], layer), hidden[t], config_.architecture.gating,
                    config_.layer_input_width, hidden[t]);
    });
    add_result(worker, w.input_out, hidden, tokens);
    join(worker, w.input_out_norm, tokens, w.scale);
    end(worker, Phase::LayerInput);
  }

  void emit(Worker& worker, Batch batch, const LogitsSink& sink) {
    const Weights& w = model_.weights();
    for (size_t first = 0; first < wanted_.size(); first += kLogitRows) {
      const Places places = Places(wanted_).subspan(first, std::min<size_t>(kLogitRows, wanted_.size() - first));
      const Rows residual = residual_.rows().from_row(first), logits = logits_.rows();
      const auto rows = static_cast<int>(places.size());
      if (std::ranges::any_of(places, [](const TokenPlace& place) { return !place.span->hidden; })) {
        projector_.run(worker, residual, rows, w.output_norm.data(), {{&w.output, logits}});
        if (config_.logit_cap > 0)
          worker.share(rows, [&](int row) { kernels_.soft_cap(logits[row], config_.logit_cap, model_.vocabulary()); });
      }
      const auto hand_over = [&](int row) {
        const auto [span, index, ignored] = places[row];
        if (span->hidden && !w.output_norm.empty())
          model_.normalize(residual[row], w.output_norm.data(), config_.width, residual[row]);
        sink(static_cast<int>(span - batch.data()), index,
             span->hidden ? std::span(residual[row], config_.width) : std::span(logits[row], model_.vocabulary()));
      };
      const auto follows = [&](int row) {
        return row > 0 && row < rows && places[row].span == places[row - 1].span && places[row].span->in_order;
      };
      worker.share(rows, [&](int row) {
        if (follows(row)) return;
        do hand_over(row);
        while (follows(++row));
      });
    }
    end(worker, Phase::Logits);
  }

  // Results that are normalized go to a branch first, which is zero between them.
  [[nodiscard]] bool has_branch() const { return config_.architecture.norms == Norms::BeforeAndOnResult; }
  [[nodiscard]] Rows results() const { return has_branch() ? branch_.rows() : residual_.rows(); }

  void add_result(Worker& worker, const Linear& linear, Rows in, int tokens) {
    projector_.run(worker, in, tokens, nullptr, {{.linear = &linear, .out = results(), .accumulate = true}});
  }

  // Applies the norm that follows a result, if there is one, and then scales the residual.
  void join(Worker& worker, const std::vector<float>& norm, int tokens, float scale = 1) {
    if (norm.empty()) return;
    worker.share(tokens, [&](int t) {
      model_.normalize(results()[t], norm.data(), config_.width, results()[t]);
      if (!has_branch()) return;
      float *branch = branch_.rows()[t], *residual = residual_.rows()[t];
      kernels_.add_weighted(branch, 1, config_.width, residual);
      std::fill_n(branch, config_.width, 0);
      if (scale != 1) kernels_.add_weighted(residual, scale - 1, config_.width, residual);
    });
  }

  void keep_wanted(Rows rows, int floats) const {
    for (int row = 0; row < std::ssize(wanted_); ++row)
      if (wanted_[row].row != row) std::copy_n(rows[wanted_[row].row], floats, rows[row]);
  }

  void end(const Worker& worker, Phase phase) const { end_phase(profile, worker, phase); }

  const Model& model_;
  const Config& config_;
  const KernelTable& kernels_;
  Team team_;
  Projector projector_;
  StackProjector stacks_;
  Embedding embedding_;
  AttentionLayers attention_;
  RecurrentLayers recurrence_;
  Mixture mixture_;
  MaskedFfn masked_;
  std::vector<TokenPlace> tokens_, wanted_;  // the second want logits
  Slots residual_, branch_, projected_, hidden_, logits_;
};

}  // namespace ix
