// Other writers' spellings become llama.cpp's.
#include "runtime/model/gguf/normalize.h"

#include <gtest/gtest.h>

#include "runtime/model/gguf/known_keys.h"

namespace ix::testing::normalize_test {

Gguf assistant_file(const std::string& architecture, const std::vector<std::string>& tensors, bool has_clusters) {
  Gguf file;
  file.metadata.set("general.architecture", architecture);
  file.metadata.set(architecture + ".block_count", 4u);
  file.metadata.set(architecture + ".use_ordered_embeddings", has_clusters);
  file.metadata.set(architecture + ".centroid_top_k", 32u);
  for (const std::string& name : tensors) file.tensors.push_back({name, TensorType::F32, {1}, {}});
  return file;
}

TEST(NormalizeAssistant, RenamesWhatIkLlamaCppWrites) {
  Gguf file = assistant_file(
      "gemma4_mtp",
      {"mtp_pre_proj.weight", "mtp_post_proj.weight", "mtp_centroids.weight", "mtp_token_ordering.weight"}, true);
  file.metadata.set("gemma4_mtp.backbone_embedding_length", 1536u);
  file.metadata.set("gemma4_mtp.centroid_count", 2048u);
  const ModelHeader header = normalize_header(file);
  EXPECT_EQ(header.architecture(), "gemma4-assistant");
  EXPECT_NO_THROW(KeyChecker(header.metadata).check());
  EXPECT_EQ(header.find<int>("embedding_length_out"), 1536);
  EXPECT_EQ(header.find<int>("nextn_predict_layers"), 4);
  EXPECT_EQ(header.find<int>("attention.shared_kv_layers"), 4);
  EXPECT_EQ(header.find<int>("centroid_top_k"), 32);
  EXPECT_EQ(header.tensors.at("nextn.pre_projection.weight")->name, "mtp_pre_proj.weight");
  EXPECT_EQ(header.tensors.at("nextn.post_projection.weight")->name, "mtp_post_proj.weight");
  EXPECT_EQ(header.tensors.at("masked_embd_centroids.weight")->name, "mtp_centroids.weight");
  EXPECT_EQ(header.tensors.at("masked_embd_ordering")->name, "mtp_token_ordering.weight");
}

TEST(NormalizeAssistant, RenamesTheClustersThatIkLlamaCppReads) {
  Gguf file = assistant_file("gemma4-assistant", {"mtp.centroids.weight", "mtp.token_ordering.weight"}, true);
  file.metadata.set("gemma4-assistant.n_centroids", 2048u);
  const ModelHeader header = normalize_header(file);
  EXPECT_NO_THROW(KeyChecker(header.metadata).check());
  EXPECT_EQ(header.tensors.at("masked_embd_centroids.weight")->name, "mtp.centroids.weight");
  EXPECT_EQ(header.tensors.at("masked_embd_ordering")->name, "mtp.token_ordering.weight");
}

TEST(NormalizeAssistant, RenamesWhatOtherForksWrite) {
  Gguf file = assistant_file("gemma4_assistant", {"mtp.pre_projection.weight", "mtp.post_projection.weight"}, true);
  file.metadata.set("gemma4_assistant.n_embd_backbone", 1536u);
  file.metadata.set("gemma4_assistant.attention.k_eq_v", false);
  file.metadata.set("gemma4_assistant.requires_target_arch", "gemma4");
  const ModelHeader header = normalize_header(file);
  EXPECT_NO_THROW(KeyChecker(header.metadata).check());
  EXPECT_EQ(header.find<int>("embedding_length_out"), 1536);
  EXPECT_EQ(header.tensors.at("nextn.pre_projection.weight")->name, "mtp.pre_projection.weight");
  EXPECT_EQ(header.tensors.at("nextn.post_projection.weight")->name, "mtp.post_projection.weight");
}

TEST(NormalizeAssistant, DropsClustersThatAreTurnedOff) {
  const Gguf file = assistant_file("gemma4_mtp", {"mtp_centroids.weight", "mtp_token_ordering.weight"}, false);
  const ModelHeader header = normalize_header(file);
  EXPECT_TRUE(header.tensors.empty());
  EXPECT_FALSE(header.has("centroid_top_k"));
}

TEST(NormalizeMtp, DropsTheExtraLmHeadOfIkLlamaCpp) {
  const Gguf file = assistant_file("qwen35", {"output.weight", "output_extra.weight"}, false);
  const ModelHeader header = normalize_header(file);
  EXPECT_EQ(header.tensors.size(), 1);
  EXPECT_TRUE(header.tensors.contains("output.weight"));
}

Gguf file_with_pre_tokenizer(const std::string& architecture, const char* name) {
  Gguf file;
  file.metadata.set("general.architecture", architecture);
  file.metadata.set("tokenizer.ggml.pre", name);
  return file;
}

TEST(NormalizeOllama, GivesNemotronItsPreTokenizer) {
  Gguf file = file_with_pre_tokenizer("nemotron_h_omni", "default");
  file.metadata.set("nemotron_h_omni.expert_count", 128u);
  const ModelHeader header = normalize_header(file);
  EXPECT_EQ(header.architecture(), "nemotron_h_moe");
  EXPECT_EQ(header.metadata.find<std::string_view>("tokenizer.ggml.pre"), "tekken");
  EXPECT_EQ(header.metadata.find<bool>("tokenizer.ggml.add_bos_token"), false);
}

TEST(NormalizeOllama, GivesOlmoItsPreTokenizerAndOneMscale) {
  Gguf file = file_with_pre_tokenizer("olmo3", "llama-bpe");
  file.metadata.set("olmo3.rope.scaling.factor", 8.0f);
  file.metadata.set("olmo3.rope.scaling.attn_factor", 1.2079442f);
  const ModelHeader header = normalize_header(file);
  EXPECT_EQ(header.architecture(), "olmo2");
  EXPECT_EQ(header.metadata.find<std::string_view>("tokenizer.ggml.pre"), "dbrx");
  EXPECT_FALSE(header.has("rope.scaling.attn_factor"));
}

TEST(NormalizeOllama, KnowsEmbeddingGemmaByItsDenseLayers) {
  Gguf file = file_with_pre_tokenizer("gemma3", "default");
  for (const char* name : {"dense.0.weight", "dense.1.weight", "norm.weight"})
    file.tensors.push_back({name, TensorType::F32, {1}, {}});
  const ModelHeader header = normalize_header(file);
  EXPECT_EQ(header.architecture(), "gemma-embedding");
  for (const char* name : {"dense_2.weight", "dense_3.weight", "output_norm.weight"})
    EXPECT_NE(header.tensor(name), nullptr) << name;
}

}  // namespace ix::testing::normalize_test
