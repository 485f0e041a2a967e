// Seeded models with the rarer mixers: Mamba-2, and sparse and compressed attention.
#pragma once

#include "tests/support/tiny_model.h"

namespace ix::testing {

// Nemotron's blocks, of which each is one of these: Mamba (M), attention (*), or a latent mixture of ungated experts
// (E).
inline ModelFile write_tiny_mamba() {
  constexpr std::string_view kBlocks = "ME*EMME";
  constexpr int64_t kHidden = 64, kHeads = 4, kInner = kHeads * 48, kGroups = 2, kState = 20, kLatent = 32,
                    kExperts = 6;
  constexpr int64_t kChannels = kInner + 2 * kGroups * kState;
  TinyModel model{"nemotron_h_moe"};
  model.set({{"block_count", int{kBlocks.size()}},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"attention.head_count", 2},
             {"expert_count", kExperts},
             {"expert_used_count", 2},
             {"ssm.conv_kernel", 4},
             {"ssm.state_size", kState},
             {"ssm.group_count", kGroups},
             {"ssm.time_step_rank", kHeads},
             {"ssm.inner_size", kInner}});
  model.add(-1, {"token_embd", "output"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  std::vector<int> kv_heads, ffn_sizes;
  for (int layer = 0; layer < std::ssize(kBlocks); ++layer) {
    kv_heads.push_back(kBlocks[layer] == '*' ? 2 : 0);
    ffn_sizes.push_back(kBlocks[layer] == 'E' ? kHidden : 0);
    model.add(layer, {"attn_norm"}, {kHidden});
    if (kBlocks[layer] == '*') {
      model.add(layer, {"attn_q", "attn_k", "attn_v", "attn_output"}, {kHidden, kHidden});
    } else if (kBlocks[layer] == 'E') {
      model.add(layer, {"ffn_gate_inp"}, {kHidden, kExperts}, TensorType::F32);
      model.add(layer, {"ffn_up_shexp", "ffn_down_shexp"}, {kHidden, kHidden});
      model.add(layer, {"ffn_latent_down"}, {kHidden, kLatent});
      model.add(layer, {"ffn_latent_up"}, {kLatent, kHidden});
      model.add(layer, {"ffn_up_exps"}, {kLatent, kHidden, kExperts});
      model.add(layer, {"ffn_down_exps"}, {kHidden, kLatent, kExperts});
    } else {
      model.add(layer, {"ssm_in"}, {kHidden, kInner + kChannels + kHeads});
      model.add(layer, {"ssm_conv1d"}, {4, kChannels}, TensorType::F32);
      model.add(layer, {"ssm_conv1d"}, {kChannels}, TensorType::F32, ".bias");
      model.add(layer, {"ssm_dt"}, {kHeads}, TensorType::F32, ".bias");
      model.add(layer, {"ssm_a", "ssm_d"}, {1, kHeads}, TensorType::F32, "");
      model.add(layer, {"ssm_norm"}, {kInner / kGroups, kGroups}, TensorType::F32);
      model.add(layer, {"ssm_out"}, {kInner, kHidden});
    }
  }
  model.metadata.set("nemotron_h_moe.attention.head_count_kv", kv_heads);
  model.metadata.set("nemotron_h_moe.feed_forward_length", ffn_sizes);
  return write_random_model(model.metadata, model.tensors);
}

// Sparse attention over 70 positions. The second layer reuses the first one's selection.
inline ModelFile write_tiny_sparse() {
  constexpr int64_t kHidden = 64, kHeads = 2, kRank = 32, kRotaryDim = 8, kIndexerHeads = 7, kIndexerDim = 20;
  TinyModel model{"glm-dsa"};
  model.set({{"block_count", 3},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", kHeads},
             {"attention.key_length", kRank + kRotaryDim},
             {"attention.value_length", kRank},
             {"attention.kv_lora_rank", kRank},
             {"attention.q_lora_rank", kRank},
             {"rope.dimension_count", kRotaryDim},
             {"attention.indexer.head_count", kIndexerHeads},
             {"attention.indexer.key_length", kIndexerDim},
             {"attention.indexer.top_k", 70}});
  model.metadata.set("glm-dsa.attention.indexer.types", std::vector{true, false, true});
  model.add(-1, {"token_embd", "output"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  for (int layer = 0; layer < 3; ++layer) {
    model.add(layer, {"attn_norm", "ffn_norm"}, {kHidden});
    model.add(layer, {"ffn_gate", "ffn_up", "ffn_down", "attn_output"}, {kHidden, kHidden});
    model.add(layer, {"attn_q_a"}, {kHidden, kRank});
    model.add(layer, {"attn_q_a_norm", "attn_kv_a_norm"}, {kRank});
    model.add(layer, {"attn_q_b"}, {kRank, kHeads * (kRank + kRotaryDim)});
    model.add(layer, {"attn_kv_a_mqa"}, {kHidden, kRank + kRotaryDim});
    model.add(layer, {"attn_k_b", "attn_v_b"}, {kRank, kRank, kHeads});
    if (layer == 1) continue;
    model.add(layer, {"indexer.attn_q_b"}, {kRank, kIndexerHeads * kIndexerDim});
    model.add(layer, {"indexer.attn_k"}, {kHidden, kIndexerDim});
    model.add(layer, {"indexer.proj"}, {kHidden, kIndexerHeads}, TensorType::F32);
    model.add(layer, {"indexer.k_norm.weight", "indexer.k_norm.bias"}, {kIndexerDim}, TensorType::F32, "");
  }
  return write_random_model(model.metadata, model.tensors);
}

// DeepSeek V4, with a window of 70. Its layers have entries for 4 tokens, of which 9 are selected, for 32, and none.
inline ModelFile write_tiny_compressed() {
  constexpr int64_t kHidden = 64, kHeads = 2, kHeadDim = 32, kIndexerHeads = 7, kIndexerDim = 16, kStreams = 2;
  constexpr int64_t kCoefficients = kStreams * (2 + kStreams);
  const std::vector ratios = {4, 32, 0, 4};
  TinyModel model{"deepseek4"};
  model.set({{"block_count", 4},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", kHeads},
             {"attention.head_count_kv", 1},
             {"attention.sliding_window", 70},
             {"attention.q_lora_rank", kHidden},
             {"attention.output_group_count", kHeads},
             {"attention.output_lora_rank", kHeadDim},
             {"rope.dimension_count", 8},
             {"attention.indexer.head_count", kIndexerHeads},
             {"attention.indexer.key_length", kIndexerDim},
             {"attention.indexer.top_k", 9},
             {"hyper_connection.count", kStreams},
             {"hyper_connection.sinkhorn_iterations", 3}});
  model.metadata.set("deepseek4.attention.compress_ratios", ratios);
  model.add(-1, {"token_embd", "output"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  model.add(-1, {"output_hc_fn"}, {kStreams * kHidden, kStreams});
  model.add(-1, {"output_hc_base"}, {kStreams});
  model.add(-1, {"output_hc_scale"}, {1});
  for (int layer = 0; layer < std::ssize(ratios); ++layer) {
    const int64_t ratio = ratios[layer];
    const auto add_compressor = [&](const std::string& name, int64_t size) {
      const int64_t width = ratio == 4 ? 2 * size : size;
      model.add(layer, {name + "_kv", name + "_gate"}, {kHidden, width});
      model.add(layer, {name + "_ape"}, {width, ratio}, TensorType::F32);
      model.add(layer, {name + "_norm"}, {size});
    };
    model.add(layer, {"attn_norm", "ffn_norm", "attn_q_a_norm"}, {kHidden});
    model.add(layer, {"ffn_gate", "ffn_up", "ffn_down", "attn_q_a", "attn_q_b", "attn_output_b"}, {kHidden, kHidden});
    model.add(layer, {"attn_kv"}, {kHidden, kHeadDim});
    model.add(layer, {"attn_kv_a_norm"}, {kHeadDim});
    model.add(layer, {"attn_sinks"}, {kHeads});
    model.add(layer, {"attn_output_a"}, {kHeadDim, kHeads * kHeadDim});
    model.add(layer, {"hc_attn_fn", "hc_ffn_fn"}, {kStreams * kHidden, kCoefficients}, TensorType::F32);
    model.add(layer, {"hc_attn_base", "hc_ffn_base"}, {kCoefficients});
    model.add(layer, {"hc_attn_scale", "hc_ffn_scale"}, {3});
    if (ratio > 0) add_compressor("attn_compressor", kHeadDim);
    if (ratio != 4) continue;
    add_compressor("indexer_compressor", kIndexerDim);
    model.add(layer, {"indexer.attn_q_b"}, {kHidden, kIndexerHeads * kIndexerDim});
    model.add(layer, {"indexer.proj"}, {kHidden, kIndexerHeads}, TensorType::F32);
  }
  return write_random_model(model.metadata, model.tensors);
}

inline const ModelFile& tiny_mamba() {
  static const ModelFile file = write_tiny_mamba();
  return file;
}

inline const ModelFile& tiny_sparse() {
  static const ModelFile file = write_tiny_sparse();
  return file;
}

inline const ModelFile& tiny_compressed() {
  static const ModelFile file = write_tiny_compressed();
  return file;
}

}  // namespace ix::testing
