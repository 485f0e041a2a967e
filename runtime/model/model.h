// A model that can run: a ModelPlan, and the memory that holds its repacked weights.
#pragma once

#include <bit>
#include <string>
#include <utility>
#include <vector>

#include "runtime/model/model_plan.h"
#include "runtime/model/packing.h"
#include "runtime/platform/direct_io.h"

namespace ix {

inline constexpr const char* kNotANumber = "the model's output is not a number; convert or download it again";

// It tests the bits, so that the compiler vectorizes it: comparisons of floats would have to stay in order.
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

// Making one reads no weights; load() does.
class Model : public ModelPlan {
 public:
  using ModelPlan::ModelPlan;
  explicit Model(ModelPlan plan) : ModelPlan(std::move(plan)) {}
  Model(const Model&) = delete;

  void load() {
    if (const std::string problem = shortage(); !problem.empty()) throw Error(problem);
    if (draft_head_) draft_head_->load();
    const bool streams_experts = memory().experts.on_disk();
    const std::vector<Linear*> resident = streams_experts ? weights_.dense() : weights_.all();
    const auto drop_pages = [&](std::span<const uint8_t> bytes) {
      const MappedFile* shard = file.shard_with(bytes.data());
      if (shard == nullptr) return;
      // What the page cache holds of a file that is larger than the budget counts against the budget.
      if (streams_experts) {
        evict_file_pages(*shard, bytes);
      } else {
        release_file_pages(bytes);
      }
    };
    packed_ = pack_weights(resident, options.repack, kernels, max_threads(), drop_pages);
    file.check_unchanged();
    for (const MappedFile& shard : file.shards())
      if (streams_experts) evict_file_pages(shard, shard.bytes());
    for (const Matrix* table : weights_.tables())
      if (streams_experts && options.repack) disable_readahead({table->data, file_bytes(*table)});
    if (!options.lock_memory) return;
    for (const Linear* linear : resident) lock_pages({linear->matrix.data, linear->bytes(kernels)});
    for (const Matrix* table : weights_.tables()) lock_pages({table->data, file_bytes(*table)});
  }

  // Null if there is none, or if it was not asked for.
  [[nodiscard]] const Model* draft_head() const { return draft_head_.get(); }

  // A draft head that has no LM head of its own uses its target's.
  [[nodiscard]] const Model& owner_of_draft_lm_head() const {
    return draft_head_->weights().output.exists() ? *draft_head_ : *this;
  }

  // For calibration, between one ModelRunner and the next.
  [[nodiscard]] Weights& changeable_weights() { return weights_; }

  // LayerNorm or RMSNorm, whichever the architecture has. `weights` come from TensorBinder::norm. An epsilon of 0
  // stands for the model's usual one.
  void normalize(const float* in, const float* weights, int count, float* out, float epsilon = 0) const {
    const auto norm = config.architecture.uses_layer_norm ? kernels.layer_norm : kernels.rms_norm;
    norm(in, weights, epsilon > 0 ? epsilon : config.norm_epsilon, count, out);
  }

 private:
  Memory packed_;
  std::unique_ptr<Model> draft_head_ = draft_head_plan_ ? std::make_unique<Model>(*draft_head_plan_) : nullptr;
};

}  // namespace ix
