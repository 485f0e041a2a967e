// A layer's experts. Tokens are grouped by expert, so that each is read once a step, and a token's results are added
// in the order of its own choices, so that its companions and the order of arrival from disk change nothing.
#pragma once

#include <optional>
#include <vector>

#include "runtime/model/expert_mmap.h"
#include "runtime/model/profile.h"
#include "runtime/model/projector.h"
#include "runtime/model/routing.h"
#include "runtime/model/stack_projector.h"

namespace ix {

class Mixture {
 public:
  Mixture(const Model& model, Projector& projector, StackProjector& stacks)
      : model_(model), config_(model.config.experts), projector_(projector), stacks_(stacks), groups_(config_.count) {
    if (model.plan().experts.on_disk()) cache_.emplace(model);
  }

  void use_first_experts() { first_experts_ = true; }
  [[nodiscard]] ExpertTraffic traffic() const { return cache_ ? cache_->traffic() : ExpertTraffic{}; }
  [[nodiscard]] bool has_failed() const { return failed_; }

  void begin_step(int tokens) {
    if (config_.count == 0) return;
    const size_t pairs = size_t(tokens) * config_.used, row = model_.config.width * sizeof(float);
    logits_.reserve(tokens, (config_.count + 1) * sizeof(float));
    normalized_.reserve(tokens, row);
    hidden_.reserve(pairs, config_.width * sizeof(float));
    results_.reserve(pairs, row);
    choices_.resize(pairs), row_of_choice_.resize(pairs), token_of_row_.resize(pairs);
    failed_ = false, predicts_ = cache_ && cache_->begin_step(tokens);
  }

  // Throws if the disk failed.
  void end_step() {
    if (cache_) cache_->end_step();
  }

  // All the workers call this. The result is added to `out`. `spare` has room for the shared expert's hidden rows.
  void run(Worker& worker, int layer, Rows residual, Rows out, Rows spare, int tokens, Profile* profile) {
    const LayerWeights& w = model_.weights().layers[layer];
    const Rows shared_logits = logits_.rows().from_column(config_.count);
    choose(worker, w, residual, tokens, choices_, true);
    worker.once([&] { group_tokens(layer, tokens); });
    if (predicts_ && layer + 1 < std::ssize(model_.config.layers)) predict(worker, layer + 1, residual, tokens);
    end_phase(profile, worker, Phase::Route);

    // While the disk works.
    if (w.ffn.up.count > 0) {
      projector_.run(worker, residual, tokens, w.ffn_norm.data(),
                     {{.linear = &w.ffn.up, .out = spare, .gate = &w.ffn.gate}, {&w.shared_weight, shared_logits}});
      if (w.shared_weight.count > 0)
        worker.share(tokens, [&](int t) {
          const float weight = sigmoid(*shared_logits[t]);
          for (float& value : std::span(spare[t], config_.shared_width)) value *= weight;
        });
      end_phase(profile, worker, Phase::GateUp);
      projector_.run(worker, spare, tokens, nullptr, {{.linear = &w.ffn.down, .out = out, .accumulate = true}});
      end_phase(profile, worker, Phase::Down);
    }

    if (!cache_) multiply(worker, w.experts, profile);
    for (bool more = cache_.has_value(); more;) {
      worker.once([&] { failed_ = !cache_->next_wave(wave_); });
      end_phase(profile, worker, Phase::Disk);
      more = !wave_.empty();
      if (more) multiply(worker, w.experts, profile);
    }
    worker.share(tokens, [&](int t) { add_results(w, t, out[t]); });
    end_phase(profile, worker, Phase::Down);
  }

 private:
  // An expert's rows of the hidden values and of the results.
  struct Group {
    int first = 0, tokens = 0;
  };

