// The forward pass of a mixture-of-experts (MoE) layer. Tokens are grouped by expert, so that each expert is read once
// a step. A token's results are added in the order of its own choices, so that neither the rest of the batch nor the
// order in which experts arrive from disk changes a bit.
#pragma once

#include <optional>
#include <vector>

#include "runtime/model/ffn/expert_cache.h"
#include "runtime/model/ffn/router.h"
#include "runtime/model/grouped_matmul.h"
#include "runtime/model/projector.h"

namespace ix {

class Moe {
 public:
  Moe(const Model& model, Projector& projector, GroupedMatmul& grouped)
      : model_(model), config_(model.config.experts), projector_(projector), grouped_(grouped), groups_(config_.count) {
    for (const Linear* stack : model.weights().routed_experts()) grouped.add_stack(*stack, config_.top_k);
    if (model.memory().experts.on_disk()) cache_.emplace(model);
  }

  void use_first_experts() { uses_first_experts_ = true; }
  [[nodiscard]] ExpertTraffic traffic() const { return cache_ ? cache_->traffic() : ExpertTraffic{}; }
  // Whether a read from disk failed in this step, whose results are then worthless.
  [[nodiscard]] bool has_failed() const { return failed_; }

  void begin_step(int tokens) {
    if (config_.count == 0) return;
    const size_t choices = size_t(tokens) * config_.top_k, hidden_bytes = model_.config.hidden_size * sizeof(float);
    logits_.reserve(tokens, (config_.count + 1) * sizeof(float));
    inputs_.reserve(tokens, hidden_bytes);
    intermediate_.reserve(choices, config_.ffn_size * sizeof(float));
    results_.reserve(choices, hidden_bytes);
    choices_.resize(choices);
    row_of_choice_.resize(choices);
    token_of_row_.resize(choices);
    failed_ = false;
    prefetches_ = false;
    if (cache_) prefetches_ = cache_->begin_step(tokens);
  }

  // Throws if a read from disk failed.
  void end_step() {
    if (cache_) cache_->end_step();
  }

  void run(Step& step, const MoeWeights& w, NormedRows input) {
    Worker& worker = step.worker;
    const float* experts_norm = w.experts_norm.empty() ? input.norm : w.experts_norm.data();
    const auto choose_experts = [&](int t) {
      route_token(step, w, t, choices_);
      if (!w.latent_down.exists())
        model_.normalize(input.rows[t], experts_norm, model_.config.hidden_size, inputs_.rows()[t]);
      if (worker.completes(routed_tokens_, 1, step.size())) group_by_expert(step.layer, step.size());
    };
    run_router(step, step.layer, std::cref(choose_experts));
    if (prefetches_) prefetch_next_layer(step);
    if (w.latent_down.exists()) projector_.run(step, input, {{&w.latent_down, inputs_.rows()}});
    step.end_phase(Phase::Route);

    // The shared expert goes first, so that it overlaps with any reads from disk.
    if (w.shared.up.exists()) run_shared_expert(step, w, input);
    if (cache_) {
      while (await_wave(step)) run_wave(step, w.experts);
    } else {
      run_wave(step, w.experts);
    }
    combine(step, w);
    step.end_phase(Phase::Combine);
    if (w.latent_up.exists()) projector_.project_out(step, inputs_.rows(), w.latent_up);
  }

 private:
  // An expert's rows of intermediate_ and results_.
  struct Group {
    int first = 0, tokens = 0;
    int last_token = -1;
  };

  // use(token) runs once the token has its logits.
  void run_router(Step& step, int layer, const std::function<void(int)>& use) {
    const LayerWeights& weights = model_.weights().layers[layer];
    const MoeWeights& w = *weights.moe();
    const NormedRows input = normalized(step.residual, w.router_norm.empty() ? weights.ffn_norm : w.router_norm);
    projector_.run_narrow(step, input, w.router, logits_.rows(), use);
  }

