// The one loader: from a file and options to a model's plan, and from there to loaded models and their engine.
#pragma once

#include <functional>
#include <future>
#include <memory>

#include "runtime/engine/engine.h"
#include "runtime/lossy/masks.h"
#include "runtime/model/context_limit.h"
#include "runtime/model/key_probe.h"
#include "runtime/session/divided_model.h"
#include "runtime/session/draft_head_choice.h"
#include "runtime/session/memory_ledger.h"
#include "runtime/session/projector_choice.h"

namespace ix {

// The options with the masks of --sparsity. Finding or making a calibration can take minutes, so a model that
// cannot be masked is refused first.
inline LoadOptions with_sparsity(const ModelFile& file, LoadOptions load, double sparsity,
                                 const std::function<Calibration()>& find_calibration) {
  const ModelPlan dense(file, load);
  check_maskable(dense);
  load.masks = choose_masks(find_calibration().layers, dense, sparsity);
  return load;
}

// For a command that runs the model itself, at whatever context it asks for: Model(plan).load() then reads the weights.
// Only a turbo KV cache makes this read any, to tune the keys on a few tokens.
inline ModelPlan plan_model(const ModelFile& file, const LoadOptions& load) {
  return {file, with_key_tunings(file, load)};
}

struct LoaderOptions {
  LoadOptions load;
  EngineOptions engine;
  std::shared_ptr<const ModelFile> draft_file;  // a draft model or a draft head; null: the model's own head, if any
  ProjectorOptions projector;
  // For a draft head or a projector that was found beside the model, and for the projector that is named.
  OpenFile open_companion = [](const std::filesystem::path& path) { return ModelFile(path); };
  // Called before the weights are read, so that a bad folder is refused quickly. Empty: no disk cache.
  std::function<std::unique_ptr<PrefixStore>(const Model&)> open_disk_cache;
};

// A model, and the draft head or the draft model that proposes its tokens, and its image encoder. The files must
// outlive it.
class TargetAndDrafter {
 public:
  // It reads no weights yet. With `speculates` and no draft file, it looks for the model's own head.
  TargetAndDrafter(const ModelFile& file, LoadOptions load, const LoaderOptions& options, bool speculates) {
    const ModelFile* named = kDraftsWithModels ? options.draft_file.get() : nullptr;
    if (named != nullptr && is_only_draft_head(named->header())) {
      load.draft_head_file = named;
    } else if (named != nullptr) {
      check_draft_model(named->metadata(), file.metadata());
      MemoryLedger ledger(load);
      draft_ = std::make_unique<Model>(*named, ledger.add_small_model(*named, draft_cache_type(load), load.context));
      load = ledger.main_options();
    }
    load = with_key_tunings(file, load);  // first, since they decide how much memory is left for a head
    if (kSeesImages) projector_ = ProjectorChoice(file, load, options.projector, options.open_companion);
    if (kDraftsWithModels && speculates && named == nullptr) {
      own_head_ = DraftHeadChoice(file, load, options.open_companion);
      load.draft_head_file = own_head_.file();
    }
    target_ = std::make_unique<Model>(file, load);
  }

  [[nodiscard]] const Model& target() const { return *target_; }
  // Null if there is none.
  [[nodiscard]] const Model* draft_model() const { return draft_.get(); }
  [[nodiscard]] const Vision* vision() const { return projector_.vision(); }

  [[nodiscard]] std::vector<std::string> notes() const {
    std::vector<std::string> notes = own_head_.notes();
    if (!projector_.note().empty()) notes.push_back(projector_.note());
    if (kSpansHosts && other_ranks_) std::ranges::copy(other_ranks_->notes(), std::back_inserter(notes));
    return notes;
  }

  void load_weights() {
    if (const std::string problem = target_->shortage(); draft_ && !problem.empty())
      fail("with {} set aside for the draft model, {}, or leave out -md", readable_bytes(draft_->memory().budget),
           problem);
    if (const std::string problem = target_->shortage(); kSeesImages && vision() != nullptr && !problem.empty())
      fail("with {} set aside for images, {}, or lower --image-max-tokens", readable_bytes(vision()->memory_bytes()),
           problem);
    if constexpr (kSpansHosts) {
      // Deepstack's features are added after each of the first layers, and only rank 0 has them.
      const int deep_layers = vision() != nullptr ? vision()->embedding_size() / target_->config.hidden_size - 1 : 0;
      if (!target_->share.is_whole && deep_layers > target_->share.end)
        fail("this model's images need its first {} layers on rank 0; use fewer ranks, or --no-mmproj", deep_layers);
      if (target_->options.ring != nullptr) other_ranks_ = std::make_shared<OtherRanks>(*target_);
    }
    target_->load();
    if (draft_) draft_->load();
    if (kSpansHosts && other_ranks_) other_ranks_->wait_until_loaded();
  }

 private:
  ProjectorChoice projector_;
  DraftHeadChoice own_head_;
  std::unique_ptr<Model> target_, draft_;
  std::shared_ptr<OtherRanks> other_ranks_;  // null if this process runs the whole model
};

// An engine, and the models that it runs. The files must outlive it.
class LoadedEngine {
 public:
  LoadedEngine(const ModelFile& file, const LoaderOptions& options)
      : asked_context_(options.load.context),
        models_(file, with_capped_context(file.metadata(), options.load), options,
                options.engine.speculation.max_draft_tokens > 0) {
    std::unique_ptr<PrefixStore> disk_cache =
        options.open_disk_cache ? options.open_disk_cache(models_.target()) : nullptr;
    if (options.engine.has_thread) {
      load_weights_on_own_thread();
    } else {
      models_.load_weights();
    }
    engine_ = std::make_unique<Engine>(models_.target(), options.engine, models_.draft_model(), std::move(disk_cache));
  }

  [[nodiscard]] Engine& engine() { return *engine_; }
  [[nodiscard]] const Engine& engine() const { return *engine_; }
  // Null if the model reads only text.
  [[nodiscard]] const Vision* vision() const { return models_.vision(); }

  // Where the engine runs otherwise than the user may expect.
  [[nodiscard]] std::vector<std::string> notes() const {
    std::vector<std::string> notes = models_.notes();
    if (asked_context_ > engine_->context())
      notes.push_back(fmt::format(
          "the context is {} tokens, not {}: the model is made for no more, unless --rope-scale stretches it",
          engine_->context(), asked_context_));
    return notes;
  }

 private:
  // Repacking would leave its caller bound to a NUMA node, and with an OpenMP pool that slows the engine's barriers.
  // Both end with this thread. A worker's node depends only on its index, so the engine's workers run where these
  // first touched the weights.
  void load_weights_on_own_thread() {
    AsyncCall<void>([this] { models_.load_weights(); }).result.get();
  }

  int asked_context_;
  TargetAndDrafter models_;
  std::unique_ptr<Engine> engine_;  // last, so that it stops before the models go
};

}  // namespace ix
