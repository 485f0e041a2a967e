// The hyperparameters and tensors of the lightning indexer of DeepSeek Sparse Attention (DSA). It scores every earlier
// position with small keys of its own, and MLA then attends to the top-k only.
#pragma once

#include "runtime/model/base_config.h"
#include "runtime/model/tensor_binder.h"

namespace ix {

inline constexpr const char* kSparseCacheIsF16 =
    "a model with sparse attention keeps its KV cache in f16; leave out -ctk and -ctv";

struct IndexerConfig {
  int heads = 0, head_dim = 0;  // no heads: the layer has no indexer
  int rotary_offset = 0;        // where RoPE's dimensions start in a head

  IndexerConfig() = default;
  IndexerConfig(const ArchitectureKeys& keys, int rotary_dim)
      : heads(keys.size("attention.indexer.head_count", BaseConfig::kMaxHeads)),
        head_dim(keys.size("attention.indexer.key_length", BaseConfig::kMaxHeadDim)) {
    if (head_dim < rotary_dim || head_dim % 4 != 0) keys.out_of_range("attention.indexer.key_length", head_dim);
  }

  [[nodiscard]] bool exists() const { return heads > 0; }
  static int read_top_k(const ArchitectureKeys& keys) { return keys.size("attention.indexer.top_k", 1 << 16); }

  // Floats for each token: its queries, the key that all the heads share, and a weight for each head.
  [[nodiscard]] int projected_size() const { return (heads + 1) * head_dim + heads; }
};

struct IndexerWeights {
  Linear query, head_weights;
  Linear key;  // where a compressor makes the keys, this does not exist, nor does its norm
  std::vector<float> key_norm;

  IndexerWeights() = default;
  IndexerWeights(TensorBinder& tensors, const BaseConfig& model, const IndexerConfig& config, int q_lora_rank)
      : query(tensors.linear("indexer.attn_q_b", q_lora_rank, config.heads * config.head_dim)),
        head_weights(tensors.linear("indexer.proj", model.hidden_size, config.heads)) {
    if (model.architecture.compresses_attention) return;
    key = tensors.linear("indexer.attn_k", model.hidden_size, config.head_dim);
    key_norm = tensors.norm("indexer.k_norm", config.head_dim, /*has_bias=*/true);
  }
};

}  // namespace ix
