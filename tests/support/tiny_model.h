// Seeded models in temporary files, with mixed formats and sizes that fill no tile.
#pragma once

#include "core/gguf_writer.h"
#include "core/token.h"
#include "runtime/model/model_file.h"
#include "tests/support/random_weights.h"

namespace ix::testing {

inline constexpr int kTinyVocabulary = 203;

// Windows cannot remove a file while it is mapped, so the models stay until the tests end.
class ModelFolderForTests {
 public:
  static std::filesystem::path new_path() {
    static ModelFolderForTests folder;
    return folder.path_ / fmt::format("{}.gguf", ++folder.files_);
  }

 private:
  ModelFolderForTests() { std::filesystem::create_directory(path_); }
  ~ModelFolderForTests() {
    std::error_code in_use;
    std::filesystem::remove_all(path_, in_use);
  }

  std::filesystem::path path_ = std::filesystem::temp_directory_path() / fmt::format("ix-tiny-{}", os::process_id());
  std::atomic<int> files_ = 0;
};

inline ModelFile write_random_model(const Metadata& metadata, const std::vector<Tensor>& tensors) {
  const std::filesystem::path path = ModelFolderForTests::new_path();
  AtomicFile out(path);
  GgufWriter writer(metadata, tensors, [&](std::string_view bytes) { out.write(bytes); });
  std::mt19937 random(3);
  for (const Tensor& tensor : tensors) {
    std::vector<uint8_t> bytes =
        random_tensor(random, tensor.type, tensor.values(), tensor.shape.size() == 1 ? 2 : 0.5f);
    const float slow_decay = -0.02f;  // a rate must be negative, and a long memory shows more
    for (size_t at = 0; tensor.name.ends_with("ssm_a") && at < bytes.size(); at += 4)
      std::memcpy(&bytes[at], &slow_decay, 4);
    writer.write(bytes);
  }
  out.commit();
  return ModelFile(path);
}

inline ModelFile write_tiny_model() {
  constexpr int kLayers = 2, kHidden = 256, kFfn = 96, kHeads = 6, kKvHeads = 2, kHeadDim = 48;
  Metadata metadata;
  metadata.set("general.architecture", "qwen3");
  for (const auto& [key, value] : {std::pair{"block_count", kLayers},
                                   {"context_length", 2048},
                                   {"embedding_length", kHidden},
                                   {"feed_forward_length", kFfn},
                                   {"attention.head_count", kHeads},
                                   {"attention.head_count_kv", kKvHeads},
                                   {"attention.key_length", kHeadDim},
                                   {"attention.value_length", kHeadDim}})
    metadata.set(std::string("qwen3.") + key, value);

  using enum TensorType;
  std::vector<Tensor> tensors = {{"token_embd.weight", Q6_K, {kHidden, kTinyVocabulary}, {}},
                                 {"output_norm.weight", F32, {kHidden}, {}}};
  for (int layer = 0; layer < kLayers; ++layer) {
    const auto add = [&](const char* name, TensorType type, std::vector<int64_t> shape) {
      tensors.push_back({fmt::format("blk.{}.{}.weight", layer, name), type, std::move(shape), {}});
    };
    for (const char* name : {"attn_norm", "ffn_norm"}) add(name, F32, {kHidden});
    for (const char* name : {"attn_q_norm", "attn_k_norm"}) add(name, F32, {kHeadDim});
    add("attn_q", Q4_K, {kHidden, int64_t{kHeads} * kHeadDim});
    add("attn_k", Q5_K, {kHidden, int64_t{kKvHeads} * kHeadDim});
    add("attn_v", Q6_K, {kHidden, int64_t{kKvHeads} * kHeadDim});
    add("attn_output", Q8_0, {int64_t{kHeads} * kHeadDim, kHidden});
    add("ffn_gate", Q4_0, {kHidden, kFfn});
    add("ffn_up", layer == 0 ? Q5_0 : BF16, {kHidden, kFfn});
    add("ffn_down", F16, {kFfn, kHidden});
  }

  return write_random_model(metadata, tensors);
}

// MLA in both of the files' layouts, and a dense layer before two MoE layers. An MTP head with its own LM head follows.
inline ModelFile write_tiny_mixture() {
  constexpr int64_t kHidden = 64, kHeads = 3, kRank = 32, kNopeDim = 32, kRotaryDim = 8, kValue = 32, kExperts = 12;
  constexpr int64_t kFfn = 96;
  Metadata metadata;
  metadata.set("general.architecture", "deepseek2");
  for (const auto& [key, value] :
       std::initializer_list<std::pair<std::string, int>>{{"block_count", 4},
                                                          {"nextn_predict_layers", 1},
                                                          {"context_length", 2048},
                                                          {"embedding_length", kHidden},
                                                          {"feed_forward_length", kFfn},
                                                          {"attention.head_count", kHeads},
                                                          {"attention.key_length", kNopeDim + kRotaryDim},
                                                          {"attention.value_length", kValue},
                                                          {"attention.kv_lora_rank", kRank},
                                                          {"rope.dimension_count", kRotaryDim},
                                                          {"leading_dense_block_count", 1},
                                                          {"expert_count", kExperts},
                                                          {"expert_used_count", 3},
                                                          {"expert_shared_count", 1}})
    metadata.set("deepseek2." + key, value);

  using enum TensorType;
  std::vector<Tensor> tensors = {{"token_embd.weight", Q8_0, {kHidden, kTinyVocabulary}, {}},
                                 {"output_norm.weight", F32, {kHidden}, {}}};
  for (int layer = 0; layer < 4; ++layer) {
    const auto add = [&](const std::string& name, TensorType type, std::vector<int64_t> shape) {
      tensors.push_back({fmt::format("blk.{}.{}.weight", layer, name), type, std::move(shape), {}});
    };
    for (const char* name : {"attn_norm", "ffn_norm"}) add(name, F32, {kHidden});
    add("attn_q", Q8_0, {kHidden, kHeads * (kNopeDim + kRotaryDim)});
    add("attn_kv_a_mqa", Q8_0, {kHidden, kRank + kRotaryDim});
    add("attn_kv_a_norm", F32, {kRank});
    if (layer == 1) add("attn_kv_b", Q8_0, {kRank, kHeads * (kNopeDim + kValue)});
    if (layer != 1) add("attn_k_b", Q5_0, {kNopeDim, kRank, kHeads});
    if (layer != 1) add("attn_v_b", Q4_0, {kRank, kValue, kHeads});
    add("attn_output", Q8_0, {kHeads * kValue, kHidden});
    const std::string suffix = layer == 0 ? "" : "_shexp";
    for (const char* name : {"ffn_gate", "ffn_up"}) add(name + suffix, Q4_0, {kHidden, kFfn});
    add("ffn_down" + suffix, Q4_0, {kFfn, kHidden});
    if (layer > 0) add("ffn_gate_inp", F32, {kHidden, kExperts});
    if (layer > 0) add("ffn_down_exps", Q5_0, {kFfn, kHidden, kExperts});
    if (layer == 1) add("ffn_gate_up_exps", Q4_0, {kHidden, 2 * kFfn, kExperts});
    if (layer >= 2) add("ffn_gate_exps", Q4_1, {kHidden, kFfn, kExperts});
    if (layer >= 2) add("ffn_up_exps", Q8_0, {kHidden, kFfn, kExperts});
    if (layer < 3) continue;
    for (const char* name : {"nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"}) add(name, F32, {kHidden});
    for (const char* name : {"nextn.embed_tokens", "nextn.shared_head_head"})
      add(name, Q4_0, {kHidden, kTinyVocabulary});
    add("nextn.eh_proj", Q8_0, {2 * kHidden, kHidden});
  }
  return write_random_model(metadata, tensors);
}

// Collects a model's keys and tensors.
struct TinyModel {
  std::string architecture;
  Metadata metadata = {};
  std::vector<Tensor> tensors = {};

