// What the user can choose about how a model is loaded and run.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cache_type.h"

namespace ix {

enum class RopeScaling { None, Linear, Yarn };

// Each one that is set overrides the model's own value.
struct RopeOverrides {
  std::optional<RopeScaling> scaling;
  std::optional<float> freq_base, freq_scale;  // freq_scale is 1 / the context's stretch
  std::optional<int> yarn_original_context;
  std::optional<float> yarn_ext_factor, yarn_attn_factor, yarn_beta_fast, yarn_beta_slow;
};

// What a turbo cache does to one layer's keys before rotating them. Softmax ignores the centre, and queries undo the
// scales.
struct KeyTuning {
  CacheType type;
  std::vector<float> centre = {}, key_scales = {}, query_scales = {};  // [KV head][channel]
};

// Which of a layer's neurons a token may skip. With no neurons the layer is dense.
struct NeuronMask {
  static constexpr int kDensePositions = 64;  // the first tokens are attention sinks, and bear no error

  std::vector<int> neurons;  // all but the frozen ones, which are never read
  // For each of them, the least magnitude that counts: of its activated gate, and of that times up.
  std::vector<float> gate_bars, hidden_bars;
};

// Whether experts are read from disk a layer before they are routed to. Auto does so while it measures quicker.
enum class Prefetch { Auto, On, Off };

// How the tokens' last hidden states become one vector. The numbers are GGUF's.
enum class Pooling { None, Mean, First, Last };

struct LoadOptions {
  std::string isa;        // empty: the best that this CPU has
  int threads = 0;        // 0: the physical cores that we may use
  int batch_threads = 0;  // for prompts; 0: as `threads`
  int context = 0;        // tokens a request; 0: the model's own
  int chunk = 512;        // most tokens in one step
  size_t ram = 0;         // bytes for weights and KV; 0: what is available
  size_t taken_ram = 0;   // of those, by another model
  bool repack = true;     // false: compute from the mapped file's rows
  bool lock_memory = false;
  bool streams_experts = true;  // from the disk, if they do not fit
  Prefetch expert_prefetch = Prefetch::Auto;
  CacheType key_type = CacheType::F16, value_type = CacheType::F16;
  RopeOverrides rope;
  Pooling pooling = Pooling::None;                       // none: the model's own
  std::vector<KeyTuning> key_tunings;                    // for each layer, from with_key_tunings; or none
  std::shared_ptr<const std::vector<NeuronMask>> masks;  // for each layer, or null
};

}  // namespace ix