  void route_token(const Step& step, const MoeWeights& w, int token, std::span<ExpertChoice> all_choices) const {
    const auto choices = all_choices.subspan(size_t(token) * config_.top_k, config_.top_k);
    std::span<const int> fixed = w.routing_table;
    if (!fixed.empty()) fixed = fixed.subspan(size_t(step.tokens[token].id()) * config_.top_k, config_.top_k);
    route(config_, model_.kernels, {logits_.rows()[token], size_t(config_.count)}, w.selection_bias, fixed, choices);
    for (int k = 0; uses_first_experts_ && k < config_.top_k; ++k) choices[k].expert = k;
  }

  // A counting sort of the choices by their expert. Where a routing table repeats one for a token, they share a row.
  void group_by_expert(int layer, int tokens) {
    const int choices = tokens * config_.top_k;
    std::ranges::fill(groups_, Group{});
    for (int i = 0; i < choices; ++i) {
      Group& group = groups_[choices_[i].expert];
      if (std::exchange(group.last_token, i / config_.top_k) != i / config_.top_k) ++group.tokens;
      row_of_choice_[i] = group.tokens - 1;
    }
    wave_.clear();
    int first = 0;
    for (int expert = 0; expert < config_.count; ++expert) {
      Group& group = groups_[expert];
      group.first = first;
      first += group.tokens;
      if (group.tokens > 0) wave_.push_back({expert, group.tokens});
    }
    for (int i = 0; i < choices; ++i) {
      row_of_choice_[i] += groups_[choices_[i].expert].first;
      token_of_row_[row_of_choice_[i]] = i / config_.top_k;
    }
    if (cache_) cache_->request(layer, wave_);
  }

  // The residual stream changes slowly, so the next layer's router on this layer's input predicts its experts well.
  void prefetch_next_layer(Step& step) {
    const std::vector<LayerConfig>& layers = model_.config.layers;
    const auto end = layers.begin() + model_.share.end;
    const auto next = std::ranges::find(layers.begin() + step.layer + 1, end, true, &LayerConfig::has_experts);
    if (next == end) return;
    const auto layer = static_cast<int>(next - layers.begin());
    step.worker.single([&] { predictions_.resize(size_t(step.size()) * config_.top_k); });
    run_router(step, layer, [&](int t) { route_token(step, *model_.weights().layers[layer].moe(), t, predictions_); });
    step.worker.single([&] {
      for (int k = 0; k < config_.top_k; ++k)
        for (int t = 0; t < step.size(); ++t) cache_->prefetch(layer, predictions_[t * config_.top_k + k].expert);
    });
  }

  void run_shared_expert(Step& step, const MoeWeights& w, NormedRows input) {
    const Rows gate_logits = logits_.rows().from_column(config_.count);
    projector_.run(
        step, input,
        {{.linear = &w.shared.up, .out = step.intermediate, .gate = &w.shared.gate}, {&w.shared_gate, gate_logits}});
    if (w.shared_gate.exists())
      step.worker.parallel_for(step.size(), [&](int t) {
        const float weight = sigmoid(*gate_logits[t]);
        for (float& value : std::span(step.intermediate[t], config_.shared_ffn_size)) value *= weight;
      });
    step.end_phase(Phase::GateUp);
    projector_.project_out(step, step.intermediate, w.shared.down);
    step.end_phase(Phase::Down);
  }

  // Waits until more of the layer's experts have come from disk. False once all have been run.
  bool await_wave(Step& step) {
    step.worker.single([&] { failed_ = !cache_->next_wave(wave_); });
    step.end_phase(Phase::Disk);
    return !wave_.empty();
  }