  void set(std::initializer_list<std::pair<std::string, int>> keys) {
    metadata.set("general.architecture", architecture);
    for (const auto& [key, value] : keys) metadata.set(architecture + "." + key, value);
  }

  // A negative layer gives tensors outside the layers.
  void add(int layer, std::initializer_list<std::string> names, const std::vector<int64_t>& shape,
           TensorType type = TensorType::Q8_0, const char* suffix = ".weight") {
    for (const std::string& name : names)
      tensors.push_back({(layer < 0 ? "" : fmt::format("blk.{}.", layer)) + name + suffix,
                         shape.size() == 1 ? TensorType::F32 : type,
                         shape,
                         {}});
  }
};

// Every matrix can be masked, and has two slices of inputs.
inline ModelFile write_wide_model() {
  constexpr int64_t kHidden = kSliceInputs + 32, kHeadDim = 32;
  TinyModel model{"llama"};
  model.set({{"block_count", 2},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", kHidden / kHeadDim},
             {"attention.head_count_kv", 1}});
  model.add(-1, {"token_embd"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  for (int layer = 0; layer < 2; ++layer) {
    model.add(layer, {"attn_norm", "ffn_norm"}, {kHidden});
    model.add(layer, {"attn_k", "attn_v"}, {kHidden, kHeadDim}, TensorType::Q5_0);
    model.add(layer, {"attn_q", "ffn_gate"}, {kHidden, kHidden}, TensorType::Q4_0);
    model.add(layer, {"attn_output", "ffn_up", "ffn_down"}, {kHidden, kHidden});
  }
  return write_random_model(model.metadata, model.tensors);
}

// Attention between two Gated DeltaNet layers, and then an MTP head.
inline ModelFile write_hybrid(int vocabulary, float logit_softcap = 0) {
  constexpr int64_t kHidden = 64, kHeadDim = 32, kKey = 20, kHeads = 4, kValue = 24;
  constexpr int64_t kChannels = 4 * kKey + kHeads * kValue;
  TinyModel model{"qwen35"};
  model.set({{"block_count", 4},
             {"nextn_predict_layers", 1},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", 2},
             {"attention.head_count_kv", 1},
             {"full_attention_interval", 2},
             {"ssm.conv_kernel", 4},
             {"ssm.state_size", kKey},
             {"ssm.group_count", 2},
             {"ssm.time_step_rank", kHeads},
             {"ssm.inner_size", kHeads * kValue}});
  model.metadata.set("qwen35.final_logit_softcapping", logit_softcap);
  model.add(-1, {"token_embd"}, {kHidden, vocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  for (int layer = 0; layer < 3; ++layer) {
    model.add(layer, {"attn_norm", "post_attention_norm"}, {kHidden});
    model.add(layer, {"ffn_gate", "ffn_up", "ffn_down"}, {kHidden, kHidden});
    if (layer == 1) continue;
    model.add(layer, {"attn_qkv"}, {kHidden, kChannels});
    model.add(layer, {"attn_gate"}, {kHidden, kHeads * kValue});
    model.add(layer, {"ssm_beta", "ssm_alpha"}, {kHidden, kHeads}, TensorType::F16);
    model.add(layer, {"ssm_conv1d"}, {4, kChannels}, TensorType::F32);
    model.add(layer, {"ssm_norm"}, {kValue});
    model.add(layer, {"ssm_a", "ssm_dt.bias"}, {kHeads}, TensorType::F32, "");
    model.add(layer, {"ssm_out"}, {kHeads * kValue, kHidden});
  }
  for (const int layer : {1, 3}) {
    model.add(layer, {"attn_q"}, {kHidden, 4 * kHeadDim});
    model.add(layer, {"attn_k", "attn_v"}, {kHidden, kHeadDim});
    model.add(layer, {"attn_q_norm", "attn_k_norm"}, {kHeadDim});
    model.add(layer, {"attn_output"}, {2 * kHeadDim, kHidden});
  }
  model.add(3, {"attn_norm", "post_attention_norm", "nextn.enorm", "nextn.hnorm"}, {kHidden});
  model.add(3, {"ffn_gate", "ffn_up", "ffn_down"}, {kHidden, kHidden});
  model.add(3, {"nextn.eh_proj"}, {2 * kHidden, kHidden});
  return write_random_model(model.metadata, model.tensors);
}

inline ModelFile write_tiny_hybrid() { return write_hybrid(kTinyVocabulary); }

// Every other layer has a sliding window of 70. The last two read the KV cache of the first two. All have per-layer
// embeddings.
inline ModelFile write_tiny_windowed() {
  constexpr int64_t kHidden = 64, kHeadDim = 32, kInput = 32;
  TinyModel model{"gemma4"};
  model.set({{"block_count", 4},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", 2},
             {"attention.head_count_kv", 1},
             {"attention.sliding_window", 70},
             {"attention.shared_kv_layers", 2},
             {"embedding_length_per_layer_input", kInput}});
  model.metadata.set("gemma4.attention.sliding_window_pattern", std::vector{true, false, true, false});
  model.metadata.set("gemma4.attention.scale", 0.1f);
  model.add(-1, {"token_embd", "output"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  model.add(-1, {"per_layer_token_embd"}, {4 * kInput, kTinyVocabulary});
  model.add(-1, {"per_layer_model_proj"}, {kHidden, 4 * kInput});
  model.add(-1, {"per_layer_proj_norm"}, {kInput});
  for (int layer = 0; layer < 4; ++layer) {
    model.add(layer, {"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"}, {kHidden});
    model.add(layer, {"attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}, {kHidden, kHidden});
    model.add(layer, {"attn_k", "attn_v", "inp_gate"}, {kHidden, kHeadDim});
    model.add(layer, {"proj"}, {kInput, kHidden});
    model.add(layer, {"attn_q_norm", "attn_k_norm"}, {kHeadDim});
  }
  return write_random_model(model.metadata, model.tensors);
}

// The draft head of write_tiny_windowed().
inline ModelFile write_tiny_assistant() {
  constexpr int64_t kTargetHidden = 64, kHidden = 32, kHeadDim = 32;
  TinyModel model{"gemma4-assistant"};
  model.set({{"block_count", 2},
             {"nextn_predict_layers", 2},
             {"context_length", 2048},
             {"embedding_length", kHidden},
             {"embedding_length_out", kTargetHidden},
             {"feed_forward_length", kHidden},
             {"attention.head_count", 1},
             {"attention.sliding_window", 70}});
  model.metadata.set("gemma4-assistant.attention.sliding_window_pattern", std::vector{true, false});
  model.add(-1, {"token_embd"}, {kHidden, kTinyVocabulary});
  model.add(-1, {"output_norm"}, {kHidden});
  model.add(-1, {"nextn.pre_projection"}, {2 * kTargetHidden, kHidden});
  model.add(-1, {"nextn.post_projection"}, {kHidden, kTargetHidden});
  for (int layer = 0; layer < 2; ++layer) {
    model.add(layer, {"attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm"}, {kHidden});
    model.add(layer, {"attn_q", "attn_output", "ffn_gate", "ffn_up", "ffn_down"}, {kHidden, kHidden});
    model.add(layer, {"attn_q_norm"}, {kHeadDim});
  }
  return write_random_model(model.metadata, model.tensors);
}

// The two whose sequences have a state, and which have draft heads.
inline const std::array<ModelFile, 2>& tiny_stateful() {
  static const std::array<ModelFile, 2> files = {write_tiny_hybrid(), write_tiny_windowed()};
  return files;
}

inline const ModelFile& tiny_wide_model() {
  static const ModelFile file = write_wide_model();
  return file;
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
