// The forward pass. Prefill and decode take the same path, and one batch can hold both. A step is one parallel region,
// whose phases end at barriers.
#pragma once

#include <functional>
#include <optional>

#include "runtime/model/heads/draft_head.h"

namespace ix {

// A step was too large for the memory. Nothing of it was computed.
struct NoWorkspace : OutOfMemory {
  using OutOfMemory::OutOfMemory;
};

class ModelRunner {
 public:
  explicit ModelRunner(const Model& model)
      : model_(model), team_(model.max_threads()), stack_(model), lm_head_(model, stack_.projector()) {
    if (kDraftsWithModels && model.draft_head() != nullptr) draft_head_.emplace(model, stack_.embedding());
  }

  Profile* profile = nullptr;
  // For calibration, which runs only some layers, and sees or changes the residual before each and after the last. With
  // an `end_layer`, there are no logits.
  int first_layer = 0;
  std::optional<int> end_layer;
  std::function<void(int next_layer, Rows residual)> between_layers;
  [[nodiscard]] Projector& projector() { return stack_.projector(); }
  [[nodiscard]] PagedAttention& paged_attention() { return stack_.paged_attention(); }

  // Routes every token to the same experts, so that a rough probe of a huge model reads little of it.
  void use_first_experts() { stack_.moe().use_first_experts(); }
  [[nodiscard]] ExpertTraffic expert_traffic() const { return stack_.moe().traffic(); }

  // Writes the batch's tokens into their sequences' KV caches, and gives `sink` the logits that were asked for. In a
  // draft model, whose spans have shortlists, those are only the likely tokens'.
  void forward(Batch batch, const LogitsSink& sink) {
    model_.file.check_unchanged();  // a file that has shrunk cannot be read at all
    const bool is_drafting = batch.front().shortlist != nullptr;
    begin_step(batch, is_drafting);
    const bool is_pure_decode = stack_.token_count() == batch.size();
    team_.run(is_pure_decode ? model_.options.threads : model_.options.batch_threads, [&](Worker& worker) {
      Step step = stack_.step_of(worker, profile);
      embed(step);
      run_layers(step);
      if (end_layer) return;
      stack_.end_layers(step);
      stack_.paged_attention().seal_blocks(step);
      if (stack_.moe().has_failed()) return;
      if (kDraftsWithModels && draft_head_) draft_head_->update_cache(step);
      if (kDraftsWithModels && is_drafting) {
        draft_lm_head_->run(step, normalize_output(step, model_), sink);
      } else {
        lm_head_.run(step, sink);
      }
    });
    stack_.moe().end_step();
    model_.file.check_unchanged();
  }

  // One step of the model's draft head. Each span is a sequence's newest token, which the model has not seen, and has a
  // shortlist. `depth` is how many draft tokens that sequence has so far.
  void forward_draft_head(Batch batch, int depth, const LogitsSink& sink) {
    model_.file.check_unchanged();
    draft_head_->begin_draft(batch, depth);
    if (profile != nullptr) profile->since = Profile::Clock::now();
    team_.run(model_.options.threads, [&](Worker& worker) { draft_head_->draft(worker, sink); });
    if (profile != nullptr) profile->end(Phase::Draft);
  }

 private:
  void begin_step(Batch batch, bool is_drafting) try {
    for (const Span& span : batch)
      for (const Token token : span.tokens) model_.check_token(token);
    stack_.begin_step(batch);
    if (kDraftsWithModels && draft_head_) draft_head_->begin_target_step(batch);
    if (kDraftsWithModels && is_drafting) {
      if (!draft_lm_head_) draft_lm_head_.emplace(model_);
      draft_lm_head_->reserve(batch);
    } else {
      lm_head_.reserve(stack_.output_count());
    }
    if (profile != nullptr) profile->since = Profile::Clock::now();
  } catch (const OutOfMemory& error) {
    throw NoWorkspace(error.what());
  }

  void embed(Step& step) {
    step.worker.parallel_for(step.size(), [&](int row) {
      stack_.embedding().embed(step.worker.index, step.tokens[row], step.residual[row]);
      stack_.begin_token(step, row);
    });
    stack_.embedding().make_per_layer_inputs(step);
    step.end_phase(Phase::Embed);
  }

  void run_layers(Step& step) {
    const int end = end_layer.value_or(static_cast<int>(model_.config.layers.size()));
    for (step.layer = first_layer; step.size() > 0; ++step.layer) {
      if (between_layers) step.worker.single([&] { between_layers(step.layer, step.residual); });
      if (step.layer == end) break;
      stack_.run_layer(step);
      if (kSeesImages) stack_.embedding().add_deepstack(step);
    }
  }

  const Model& model_;
  ThreadTeam team_;
  LayerStack stack_;
  LmHead lm_head_;
  std::optional<DraftLmHead> draft_lm_head_;  // if this is a draft model
  std::optional<DraftHead> draft_head_;
};

}  // namespace ix
