// The one loader: from a file and options to a model's plan, and from there to loaded models and their engine.
#pragma once

#include <functional>
#include <future>
#include <memory>

#include "runtime/engine/engine.h"
#include "runtime/lossy/masks.h"
#include "runtime/model/context_limit.h"
#include "runtime/model/key_probe.h"
#include "runtime/session/memory_ledger.h"

namespace ix {

// The options with the FFN masks of --sparsity. Finding or making a calibration can take minutes, so a model that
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

// As a session runs the model: with no longer a context than it is made for.
inline ModelPlan plan_for_generation(const ModelFile& file, const LoadOptions& load) {
  return plan_model(file, with_capped_context(file.metadata(), load));
}

struct LoaderOptions {
  LoadOptions load;
  EngineOptions engine;
  std::shared_ptr<const ModelFile> draft_file;  // null: no draft model
  // Called before the weights are read, so that a bad folder is refused quickly. Empty: no disk cache.
  std::function<std::unique_ptr<PrefixStore>(const Model&)> open_disk_cache;
};

// An engine, and the models that it runs. The files must outlive it.
class LoadedEngine {
 public:
  LoadedEngine(const ModelFile& file, const LoaderOptions& options) : asked_context_(options.load.context) {
    MemoryLedger ledger(with_capped_context(file.metadata(), options.load));
    if (options.draft_file) {
      const ModelFile& draft = *options.draft_file;
      check_draft_model(draft.metadata(), file.metadata());
      const int context = ledger.main_options().context;
      draft_ = std::make_unique<Model>(draft, ledger.add_small_model(draft, draft_cache_type(options.load), context));
    }
    target_ = std::make_unique<Model>(plan_model(file, ledger.main_options()));
    std::unique_ptr<PrefixStore> disk_cache = options.open_disk_cache ? options.open_disk_cache(*target_) : nullptr;
    if (options.engine.has_thread) {
      load_weights_on_own_thread();
    } else {
      load_weights();
    }
    engine_ = std::make_unique<Engine>(*target_, options.engine, draft_.get(), std::move(disk_cache));
  }

  [[nodiscard]] Engine& engine() { return *engine_; }
  [[nodiscard]] const Engine& engine() const { return *engine_; }

  // Empty unless the context is shorter than was asked for.
  [[nodiscard]] std::string context_note() const {
    if (asked_context_ <= engine_->context()) return "";
    return fmt::format(
        "the context is {} tokens, not {}: the model is made for no more, unless --rope-scale stretches it",
        engine_->context(), asked_context_);
  }

 private:
  void load_weights() {
    target_->load();
    if (draft_) draft_->load();
  }

  // Repacking would leave its caller bound to a NUMA node, and with an OpenMP pool that slows the engine's barriers.
  // Both end with this thread. A worker's node depends only on its index, so the engine's workers run where these
  // first touched the weights.
  void load_weights_on_own_thread() {
    std::async(std::launch::async, [this] { load_weights(); }).get();
  }

  int asked_context_;
  std::unique_ptr<Model> target_, draft_;
  std::unique_ptr<Engine> engine_;  // last, so that it stops before the models go
};

}  // namespace ix
