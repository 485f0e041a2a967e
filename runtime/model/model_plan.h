// All that can be known of a model without reading its weights: its hyperparameters, the shapes of its tensors, the
// layout of its KV cache, and how the memory budget is divided.
#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "core/token.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/memory_plan.h"
#include "runtime/model/model_file.h"
#include "runtime/model/rope.h"
#include "runtime/platform/topology.h"

namespace ix {

// A value that is cheap to make, so that a loader can try several sets of options. Making one fails if the file is
// damaged or unsupported, but not if the memory is too small: see shortage(). The file must outlive it.
class ModelPlan {
 public:
  ModelPlan(const ModelFile& model_file, const LoadOptions& load_options)
      : file(model_file),
        options(with_defaults(load_options, file)),
        kernels(pick_kernels(options.isa)),
        config(file.metadata(), options),
        share(share_of_rank(file.header(), config, options)),
        kv(lay_out_kv_cache()),
        weights_(file.header(), config, kernels, options.adapters) {
    for (size_t layer = 0; options.masks && layer < config.layers.size(); ++layer)
      weights_.layers[layer].use_masks((*options.masks)[layer]);
    if (kSpansHosts && !share.is_whole) weights_.keep_only(share);
    if (kDraftsWithModels && options.draft_head_file != nullptr)
      draft_head_plan_ = std::make_shared<ModelPlan>(*options.draft_head_file, *this);
    memory_ = MemoryPlanner(options, config, weights_, kernels)
                  .plan(kv, draft_head_plan_ ? &draft_head_plan_->memory() : nullptr);
  }

  // The draft head of `target`. Its KV cache lies in the target's pages, and its memory is in the target's plan.
  ModelPlan(const ModelFile& head_file, const ModelPlan& target)
      : file(head_file),
        options(target.draft_head_options()),
        kernels(target.kernels),
        config(file.metadata(), options, target.config),
        share(LayerShare::all_of(config)),
        kv(target.kv.of_draft_head()),
        weights_(file.header(), config, kernels, target.config, target.weights()),
        memory_(MemoryPlanner(options, config, weights_, kernels).plan(kv, nullptr)) {}

  const ModelFile& file;
  const LoadOptions options;  // with the defaults filled in
  const KernelTable& kernels;
  const Config config;
  const LayerShare share;
  const KvLayout kv;

  [[nodiscard]] const MemoryPlan& memory() const { return memory_; }
  // Every rank holds its layers' part of each page, so there are only as many as the tightest rank has room for.
  void limit_pages(const PageCounts& counts) {
    memory_.limit_to(counts);
    if (options.context <= 0) memory_.context = std::min(memory_.context, memory_.max_tokens());
  }
  // Why the model cannot run within the budget; empty if it can.
  [[nodiscard]] std::string shortage() const { return memory_.shortage(options); }

  // The matrices point into the mapped file, until Model::load() repacks them.
  [[nodiscard]] const Weights& weights() const { return weights_; }
  [[nodiscard]] const Rope& rope() const { return rope_; }
  // That of the sliding-window layers, if they have their own.
  [[nodiscard]] const std::optional<Rope>& swa_rope() const { return swa_rope_; }
  [[nodiscard]] int vocabulary() const { return weights_.embedding().rows; }
  // Among which its layers are divided.
  [[nodiscard]] int ranks() const {
    return !kSpansHosts || share.is_whole ? 1 : static_cast<int>(options.rank_memory.size());
  }
  [[nodiscard]] int max_threads() const { return std::max(options.threads, options.batch_threads); }
  [[nodiscard]] std::string describe() const {
    return fmt::format("{} kernels, {} thread{}{}", kernels.name, options.threads, options.threads == 1 ? "" : "s",
                       draft_head_plan_ ? ", with a draft head" : "");
  }

  void check_token(Token token) const {
    if (token < 0 || token >= vocabulary())
      fail("token {} is outside the model's vocabulary of {}; use this model's own tokens", token, vocabulary());
  }

 protected:
  Weights weights_;
  std::shared_ptr<const ModelPlan> draft_head_plan_;

 private:
  static LoadOptions with_defaults(LoadOptions options, const ModelFile& file) {
    if (options.threads <= 0 && options.batch_threads <= 0) options.tunes_threads = kSuitsManyCores;
    if (options.threads <= 0) options.threads = default_threads();
    if (options.batch_threads <= 0) options.batch_threads = options.threads;
    // An encoder keeps no keys from one step to the next, and its step takes many texts.
    if (find_architecture(file.metadata()).is_encoder) {
      options.key_type = CacheType::F16;
      options.value_type = CacheType::F16;
    } else if (options.context > 0) {
      options.max_step_tokens = std::min(options.max_step_tokens, options.context);
    }
    return options;
  }

  [[nodiscard]] LoadOptions draft_head_options() const {
    LoadOptions head = options;
    head.draft_head_file = nullptr;
    head.masks = nullptr;
    head.adapters.clear();
    head.ram = SIZE_MAX;
    head.taken_ram = 0;
    head.streams_experts = false;
    if (!config.architecture.has_mtp) return head;
    // Turbo keys need tuning, which is not worth a probe for one layer.
    head.key_tunings.clear();
    if (is_turbo(head.key_type)) head.key_type = CacheType::Q8_0;
    return head;
  }

  [[nodiscard]] KvLayout lay_out_kv_cache() const {
    if (!kDraftsWithModels || options.draft_head_file == nullptr) return {config, share, nullptr, options, kernels};
    const Config head(options.draft_head_file->metadata(), draft_head_options(), config);
    return {config, share, &head, options, kernels};
  }

  Rope rope_{file.metadata(), config, config.rotary_dim, options.rope, weights_.rope_divisors};
  std::optional<Rope> swa_rope_ = Rope::for_sliding_layers(file.metadata(), config);
  MemoryPlan memory_;
};

}  // namespace ix
