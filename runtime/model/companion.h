// A small model that runs beside the main one: a draft model, or one for embeddings.
#pragma once

#include "runtime/model/model.h"

namespace ix {

// `main` are the other model's options. This one gets memory for its weights, and a little for its KV cache.
inline LoadOptions companion_options(const ModelFile& file, const LoadOptions& main, CacheType cache, int context) {
  LoadOptions load;
  load.isa = main.isa, load.threads = main.threads, load.batch_threads = main.batch_threads;
  load.chunk = main.chunk, load.repack = main.repack, load.lock_memory = main.lock_memory;
  load.key_type = load.value_type = cache;
  load.ram = SIZE_MAX;
  const MemoryPlan roomy = Model(file, load).plan();
  const size_t budget = main.ram != 0 ? main.ram : available_memory();
  const uint64_t for_kv = roomy.kv_bytes(std::max(context > 0 ? context : roomy.context, MemoryPlan::kUsefulContext));
  load.ram =
      roomy.fixed_bytes() + std::max(roomy.kv_bytes(1), std::min<uint64_t>(for_kv + 8 * roomy.state, budget / 16));
  return load;
}

// What a companion that is loaded takes from a budget of `ram`. With no budget the main model goes by the memory that
// is available, which already lacks the companion's weights.
inline size_t ram_taken_by_loaded(const MemoryPlan& companion, size_t ram) {
  return ram != 0 ? companion.budget : companion.budget - companion.weights;
}

}  // namespace ix
