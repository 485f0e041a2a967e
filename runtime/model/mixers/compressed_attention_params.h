// The hyperparameters and tensors of DeepSeek V4's attention. All the heads share one key, which is the value too. A
// token sees a sliding window, and in most layers also entries that each stand for several earlier tokens: the top-k of
// those for four (compressed sparse attention, CSA), or all of those for 128 (heavily compressed attention, HCA).
#pragma once

#include <bit>

#include "runtime/model/mixers/attention_params.h"
#include "runtime/model/mixers/indexer_params.h"

namespace ix {

struct CompressedAttentionConfig {
  static constexpr int kSparseRatio = 4;  // the layers with this ratio have an indexer
  static constexpr int kMaxRatio = 1024;
  static constexpr int kDimUnit = 16;  // the compressors' inputs are cached in whole vectors

  AttentionConfig attention;
  IndexerConfig indexer;
  int q_lora_rank = 0;
  int output_groups = 0,
      output_rank = 0;  // each group of heads is projected to this rank, before the output projection

  // `plain` is the layer read as ordinary attention.
  CompressedAttentionConfig(const ArchitectureKeys& keys, const AttentionConfig& plain, int layer) : attention(plain) {
    const int head_dim = plain.head.key_dim;
    if (plain.head.key_type != CacheType::F16 || plain.head.value_type != CacheType::F16) fail(kSparseCacheIsF16);
    if (plain.kv_heads != 1) keys.out_of_range("attention.head_count_kv", plain.kv_heads);
    if (head_dim % kDimUnit != 0) keys.out_of_range("attention.key_length", head_dim);
    attention.head = {.key_dim = head_dim, .value_dim = head_dim, .values_in_keys = true, .is_gathered = true};
    attention.rotary_dim = keys.size("rope.dimension_count", head_dim);
    attention.rotary_offset = head_dim - attention.rotary_dim;
    q_lora_rank = keys.size("attention.q_lora_rank", BaseConfig::kMaxSize);
    output_groups = keys.size("attention.output_group_count", plain.heads);
    if (plain.heads % output_groups != 0) keys.out_of_range("attention.output_group_count", output_groups);
    output_rank = keys.size("attention.output_lora_rank", BaseConfig::kMaxSize / output_groups);

    const int ratio = keys.at_layer<int>("attention.compress_ratios", layer).value_or(0);
    attention.compress_ratio = ratio;
    // A compressor reads its inputs from the window's pages.
    if (plain.sliding_window == 0) keys.out_of_range("attention.sliding_window", 0);
    const bool fits = ratio <= std::min(kMaxRatio, plain.sliding_window / groups_per_entry());
    if (ratio != 0 && (ratio < 0 || !fits || !std::has_single_bit(unsigned(ratio))))
      keys.out_of_range("attention.compress_ratios", ratio);
    attention.rope = ratio > 0 ? RopeKind::Main : RopeKind::SlidingWindow;
    if (ratio == kSparseRatio) {
      indexer = IndexerConfig(keys, attention.rotary_dim);
      indexer.rotary_offset = indexer.head_dim - attention.rotary_dim;
      if (indexer.head_dim % kDimUnit != 0) keys.out_of_range("attention.indexer.key_length", indexer.head_dim);
      attention.top_k = IndexerConfig::read_top_k(keys);
      attention.indexer_dim = indexer.head_dim;
    }
    attention.compressor_inputs = compressor_inputs(head_dim) + compressor_inputs(indexer.head_dim);
  }

  // In CSA an entry also takes in the group of tokens before its own.
  [[nodiscard]] int groups_per_entry() const { return attention.compress_ratio == kSparseRatio ? 2 : 1; }
  // What a token gives to a compressor of entries of this size: values for each entry that it is in, then their gates.
  [[nodiscard]] int compressor_inputs(int entry_size) const {
    return attention.compress_ratio > 0 ? 2 * groups_per_entry() * entry_size : 0;
  }

  // Floats for each token.
  [[nodiscard]] int projected_size() const { return attention.projected_size(); }
  [[nodiscard]] int mixer_output_size() const { return attention.mixer_output_size(); }
  [[nodiscard]] int latent_size() const { return std::max(q_lora_rank, output_groups * output_rank); }
  [[nodiscard]] int own_workspace_size() const {
    return latent_size() + attention.compressor_inputs + indexer.projected_size() + attention.top_k;
  }
};

// Pools a group of tokens into one entry. Each dimension has a softmax of its own over their gates.
struct CompressorWeights {
  Linear value, gate;
  std::vector<float> position_bias;  // [token of the group][gate]
  std::vector<float> norm;

  CompressorWeights() = default;
  CompressorWeights(TensorBinder& tensors, const BaseConfig& model, const CompressedAttentionConfig& config,
                    const std::string& name, int entry_size) {
    const int width = config.groups_per_entry() * entry_size;
    value = tensors.linear(name + "_kv", model.hidden_size, width);
    gate = tensors.linear(name + "_gate", model.hidden_size, width);
    position_bias = tensors.floats(name + "_ape.weight", width, config.attention.compress_ratio);
    norm = tensors.norm(name + "_norm", entry_size);
  }
};

struct CompressedAttentionWeights {
  Linear query_down, query, key;
  Linear out_down, out;  // the first has a member for each group of heads
  std::vector<float> query_down_norm, query_norm, key_norm, sinks;
  CompressorWeights compressor, indexer_compressor;  // either may not exist
  IndexerWeights indexer;

  CompressedAttentionWeights(TensorBinder& tensors, const BaseConfig& model, const CompressedAttentionConfig& config) {
    const AttentionConfig& attention = config.attention;
    const int head_dim = attention.head.key_dim, groups = config.output_groups;
    query_down = tensors.linear("attn_q_a", model.hidden_size, config.q_lora_rank);
    query_down_norm = tensors.norm("attn_q_a_norm", config.q_lora_rank);
    query = tensors.linear("attn_q_b", config.q_lora_rank, attention.query_size());
    query_norm.assign(head_dim, 1);
    key = tensors.linear("attn_kv", model.hidden_size, head_dim);
    key_norm = tensors.norm("attn_kv_a_norm", head_dim);
    sinks = tensors.floats("attn_sinks.weight", attention.heads);
    Matrix member = tensors.matrix("attn_output_a", attention.query_size() / groups, groups * config.output_rank);
    member.rows = config.output_rank;
    out_down = {member, groups, file_bytes(member), {}, std::vector<float>(groups, 1)};
    out = tensors.linear("attn_output_b", groups * config.output_rank, model.hidden_size);
    if (attention.compress_ratio > 0)
      compressor = CompressorWeights(tensors, model, config, "attn_compressor", head_dim);
    if (!config.indexer.exists()) return;
    indexer = IndexerWeights(tensors, model, config.indexer, config.q_lora_rank);
    indexer_compressor = CompressorWeights(tensors, model, config, "indexer_compressor", config.indexer.head_dim);
  }

  std::vector<Linear*> linears() {
    return {&query_down,
            &key,
            &compressor.value,
            &compressor.gate,
            &indexer_compressor.value,
            &indexer_compressor.gate,
            &indexer.head_weights,
            &query,
            &indexer.query,
            &out_down,
            &out};
  }
};

}  // namespace ix
