// A model bound to kernels, with its memory plan. Making one reads no weights; load() does.
#pragma once

#include <algorithm>
#include <bit>
#include <string>
#include <vector>

#include "core/token.h"
#include "runtime/kernel_dispatch.h"
#include "runtime/model/memory_plan.h"
#include "runtime/model/model_file.h"
#include "runtime/model/packing.h"
#include "runtime/model/rope.h"
#include "runtime/platform/uncached.h"

namespace ix {

inline constexpr const char* kNotANumber = "the model's output is not a number; convert or download it again";

// It reads the bits, so that the compiler vectorizes it: comparisons of floats would have to stay in order.
inline bool are_finite(std::span<const float> values) {
  constexpr uint32_t kExponent = 0x7f800000, kLowestExponentBit = 0x00800000;
  constexpr size_t kRun = 64;
  uint32_t carries = 0;  // an exponent of all ones carries into the sign
  const auto add = [&](float value) { carries |= (std::bit_cast<uint32_t>(value) & kExponent) + kLowestExponentBit; };
  for (; values.size() >= kRun; values = values.subspan(kRun))
    for (size_t i = 0; i < kRun; ++i) add(values[i]);
  for (const float value : values) add(value);
  return carries >> 31 == 0;
}

class Model {
 public:
  // The file must outlive the model.
  Model(const ModelFile& model_file, const LoadOptions& load_options)
      : file(model_file),
        options(with_defaults(load_options, file)),
        kernels(pick_kernels(options.isa)),
        config(file.metadata(), options),
        kv(config, options, kernels),
        weights_(file.header(), config, kernels),
        rope_(file.metadata(), config, config.rope_width, options.rope, weights_.rope_divisors),
        window_rope_(Rope::windowed(file.metadata(), config)) {
    for (size_t layer = 0; options.masks && layer < config.layers.size(); ++layer)
      weights_.layers[layer].ffn.prepare_for((*options.masks)[layer]);
    plan_ = MemoryPlanner(options, config, weights_, kernels).plan(kv);
  }
  Model(const Model&) = delete;

  const ModelFile& file;
  const LoadOptions options;
  const KernelTable& kernels;
  const Config config;
  const KvLayout kv;

  // Why the model cannot run in the memory that there is; empty if it can.
  [[nodiscard]] std::string shortage() const { return plan_.shortage(options); }

  void load() {
    if (const std::string problem = shortage(); !problem.empty()) throw Error(problem);
    const bool on_disk = plan_.experts.on_disk();
    const std::vector<Linear*> resident = on_disk ? weights_.dense() : weights_.all();
    // What the page cache holds of a file that is larger than the budget counts against it.
    const auto drop_pages = [&](std::span<const uint8_t> bytes) {
      const MappedFile* shard = file.shard_with(bytes.data());
      if (shard != nullptr) on_disk ? evict_file_pages(*shard, bytes) : release_file_pages(bytes);
    };
    packed_ = pack_weights(resident, options.repack, kernels, most_threads(), drop_pages);
    file.check_unchanged();
    for (const MappedFile& shard : file.shards())
      if (on_disk) evict_file_pages(shard, shard.bytes());
    for (const Matrix* table : weights_.tables())
      if (on_disk && options.repack) read_only_what_is_touched({table->data, file_bytes(*table)});
    if (!options.lock_memory) return;
    for (const Linear* linear : resident) lock_pages({linear->matrix.data, linear->bytes(kernels)});
    for (const Matrix* table : weights_.tables()) lock_pages({table->data, file_bytes(*table)});
  }

  [[nodiscard]] const Weights& weights() const { return weights_; }
  // For calibration, between one Transformer and the next.
  [[nodiscard]] Weights& changeable_weights() { return weights_; }
  [[nodiscard]] const Rope& rope() const { return rope_; }
  [[nodiscard]] const std::optional<Rope>& window_rope() const { return window_rope_; }
  [[nodiscard]] const MemoryPlan& plan() const { return plan_; }
  [[nodiscard]] int vocabulary() const { return weights_.embedding().rows; }
  [[nodiscard]] int most_threads() const { return std::max(options.threads, options.batch_threads); }
  [[nodiscard]] std::string describe() const {
    return fmt::format("{} kernels, {} thread{}", kernels.name, options.threads, options.threads == 1 ? "" : "s");
  }

  void check_token(Token token) const {
    if (token < 0 || token >= vocabulary())
      fail("token {} is outside the model's vocabulary of {}; use this model's own tokens", token, vocabulary());
  }

  // With one of the norms over a token's whole width.
  void normalize(const float* in, const float* norm, int count, float* out) const {
    (config.architecture.centred_norms ? kernels.layer_norm : kernels.rms_norm)(in, norm, config.norm_epsilon, count,
                                                                                out);
  }

 private:
  static LoadOptions with_defaults(LoadOptions options, const ModelFile& file) {
    if (options.threads <= 0) options.threads = default_threads();
    if (options.batch_threads <= 0) options.batch_threads = options.threads;
    // An encoder keeps no keys from one step to the next, and a step takes many texts.
    if (find_architecture(file.metadata()).is_encoder) {
      options.key_type = options.value_type = CacheType::F16;
    } else if (options.context > 0) {
      options.chunk = std::min(options.chunk, options.context);
    }
    return options;
  }

  Weights weights_;
  Rope rope_;
  std::optional<Rope> window_rope_;
  MemoryPlan plan_;
  Memory packed_;
};

}  // namespace ix