  void run_wave(Step& step, const FfnWeights& experts) {
    enum Part { kGate, kUp, kDown };
    const auto member = [&](int i, Part part) {
      const Linear& stack = *experts.parts()[part];
      if (!stack.exists()) return Linear::Member{};
      Linear::Member found = stack[wave_[i].expert];
      if (wave_[i].cached[part] != nullptr) {
        found.matrix.data = wave_[i].cached[part];
        found.matrix.is_repacked = true;
      }
      return found;
    };
    const auto count = static_cast<int>(wave_.size());
    const auto gate_and_up = [&](int i) {
      const int first = groups_[wave_[i].expert].first, tokens = groups_[wave_[i].expert].tokens;
      const Rows out = intermediate_.rows().from_row(first);
      return MatmulGroup{member(i, kUp),
                         member(i, kGate),
                         inputs_.rows(),
                         out,
                         tokens,
                         first,
                         &token_of_row_[first],
                         /*activate=*/!experts.gate.exists()};
    };
    grouped_.run(step.worker, step.size(), count, std::cref(gate_and_up));
    step.end_phase(Phase::GateUp);
    const auto down = [&](int i) {
      const int first = groups_[wave_[i].expert].first, tokens = groups_[wave_[i].expert].tokens;
      const Rows in = intermediate_.rows().from_row(first);
      return MatmulGroup{member(i, kDown), {}, in, results_.rows().from_row(first), tokens, first};
    };
    grouped_.run(step.worker, step.size(), count, std::cref(down));
    step.end_phase(Phase::Down);
  }

  // For the columns [first, end).
  void add_weighted_results(int token, int first, int end, float* sum) const {
    for (int i = token * config_.top_k; i < (token + 1) * config_.top_k; ++i)
      model_.kernels.add_weighted(results_.rows()[row_of_choice_[i]] + first, choices_[i].weight, end - first,
                                  sum + first);
  }

  // Adds the experts' results to the sublayer's output. With few tokens, the threads divide their cache lines.
  void combine(Step& step, const MoeWeights& w) const {
    constexpr int kLineFloats = 16;
    if (!w.experts_post_norm.empty() || w.latent_up.exists())
      return step.worker.parallel_for(step.size(), [&](int t) { combine_apart(w, t, step.sublayer_out[t]); });
    const int size = w.experts.down.matrix.rows, lines = ceil_div(size, kLineFloats);
    const int parts = std::min(ceil_div(step.worker.count, step.size()), lines);
    const auto start = [&](int part) { return std::min(size, lines * part / parts * kLineFloats); };
    step.worker.parallel_for(step.size() * parts, [&](int item) {
      const int token = item / parts, part = item % parts;
      add_weighted_results(token, start(part), start(part + 1), step.sublayer_out[token]);
    });
  }

  // Where the sum has a norm of its own. That of a latent MoE replaces the token's input instead.
  void combine_apart(const MoeWeights& w, int token, float* out) const {
    const int hidden_size = model_.config.hidden_size, size = w.experts.down.matrix.rows;
    float* sum = inputs_.rows()[token];
    std::fill_n(sum, size, 0);
    add_weighted_results(token, 0, size, sum);
    if (w.latent_up.exists()) return;
    // The experts and the dense FFN beside them are normalized separately. `out` holds only the latter's output so far.
    model_.normalize(sum, w.experts_post_norm.data(), hidden_size, sum);
    model_.normalize(out, w.shared_post_norm.data(), hidden_size, out);
    model_.kernels.add_weighted(sum, 1, hidden_size, out);
  }

  const Model& model_;
  const MoeConfig& config_;
  Projector& projector_;
  GroupedMatmul& grouped_;
  std::optional<ExpertCache> cache_;  // only if the experts stream from disk
  bool uses_first_experts_ = false, prefetches_ = false, failed_ = false;
  Countdown routed_tokens_;
  std::vector<ExpertChoice> choices_, predictions_;  // [token][top_k]
  std::vector<int> row_of_choice_, token_of_row_;    // a row is a choice's place once they are sorted by expert
  std::vector<Group> groups_;                        // [expert]
  std::vector<ActiveExpert> wave_;                   // the experts that are in memory and still to be run
  ScratchRows logits_;                               // [token][expert], then the shared expert's gate
  ScratchRows inputs_;                               // [token][hidden_size], normalized
  ScratchRows intermediate_, results_;               // [row][ffn_size] and [row][hidden_size]
};

}  // namespace ix