  // Where the two have norms of their own, `out` holds only the shared expert's result so far.
  void add_results(const LayerWeights& w, int token, float* out) const {
    const int width = model_.config.width;
    float* sum = w.experts_out_norm.empty() ? out : normalized_.rows()[token];
    if (sum != out) std::fill_n(sum, width, 0);
    for (int i = token * config_.used; i < (token + 1) * config_.used; ++i)
      model_.kernels.add_weighted(results_.rows()[row_of_choice_[i]], choices_[i].weight, width, sum);
    if (sum == out) return;
    model_.normalize(sum, w.experts_out_norm.data(), width, sum);
    model_.normalize(out, w.shared_out_norm.data(), width, out);
    model_.kernels.add_weighted(sum, 1, width, out);
  }

  void choose(Worker& worker, const LayerWeights& w, Rows residual, int tokens, std::span<ExpertChoice> choices,
              bool keep_input) {
    const Rows logits = logits_.rows();
    projector_.run(worker, residual, tokens, w.router_norm.data(), {{&w.router, logits}});
    worker.share(tokens, [&](int t) {
      const auto own = choices.subspan(size_t(t) * config_.used, config_.used);
      route(config_, model_.kernels, {logits[t], size_t(config_.count)}, w.choice_bias, own);
      for (int k = 0; first_experts_ && k < config_.used; ++k) own[k].expert = k;
      if (keep_input) model_.normalize(residual[t], w.experts_norm.data(), model_.config.width, normalized_.rows()[t]);
    });
  }

  void group_tokens(int layer, int tokens) {
    const int pairs = tokens * config_.used;
    std::ranges::fill(groups_, Group{});
    for (int i = 0; i < pairs; ++i) row_of_choice_[i] = groups_[choices_[i].expert].tokens++;
    wave_.clear();
    for (int expert = 0, first = 0; expert < config_.count; first += groups_[expert++].tokens) {
      groups_[expert].first = first;
      if (groups_[expert].tokens > 0) wave_.push_back({expert, groups_[expert].tokens});
    }
    for (int i = 0; i < pairs; ++i)
      token_of_row_[row_of_choice_[i] += groups_[choices_[i].expert].first] = i / config_.used;
    if (cache_) cache_->ask(layer, wave_);
  }

  // The residual changes slowly, so the next layer's router already says much about it.
  void predict(Worker& worker, int layer, Rows residual, int tokens) {
    worker.once([&] { guesses_.resize(size_t(tokens) * config_.used); });
    choose(worker, model_.weights().layers[layer], residual, tokens, guesses_, false);
    worker.once([&] {
      for (int k = 0; k < config_.used; ++k)
        for (int t = 0; t < tokens; ++t) cache_->expect(layer, guesses_[t * config_.used + k].expert);
    });
  }

  void multiply(Worker& worker, const Ffn& experts, Profile* profile) {
    const auto describe = [&](int i, bool down) {
      const LiveExpert& live = wave_[i];
      const auto member = [&](size_t part) {
        Linear::Member found = (*experts.parts()[part])[live.expert];
        if (live.packed[part] != nullptr) found.matrix.data = live.packed[part], found.matrix.packed = true;
        return found;
      };
      const auto [first, tokens] = groups_[live.expert];
      const Rows hidden = hidden_.rows().from_row(first);
      return down ? MemberProduct{member(2), {}, hidden, results_.rows().from_row(first), tokens, first}
                  : MemberProduct{member(1), member(0), normalized_.rows(),   hidden,
                                  tokens,    first,     &token_of_row_[first]};
    };
    const auto live = static_cast<int>(wave_.size());
    stacks_.run(worker, live, [&](int i) { return describe(i, false); });
    end_phase(profile, worker, Phase::GateUp);
    stacks_.run(worker, live, [&](int i) { return describe(i, true); });
    end_phase(profile, worker, Phase::Down);
  }

  const Model& model_;
  const ExpertConfig& config_;
  Projector& projector_;
  StackProjector& stacks_;
  std::optional<ExpertCache> cache_;
  bool first_experts_ = false, predicts_ = false, failed_ = false;
  std::vector<ExpertChoice> choices_, guesses_;  // [token][choice]
  std::vector<int> row_of_choice_, token_of_row_;
  std::vector<Group> groups_;
  std::vector<LiveExpert> wave_;  // the experts that are at hand and still to be multiplied
  Slots logits_, normalized_, hidden_, results_;
};

}  // namespace ix
