// The forward pass. Prefill and decode take the same path, and one batch can hold both. A step is one parallel region,
// whose phases end at barriers.
#pragma once

#include <functional>
#include <optional>

#include "runtime/model/heads/draft_head.h"
#include "runtime/model/thread_tuner.h"

namespace ix {

// A step was too large for the memory. Nothing of it was computed.
struct NoWorkspace : OutOfMemory {
  using OutOfMemory::OutOfMemory;
};

class ModelRunner {
 public:
  explicit ModelRunner(const Model& model)
      : model_(model),
        team_(model.max_threads()),
        decode_threads_(model.options.threads, model.options.tunes_threads),
        prefill_threads_(model.options.batch_threads, model.options.tunes_threads),
        stack_(model),
        lm_head_(model, stack_.projector()) {
    if (kDraftsWithModels && model.draft_head() != nullptr) draft_head_.emplace(model, stack_.embedding());
  }

  // For benchmarks. With an observer, one thread does all the tasks, so the team may be larger than the model's.
  Profile* profile = nullptr;
  TaskObserver* task_observer = nullptr;
  void set_threads(int decode, int prefill) {
    decode_threads_ = ThreadTuner(decode, false);
    prefill_threads_ = ThreadTuner(prefill, false);
  }

  // For calibration, which runs only some layers, and sees or changes the residual before each and after the last. With
  // an `end_layer`, there are no logits.
  std::optional<int> first_layer;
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
    assert(model_.share.is_whole);
    run_step(batch, [&](Step& step) {
      embed(step);
      run_layers(step);
      if (end_layer) return;
      stack_.paged_attention().seal_blocks(step);
      if (!stack_.moe().has_failed()) run_heads(step, sink);
    });
  }

  // The part of forward() that one rank has. It takes the residual stream that the rank before has left,
  // [token][feature], and leaves its own there. Rank 0 starts from the embeddings instead.
  void forward_layers(Batch batch, std::vector<float>& residuals) {
    int rows = 0;
    Rows residual;
    run_step(batch, [&](Step& step) {
      if (model_.share.has_heads()) {
        embed(step);
      } else {
        resume(step, residuals, /*for_layers=*/true);
      }
      run_layers(step);
      stack_.paged_attention().seal_blocks(step);
      if (step.worker.index > 0) return;
      rows = step.size();
      residual = step.residual;
    });
    const size_t size = model_.config.residual_size();
    residuals.resize(rows * size);
    for (int row = 0; row < rows; ++row) std::copy_n(residual[row], size, &residuals[row * size]);
  }

  // The rest, on rank 0, from what the last rank has left. Other steps may have begun since, and the workspace has
  // been large enough since this one did.
  void forward_heads(Batch batch, std::span<const float> residuals, const LogitsSink& sink) {
    if (residuals.empty()) return;
    model_.file.check_unchanged();
    stack_.list_tokens(batch);
    if (draft_head_) draft_head_->begin_target_step(batch);
    team_.run(tuner_for(batch).threads(), [&](Worker& worker) {
      Step step = stack_.step_of(worker, profile);
      step.layer = static_cast<int>(model_.config.layers.size());
      if (model_.config.last_prefill_layer < step.layer) step.tokens = step.output_tokens;
      resume(step, residuals, /*for_layers=*/false);
      run_heads(step, sink);
    });
  }

  // One step of the model's draft head. Each span is a sequence's newest token, which the model has not seen, and has a
  // shortlist. `depth` is how many draft tokens that sequence has so far.
  void forward_draft_head(Batch batch, int depth, const LogitsSink& sink) {
    model_.file.check_unchanged();
    draft_head_->begin_draft(batch, depth);
    if (profile != nullptr) profile->since = Profile::Clock::now();
    team_.run(decode_threads_.threads(), [&](Worker& worker) { draft_head_->draft(worker, sink); });
    if (profile != nullptr) profile->end(Phase::Draft);
  }

 private:
  static bool is_drafting(Batch batch) { return kDraftsWithModels && batch.front().shortlist != nullptr; }

  static int tokens_of(Batch batch) {
    int tokens = 0;
    for (const Span& span : batch) tokens += span.size();
    return tokens;
  }

  // The flags tell decode from prefill. What makes fewer threads quicker is rather that a step is bound by memory.
  ThreadTuner& tuner_for(Batch batch) {
    constexpr int kMaxMemoryBoundTokens = 8;
    const int most = model_.options.tunes_threads ? kMaxMemoryBoundTokens : static_cast<int>(batch.size());
    return tokens_of(batch) <= most ? decode_threads_ : prefill_threads_;
  }

  void run_step(Batch batch, const std::function<void(Step&)>& body) {
    model_.file.check_unchanged();  // a file that has shrunk cannot be read at all
    ThreadTuner& tuner = tuner_for(batch);
    begin_step(batch, tuner.threads());
    const Profile::Clock::time_point start = Profile::Clock::now();
    const auto run_worker = [&](Worker& worker) {
      Step step = stack_.step_of(worker, profile);
      body(step);
    };
    if (kSuitsManyCores && task_observer != nullptr) {
      ThreadTeam::run_observed(tuner.threads(), *task_observer, run_worker);
    } else {
      team_.run(tuner.threads(), run_worker);
    }
    if (kSuitsManyCores)
      tuner.record(tokens_of(batch), std::chrono::duration<double>(Profile::Clock::now() - start).count());
    stack_.moe().end_step();
    model_.file.check_unchanged();
  }

  void begin_step(Batch batch, int threads) try {
    for (const Span& span : batch)
      for (const Token token : span.tokens) model_.check_token(token);
    stack_.begin_step(batch, threads);
    if (kDraftsWithModels && draft_head_) draft_head_->begin_target_step(batch);
    if (is_drafting(batch)) {
      if (!draft_lm_head_) draft_lm_head_.emplace(model_);
      draft_lm_head_->reserve(batch);
    } else if (model_.share.has_heads()) {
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

  void resume(Step& step, std::span<const float> residuals, bool for_layers) {
    const size_t size = model_.config.residual_size();
    assert(residuals.size() == step.size() * size);
    step.worker.parallel_for(step.size(), [&](int row) {
      if (for_layers) stack_.begin_token(step, row);
      std::copy_n(&residuals[row * size], size, step.residual[row]);
    });
  }

  void run_heads(Step& step, const LogitsSink& sink) {
    stack_.end_layers(step);
    if (kDraftsWithModels && draft_head_) draft_head_->update_cache(step);
    if (is_drafting(step.batch)) {
      draft_lm_head_->run(step, normalize_output(step, model_), sink);
    } else {
      lm_head_.run(step, sink);
    }
  }

  void run_layers(Step& step) {
    const int end = end_layer.value_or(model_.share.end);
    for (step.layer = first_layer.value_or(model_.share.first); step.size() > 0; ++step.layer) {
      if (between_layers) step.worker.single([&] { between_layers(step.layer, step.residual); });
      if (step.layer == end) break;
      stack_.run_layer(step);
      if (kSeesImages) stack_.embedding().add_deepstack(step);
    }
  }

  const Model& model_;
  ThreadTeam team_;
  ThreadTuner decode_threads_, prefill_threads_;
  LayerStack stack_;
  LmHead lm_head_;
  std::optional<DraftLmHead> draft_lm_head_;  // if this is a draft model
  std::optional<DraftHead> draft_head_;
};

}  // namespace ix
