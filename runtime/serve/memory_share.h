// How much of a server's memory one of its many models gets, and so how long its context is. That depends on the model
// and the whole memory alone, never on what else is loaded, so neither does an answer.
#pragma once

#include "runtime/serve/served_models.h"

namespace ix {

struct MemoryShare {
  size_t bytes = 0;
  int context = 0;
  int max_context = 0;  // the most that a request's wish can make it
};

// Sets the memory and the context in the model's options. Fails if all of `total` is too little.
inline MemoryShare take_memory_share(OpenedModel& model, size_t total, int wished_context) {
  constexpr size_t kBytesPerToken = 400;  // the header, the tokenizer and its trie, which a MemoryPlan leaves out
  constexpr int kCachedTokens = 32768;    // for parallel requests and the prefix cache, even if the context is short
  constexpr int kSpareStates = 8;
  LoadOptions& load = model.options.load;
  const size_t overhead = std::min(total / 2, kBytesPerToken * model.file->header().token_count());
  const int modelfile_context = model.has_fixed_context ? 0 : std::exchange(load.context, 0);
  load.ram = total - overhead;
  const TargetAndDrafter alone(*model.file, with_capped_context(model.file->metadata(), load), model.options,
                               model.options.engine.speculation.max_draft_tokens > 0);
  if (const std::string problem = alone.target().shortage(); !problem.empty()) throw Error(problem);
  const MemoryPlan& plan = alone.target().memory();
  if (plan.experts.on_disk()) return {total, plan.context, plan.context};

  // The KV cache gets a quarter of what the weights leave, so that there is room for other models.
  const size_t spare = plan.budget - plan.fixed_bytes();
  const int cached = alone.target().config.architecture.is_encoder ? MemoryPlan::kUsefulContext : kCachedTokens;
  uint64_t kv_bytes =
      std::min<uint64_t>(spare / 4, plan.kv_bytes(std::max(plan.context, cached)) + kSpareStates * plan.state_bytes);
  int context = plan.context;
  if (!model.has_fixed_context) {
    const uint64_t for_pages = plan.has_states() ? kv_bytes / 2 : kv_bytes;  // the rest is for other requests' states
    const uint64_t held =
        std::max<uint64_t>(for_pages / plan.page_bytes * plan.page_tokens, MemoryPlan::kUsefulContext);
    const uint64_t usual = modelfile_context > 0 ? modelfile_context : held;
    context = static_cast<int>(std::min<uint64_t>(std::max<uint64_t>(usual, wished_context), plan.context));
    load.context = context;
  }
  kv_bytes = std::min<uint64_t>(std::max(kv_bytes, plan.kv_bytes(context)), spare);
  load.ram -= spare - kv_bytes;
  return {load.ram + overhead, context, plan.context};
}

}  // namespace ix
