// What the user can choose about how a model is loaded and run.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/cache_type.h"
#include "core/features.h"
#include "runtime/model/input_mask.h"

namespace ix {

class LoraAdapter;
class ModelFile;
class Ring;

enum class RopeScaling { None, Linear, Yarn };

// Each one that is set overrides the model's own value.
struct RopeOverrides {
  std::optional<RopeScaling> scaling;
  std::optional<float> freq_base, freq_scale;  // freq_scale is 1 / the scaling factor
  std::optional<int> yarn_original_context;
  std::optional<float> yarn_ext_factor, yarn_attn_factor, yarn_beta_fast, yarn_beta_slow;
};

// What a turbo cache does to one layer's keys before the Hadamard transform: it subtracts their mean, which softmax
// ignores, and scales their channels, which the queries' scales undo.
struct KeyTuning {
  CacheType type;
  std::vector<float> mean = {}, key_scales = {}, query_scales = {};  // [KV head][channel]

  // For a message to other ranks.
  template <class Wire, class Self>
  static void fields(Wire& wire, Self& self) {
    wire(self.type, self.mean, self.key_scales, self.query_scales);
  }
};

// Whether experts are read from disk a layer before they are routed to. Auto does so while it measures quicker.
enum class Prefetch { Auto, On, Off };

// How the tokens' last hidden states become one vector. First is CLS pooling, and Rank gives a reranker's score. The
// numbers are GGUF's.
enum class Pooling { None, Mean, First, Last, Rank };

// Auto is 8 bits, unless the encoder's file is F32.
enum class EncoderPrecision { Auto, Int8, Float };

struct ImageOptions {
  int min_tokens = 0, max_tokens = 0;  // of an image whose size is free; 0: the model's own
  EncoderPrecision precision = EncoderPrecision::Auto;
};

struct ScaledAdapter {
  std::shared_ptr<const LoraAdapter> adapter;
  float scale = 1;  // for a request that gives none of its own
};

struct LoadOptions {
  std::string isa;             // empty: the best that this CPU has
  int threads = 0;             // 0: the physical cores that we may use
  int batch_threads = 0;       // for prefill; 0: as `threads`
  bool tunes_threads = false;  // those two are only the most: see ThreadTuner. So it is if neither is given
  int context = 0;             // the most tokens of a request; 0: the model's own
  int max_step_tokens = 512;   // so also the largest chunk of prefill
  size_t ram = 0;              // bytes for weights and KV; 0: what is available
  size_t taken_ram = 0;        // how many of those are taken by something else
  bool repack = true;          // false: compute from the mapped file's rows
  bool lock_memory = false;
  bool streams_experts = true;  // from the disk, if they do not fit
  Prefetch expert_prefetch = Prefetch::Auto;
  CacheType key_type = CacheType::F16, value_type = CacheType::F16;
  RopeOverrides rope;
  ImageOptions images;
  Pooling pooling = Pooling::None;                       // none: the model's own
  std::vector<KeyTuning> key_tunings;                    // for each layer, from with_key_tunings; or none
  std::shared_ptr<const std::vector<LayerMasks>> masks;  // for each layer, or null
  std::vector<ScaledAdapter> adapters;                   // LoRA
  const ModelFile* draft_head_file = nullptr;            // may be the model's own; null: no draft head is loaded

  // For one model over several ranks.
  Ring* ring = nullptr;
  int rank = 0;
  std::vector<size_t> rank_memory;  // of each rank; empty: this process runs the whole model
  bool feeds_draft_head = false;    // rank 0 has one
};

}  // namespace ix
