// Seeded models in temporary files, with mixed formats and sizes that fill no tile.
#pragma once

#include <unistd.h>

#include "core/gguf_writer.h"
#include "runtime/model/model_file.h"
#include "tests/support/random_weights.h"

namespace ix::testing {

inline constexpr int kTinyVocabulary = 203;

inline ModelFile write_random_model(const Metadata& metadata, const std::vector<Tensor>& tensors) {
  const std::filesystem::path path = std::filesystem::temp_directory_path() / fmt::format("ix-tiny-{}.gguf", getpid());
  AtomicFile out(path);
  GgufWriter writer(metadata, tensors, [&](std::string_view bytes) { out.write(bytes); });
  std::mt19937 random(3);
  for (const Tensor& tensor : tensors)
    writer.write(random_tensor(random, tensor.type, tensor.values(), tensor.shape.size() == 1 ? 2 : 0.5f));
  out.commit();
  ModelFile file(path);
  std::filesystem::remove(path);
  return file;
}

inline ModelFile write_tiny_model() {
  constexpr int kLayers = 2, kWidth = 256, kFfn = 96, kHeads = 6, kKvHeads = 2, kHead = 48;
  Metadata metadata;
  metadata.set("general.architecture", "qwen3");
  for (const auto& [key, value] : {std::pair{"block_count", kLayers},
                                   {"context_length", 2048},
                                   {"embedding_length", kWidth},
                                   {"feed_forward_length", kFfn},
                                   {"attention.head_count", kHeads},
                                   {"attention.head_count_kv", kKvHeads},
                                   {"attention.key_length", kHead},
                                   {"attention.value_length", kHead}})
    metadata.set(std::string("qwen3.") + key, value);

  using enum TensorType;
  std::vector<Tensor> tensors = {{"token_embd.weight", Q6_K, {kWidth, kTinyVocabulary}, {}},
                                 {"output_norm.weight", F32, {kWidth}, {}}};
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto add = [&](const char* name, TensorType type, std::vector<int64_t> shape) {
      tensors.push_back({fmt::format("blk.{}.{}.weight", layer, name), type, std::move(shape), {}});
    };
    for (const char* name : {"attn_norm", "ffn_norm"}) add(name, F32, {kWidth});
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(name, F32, {kHead});
    add("attn_q", Q4_K, {kWidth, int64_t{kHeads} * kHead});
    add("attn_k", Q5_K, {kWidth, int64_t{kKvHeads} * kHead});
    add("attn_v", Q6_K, {kWidth, int64_t{kKvHeads} * kHead});
    add("attn_output", Q8_0, {int64_t{kHeads} * kHead, kWidth});
    add("ffn_gate", Q4_0, {kWidth, kFfn});
    add("ffn_up", layer == 0 ? Q5_0 : BF16, {kWidth, kFfn});
    add("ffn_down", F16, {kFfn, kWidth});
  }

  return write_random_model(metadata, tensors);
}

// Latent attention in both of the files' layouts, and a dense layer before two with experts.
inline ModelFile write_tiny_mixture() {
  constexpr int64_t kWidth = 64, kHeads = 3, kRank = 32, kStill = 32, kTurning = 8, kValue = 32, kExperts = 12,
                    kFfn = 96;
  Metadata metadata;
  metadata.set("general.architecture", "deepseek2");
  for (const auto& [key, value] :
       std::initializer_list<std::pair<std::string, int>>{{"block_count", 3},
                                                          {"context_length", 2048},
                                                          {"embedding_length", kWidth},
                                                          {"feed_forward_length", kFfn},
                                                          {"attention.head_count", kHeads},
                                                          {"attention.key_length", kStill + kTurning},
                                                          {"attention.value_length", kValue},
                                                          {"attention.kv_lora_rank", kRank},
                                                          {"rope.dimension_count", kTurning},
                                                          {"leading_dense_block_count", 1},
                                                          {"expert_count", kExperts},
                                                          {"expert_used_count", 3},
                                                          {"expert_shared_count", 1}})
    metadata.set("deepseek2." + key, value);

  using enum TensorType;
  std::vector<Tensor> tensors = {{"token_embd.weight", Q8_0, {kWidth, kTinyVocabulary}, {}},
                                 {"output_norm.weight", F32, {kWidth}, {}}};
  for (int layer = 0; layer < 3; ++layer) {
    const auto add = [&](const std::string& name, TensorType type, std::vector<int64_t> shape) {
      tensors.push_back({fmt::format("blk.{}.{}.weight", layer, name), type, std::move(shape), {}});
    };
    for (const char* name : {"attn_norm", "ffn_norm"}) add(name, F32, {kWidth});
    add("attn_q", Q8_0, {kWidth, kHeads * (kStill + kTurning)});
    add("attn_kv_a_mqa", Q8_0, {kWidth, kRank + kTurning});
    add("attn_kv_a_norm", F32, {kRank});
    if (layer == 1) add("attn_kv_b", Q8_0, {kRank, kHeads * (kStill + kValue)});
    if (layer != 1) add("attn_k_b", Q5_0, {kStill, kRank, kHeads}), add("attn_v_b", Q4_0, {kRank, kValue, kHeads});
    add("attn_output", Q8_0, {kHeads * kValue, kWidth});
    const std::string suffix = layer == 0 ? "" : "_shexp";
    for (const char* name : {"ffn_gate", "ffn_up"}) add(name + suffix, Q4_0, {kWidth, kFfn});
    add("ffn_down" + suffix, Q4_0, {kFfn, kWidth});
    if (layer > 0) add("ffn_gate_inp", F32, {kWidth, kExperts}), add("ffn_down_exps", Q5_0, {kFfn, kWidth, kExperts});
    if (layer == 1) add("ffn_gate_up_exps", Q4_0, {kWidth, 2 * kFfn, kExperts});
    if (layer == 2)
      add("ffn_gate_exps", Q4_1, {kWidth, kFfn, kExperts}), add("ffn_up_exps", Q8_0, {kWidth, kFfn, kExperts});
  }
  return write_random_model(metadata, tensors);
}

inline const ModelFile& tiny_mixture() {
  static const ModelFile file = write_tiny_mixture();
  return file;
}

inline const ModelFile& tiny_model() {
  static const ModelFile file = write_tiny_model();
  return file;
}

inline std::vector<Token> random_tokens(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % kTinyVocabulary);
  return tokens;
}

}  // namespace ix::testing
