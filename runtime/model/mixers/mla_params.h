// The hyperparameters and tensors of multi-head latent attention (MLA), as in DeepSeek V2.
#pragma once

#include "runtime/model/mixers/attention_params.h"
#include "runtime/model/mixers/indexer_params.h"

namespace ix {

struct MlaConfig {
  // What the KV cache and the kernels see: a single KV head, whose key is the latent followed by the rotary dimensions,
  // and whose value is the latent.
  AttentionConfig attention;
  int kv_lora_rank = 0;                 // the size of the latent
  int q_lora_rank = 0;                  // 0: the query projection is one matrix
  int qk_head_dim = 0, v_head_dim = 0;  // of the heads in the paper, which are never made for keys or values
  IndexerConfig indexer;                // a sparse layer without one reuses the last selection

  // `plain` is the layer read as ordinary attention. Files with an attn_kv_b tensor give the heads' sizes only there.
  MlaConfig(const ArchitectureKeys& keys, const AttentionConfig& plain, const LoadOptions& options) : attention(plain) {
    qk_head_dim = keys.size("attention.key_length_mla", BaseConfig::kMaxHeadDim, plain.head.key_dim);
    const int rotary_dim = keys.size("rope.dimension_count", qk_head_dim - 1);
    kv_lora_rank = keys.size("attention.kv_lora_rank", BaseConfig::kMaxHeadDim - rotary_dim);
    q_lora_rank = keys.count("attention.q_lora_rank", BaseConfig::kMaxSize);
    v_head_dim = keys.size("attention.value_length_mla", BaseConfig::kMaxHeadDim, plain.head.value_dim);

    const int key_dim = kv_lora_rank + rotary_dim;
    // A turbo cache's Hadamard transform spreads the latent over the whole key.
    const int value_dim = is_turbo(options.key_type) ? key_dim : kv_lora_rank;
    attention.head = {plain.head.key_type, CacheType::F16, key_dim, value_dim, /*values_in_keys=*/true};
    attention.kv_heads = 1;
    attention.rotary_offset = kv_lora_rank;
  }

  // DeepSeek Sparse Attention.
  void make_sparse(const ArchitectureKeys& keys, int layer) {
    if (attention.head.key_type != CacheType::F16) fail(kSparseCacheIsF16);
    if (attention.sliding_window > 0) keys.out_of_range("attention.sliding_window", attention.sliding_window);
    attention.head.is_gathered = true;
    attention.top_k = IndexerConfig::read_top_k(keys);
    attention.compress_ratio = 1;
    if (layer == 0 || keys.at_layer<bool>("attention.indexer.types", layer).value_or(true))
      indexer = IndexerConfig(keys, attention.rotary_dim);
    attention.indexer_dim = indexer.head_dim;
  }

  // Floats for each token.
  [[nodiscard]] int projected_size() const { return attention.projected_size(); }
  [[nodiscard]] int mixer_output_size() const { return attention.mixer_output_size(); }
  [[nodiscard]] int heads_size() const { return attention.heads * std::max(qk_head_dim, v_head_dim); }
  [[nodiscard]] int own_workspace_size() const {
    return heads_size() + q_lora_rank + indexer.projected_size() + attention.top_k;
  }
};

struct MlaWeights {
  Linear query_down, query;  // the first exists only where the query projection has a low rank
  Linear kv_down;            // makes the latent and the key's rotary dimensions
  Linear key_up, value_up;   // the paper's W_UK, transposed, and W_UV: a member for each head
  Linear out;
  std::vector<float> query_norm, latent_norm;
  IndexerWeights indexer;

  MlaWeights(TensorBinder& tensors, const BaseConfig& model, const MlaConfig& config) {
    const int heads = config.attention.heads, rank = config.kv_lora_rank;
    const int nope_dim = config.qk_head_dim - config.attention.rotary_dim;
    if (tensors.has_weights("attn_q") && !config.indexer.exists()) {
      query = tensors.linear("attn_q", model.hidden_size, heads * config.qk_head_dim);
    } else {
      query_down = tensors.linear("attn_q_a", model.hidden_size, config.q_lora_rank);
      query_norm = tensors.norm("attn_q_a_norm", config.q_lora_rank);
      query = tensors.linear("attn_q_b", config.q_lora_rank, heads * config.qk_head_dim);
    }
    kv_down = tensors.linear("attn_kv_a_mqa", model.hidden_size, config.attention.head.key_dim);
    latent_norm = tensors.norm("attn_kv_a_norm", rank);
    out = tensors.linear("attn_output", heads * config.v_head_dim, model.hidden_size);
    if (kHasSparseAttention && config.indexer.exists()) {
      indexer = IndexerWeights(tensors, model, config.indexer, config.q_lora_rank);
    } else if (model.architecture.has_indexer) {
      tensors.ignore("indexer.");  // some files repeat an indexer in the layers that share its selection
    }

    // Older files have one attn_kv_b, and newer ones attn_k_b and attn_v_b. Where both forms are there, the newer wins.
    const bool has_split_form = tensors.has_weights("attn_k_b");
    if (tensors.has_weights("attn_kv_b") || !has_split_form) {
      const Matrix whole = tensors.matrix("attn_kv_b", rank, heads * (nope_dim + config.v_head_dim));
      const Linear both{whole, heads, file_bytes(whole) / heads, {}, std::vector<float>(heads, 1)};
      value_up = both.slice(nope_dim, config.v_head_dim);
      key_up = both;
      key_up.matrix = {whole.type == TensorType::F32 ? whole.type : TensorType::F16, rank, nope_dim, whole.data};
      key_up.transposed_from = whole.type;
    }
    if (has_split_form) {
      key_up = tensors.linear("attn_k_b", nope_dim, rank, heads);
      value_up = tensors.linear("attn_v_b", rank, config.v_head_dim, heads);
    }
  }

  std::vector<Linear*> linears() {
    return {&query_down, &kv_down,  &indexer.key, &indexer.head_weights, &query, &indexer.query,
            &key_up,     &value_up, &out};
  }
};

}  // namespace ix
