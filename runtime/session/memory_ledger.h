// Divides --ram, or without it the memory that is available, so that nothing is counted twice. Small models and a
// server's requests are entered first, and the main model gets the rest. Within a model's part, its MemoryPlan places
// the weights, the workspace, the expert cache and the KV cache.
#pragma once

#include <algorithm>
#include <cassert>

#include "runtime/model/model_plan.h"
#include "runtime/platform/memory.h"

namespace ix {

class MemoryLedger {
 public:
  // The entries so far are in the options' taken_ram, so a ledger can go on from another's main_options().
  explicit MemoryLedger(LoadOptions main) : main_(std::move(main)) {}

  [[nodiscard]] const LoadOptions& main_options() const { return main_; }

  // Enters a draft or embedding model, and returns its options. It gets room for its weights and its workspace, and a
  // small KV cache for `context` tokens (0: its own context).
  LoadOptions add_small_model(const ModelFile& file, CacheType cache_type, int context) {
    constexpr int kSpareStates = 8;  // for a recurrent model's other sequences and checkpoints
    LoadOptions load;
    load.isa = main_.isa;
    load.threads = main_.threads;
    load.batch_threads = main_.batch_threads;
    load.max_step_tokens = main_.max_step_tokens;
    load.repack = main_.repack;
    load.lock_memory = main_.lock_memory;
    load.key_type = cache_type;
    load.value_type = cache_type;
    const MemoryPlan needs = unlimited_plan(file, load);
    const int tokens = std::max(context > 0 ? context : needs.context, MemoryPlan::kUsefulContext);
    const uint64_t wanted_kv = needs.kv_bytes(tokens) + kSpareStates * needs.state_bytes;
    load.ram = needs.fixed_bytes() + std::max(needs.kv_bytes(1), std::min<uint64_t>(wanted_kv, small_part()));
    main_.taken_ram += load.ram;
    return load;
  }

  // For a small model that is loaded before the main one is planned: the available memory lacks its weights already.
  void note_loaded(const MemoryPlan& small_model) {
    assert(small_model.weight_bytes <= main_.taken_ram);
    if (main_.ram == 0) main_.taken_ram -= small_model.weight_bytes;
  }

  // Enters a server's requests and replies in flight, and returns their budget. --ram is for the models alone.
  size_t add_requests() {
    constexpr size_t kMinBytes = size_t{64} << 20;
    const size_t bytes = small_part();
    if (main_.ram == 0) main_.taken_ram += bytes;
    return std::max(bytes, kMinBytes);
  }

  // How large the file's tensors, now `tensor_bytes` in all, may be if --ram is to hold a useful context beside them.
  [[nodiscard]] size_t room_for_tensors(const ModelFile& file, size_t tensor_bytes, bool is_masked) const {
    const MemoryPlan needs = unlimited_plan(file, main_);
    const int context = main_.context > 0 ? main_.context : std::min(needs.context, MemoryPlan::kUsefulContext);
    size_t needed = needs.fixed_bytes() + needs.kv_bytes(context);
    if (is_masked) needed += needs.weight_bytes / 12;  // masked weights have more padding
    const size_t room = main_.ram + tensor_bytes;
    return room - std::min(room, needed);
  }

 private:
  static MemoryPlan unlimited_plan(const ModelFile& file, LoadOptions load) {
    load.ram = SIZE_MAX;
    return ModelPlan(file, load).memory();
  }

  // The most that the requests get, and likewise a small model's KV cache.
  [[nodiscard]] size_t small_part() const { return (main_.ram != 0 ? main_.ram : os::available_memory()) / 16; }

  LoadOptions main_;
};

}  // namespace ix
