// Adds LoRA adapters to the weights that a conversion writes, a row at a time.
#pragma once

#include "runtime/convert/tensors/lazy_tensor.h"
#include "runtime/model/load_options.h"
#include "runtime/model/lora_adapter.h"

namespace ix {

// Every matrix that an adapter changes must be among the tensors.
inline void check_mergeable(std::span<const ScaledAdapter> adapters, std::span<const LazyTensor> tensors) {
  for (const ScaledAdapter& each : adapters)
    for (const auto& [name, factors] : each.adapter->matrices) {
      const auto tensor = std::ranges::find(tensors, name, &LazyTensor::name);
      // The embedding may be the LM head too, which the adapter leaves alone.
      if (tensor == tensors.end() || tensor->shape.size() != 2 || name == "token_embd.weight")
        each.adapter->refuse_matrix(name);
      // With a scale beside them, the stored values are not the weights.
      if (std::ranges::count(tensors, name.substr(0, name.rfind('.')) + ".scale", &LazyTensor::name) > 0)
        each.adapter->refuse_matrix(name);
    }
}

// What the adapters add to one matrix.
class LoraMerge {
 public:
  LoraMerge(std::span<const ScaledAdapter> adapters, const LazyTensor& matrix) {
    for (const ScaledAdapter& each : adapters) {
      if (!each.adapter->matrices.contains(matrix.name)) continue;
      const LoraTerm term = each.adapter->find(matrix.name, matrix.shape[0], matrix.shape[1])->term(0);
      for (int rank = 0; rank < term.rank; ++rank) {
        Rank& added = ranks_.emplace_back(
            Rank{std::vector<float>(matrix.shape[0]), term.b + rank * term.b_stride, each.scale * term.scale});
        dequantize(TensorType::F16, term.a + rank * term.a_stride, added.a.data(), added.a.size());
      }
    }
  }

  [[nodiscard]] bool empty() const { return ranks_.empty(); }

  void add_to(int64_t row, std::span<float> values) const {
    for (const Rank& rank : ranks_) {
      const float weight = rank.scale * half_to_float(rank.b[row]);
      for (size_t column = 0; column < values.size(); ++column) values[column] += weight * rank.a[column];
    }
  }

 private:
  struct Rank {
    std::vector<float> a;  // [column]
    const uint16_t* b;     // [row]
    float scale;
  };

  std::vector<Rank> ranks_;
};

}  // namespace ix
