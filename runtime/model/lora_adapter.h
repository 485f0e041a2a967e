// A LoRA adapter in memory: two low-rank factors for each matrix that it changes. This file also reads llama.cpp's GGUF
// form of one; convert/peft_adapter.h reads PEFT's.
#pragma once

#include <array>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf.h"
#include "core/half.h"
#include "core/kernel_table.h"

namespace ix {

// The change to one matrix is scale * B * A.
class LoraFactors {
 public:
  static constexpr int kMaxRank = 1024;

  const int rows, columns, rank;
  const float scale;

  // `a` is [rank][column], and `b` is [row][rank].
  LoraFactors(std::span<const float> a, std::span<const float> b, int lora_rank, float lora_scale)
      : rows(static_cast<int>(b.size() / lora_rank)),
        columns(static_cast<int>(a.size() / lora_rank)),
        rank(lora_rank),
        scale(lora_scale),
        a_(rank * a_stride()),
        b_(rank * b_stride()) {
    for (size_t r = 0; r < size_t(rank); ++r) {
      for (size_t column = 0; column < size_t(columns); ++column)
        a_[r * a_stride() + column] = to_half(a[r * columns + column]);
      for (size_t row = 0; row < size_t(rows); ++row) b_[r * b_stride() + row] = to_half(b[row * rank + r]);
    }
  }

  [[nodiscard]] size_t bytes() const { return (a_.size() + b_.size()) * sizeof(uint16_t); }

  [[nodiscard]] LoraTerm term(int adapter) const {
    return {a_.data(), b_.data(), a_stride(), b_stride(), rank, adapter, scale};
  }

  // A and B as they are stored, for a fingerprint.
  [[nodiscard]] std::array<std::span<const uint16_t>, 2> halves() const { return {a_, b_}; }

 private:
  [[nodiscard]] size_t a_stride() const { return size_t(columns) + LoraTerm::kPadding; }
  [[nodiscard]] size_t b_stride() const { return size_t(rows) + LoraTerm::kPadding; }

  static uint16_t to_half(float value) {
    constexpr float kLargestHalf = 65504;
    if (!(std::abs(value) <= kLargestHalf)) fail("the adapter holds the value {}; train or download it again", value);
    return float_to_half(value);
  }

  std::vector<uint16_t> a_, b_;
};

class LoraAdapter {
 public:
  std::string path;
  std::map<std::string, LoraFactors> matrices;  // by the GGUF name of the matrix, such as blk.0.attn_q.weight

  static LoraAdapter from_gguf(const Gguf& file, std::string path, std::string_view architecture) {
    const Metadata& metadata = file.metadata;
    if (metadata.get<std::string_view>("adapter.type", "") != "lora")
      fail("{} is not a LoRA adapter; give --lora a GGUF adapter or a folder that PEFT saved", path);
    if (const auto own = metadata.require<std::string_view>("general.architecture"); own != architecture)
      fail("{} is an adapter for {} models, and this is a {} model; give its own base model", path, own, architecture);
    if (metadata.has("adapter.alora.invocation_tokens"))
      fail("{} is an activated LoRA, which is not supported; use an ordinary adapter", path);
    const float alpha = metadata.get<float>("adapter.lora.alpha", 0);

    LoraAdapter adapter{std::move(path), {}};
    for (const auto& [name, pair] : adapter.pair_up(file.tensors, ".lora_a", ".lora_b")) {
      const int rank = adapter.rank_of(pair);
      const float scale = alpha != 0 ? alpha / static_cast<float>(rank) : 1;
      adapter.matrices.try_emplace(name, values_of(*pair.a), values_of(*pair.b), rank, scale);
    }
    return adapter;
  }

  [[nodiscard]] size_t bytes() const {
    size_t total = 0;
    for (const auto& [name, factors] : matrices) total += factors.bytes();
    return total;
  }

  // Null if it leaves that matrix alone.
  [[nodiscard]] const LoraFactors* find(const std::string& name, int64_t columns, int64_t rows) const {
    const auto found = matrices.find(name);
    if (found == matrices.end()) return nullptr;
    const LoraFactors& factors = found->second;
    if (factors.columns != columns || factors.rows != rows)
      fail("{} was made for another model: its {} is {} x {}, and this model's {} x {}; give its own base model", path,
           name, factors.rows, factors.columns, rows, columns);
    return &factors;
  }

  [[noreturn]] void refuse_matrix(const std::string& name) const {
    fail(
        "{} changes {}, which this model lacks or which cannot be adapted here; give its own base model, or merge it "
        "with PEFT",
        path, name);
  }

  // For the readers of adapters' files.
  struct StoredPair {
    const Tensor *a = nullptr, *b = nullptr;
  };

  // By the name before the suffix. Any other tensor would change the model in a way that is not applied.
  [[nodiscard]] std::map<std::string, StoredPair> pair_up(const auto& tensors, std::string_view a_suffix,
                                                          std::string_view b_suffix) const {
    std::map<std::string, StoredPair> pairs;
    for (const Tensor& tensor : tensors) {
      const bool is_a = tensor.name.ends_with(a_suffix);
      if (!is_a && !tensor.name.ends_with(b_suffix)) refuse_matrix(tensor.name);
      StoredPair& pair = pairs[tensor.name.substr(0, tensor.name.size() - a_suffix.size())];
      (is_a ? pair.a : pair.b) = &tensor;
    }
    if (pairs.empty()) fail("{} holds no weights; give the adapter that training saved", path);
    for (const auto& [name, pair] : pairs)
      if (pair.a == nullptr || pair.b == nullptr) fail("{} has only one factor of {}; download it again", path, name);
    return pairs;
  }

  [[nodiscard]] int rank_of(const StoredPair& pair) const {
    constexpr int64_t kMaxSide = 1 << 24;
    // Stacked experts have a third dimension, and the embedding's factors lie the other way round.
    if (pair.a->shape.size() != 2 || pair.b->shape.size() != 2 || pair.a->shape[1] != pair.b->shape[0])
      refuse_matrix(pair.a->name);
    const int64_t rank = pair.a->shape[1];
    if (rank > LoraFactors::kMaxRank)
      fail("{} has the rank {}, and the most is {}; merge it with PEFT", path, rank, LoraFactors::kMaxRank);
    for (const Tensor* tensor : {pair.a, pair.b})
      if (tensor->values() == 0 || tensor->values() / rank > kMaxSide) refuse_matrix(tensor->name);
    return static_cast<int>(rank);
  }

  static std::vector<float> values_of(const Tensor& tensor) {
    std::vector<float> values(tensor.values());
    dequantize(tensor.type, tensor.data.data(), values.data(), values.size());
    return values;
  }
};

}  // namespace ix
