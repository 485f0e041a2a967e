// A folder of safetensors, seen as GGUF would have it: its keys, and its tensors under GGUF's names.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/safetensors.h"
#include "runtime/hub/model_config.h"
#include "runtime/hub/model_folder.h"
#include "runtime/hub/vocabulary_converter.h"

namespace ix {

struct SourceTensor : Tensor {
  int64_t interleaved_head = 0;  // the rows of a head, if GGUF wants each head's two halves interleaved
};

class SafetensorsModel {
 public:
  SafetensorsModel(const ModelFolder& folder, const std::string& name)
      : config_(folder.config()), folder_name_(folder.path().string()), metadata_(config_.metadata()) {
    for (const std::string& file : folder.weight_files()) open(folder, file);
    collect_tensors();
    metadata_.set("general.type", "model");
    metadata_.set("general.name", name);
    VocabularyConverter(folder, config_.json(), config_.size(Extent::Vocabulary), metadata_).convert();
    describe_sampling(folder.json("generation_config.json"));
  }
  SafetensorsModel(const SafetensorsModel&) = delete;

  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::vector<SourceTensor>& tensors() const { return tensors_; }

 private:
  void open(const ModelFolder& folder, const std::string& file) {
    if (!folder.has(file)) fail("{} has no {}; download the model's safetensors weights", folder_name_, file);
    const std::filesystem::path path = folder.path() / file;
    for (const Tensor& tensor : SafetensorsParser(files_.emplace_back(path).bytes(), path.string()).parse()) {
      if (tensor.name.ends_with("rotary_emb.inv_freq")) continue;  // older checkpoints store this derived table
      if (!unclaimed_.emplace(tensor.name, tensor).second)
        fail("{} repeats tensor {} of another shard; download the shards again", path.string(), tensor.name);
    }
  }

  void collect_tensors() {
    if (const std::vector<float>& divisors = config_.rope_divisors(); !divisors.empty()) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(divisors.data()), divisors.size() * sizeof(float));
      tensors_.push_back({{"rope_freqs.weight", TensorType::F32, {std::ssize(divisors)}, bytes}});
    }
    claim(kEmbedding);
    for (uint32_t layer = 0; layer < config_.layers(); ++layer)
      for (const TensorRole& role : kLayerRoles)
        if (role.columns != Extent::Head || config_.family().has_head_norms)
          claim(role, fmt::format("model.layers.{}.", layer), fmt::format("blk.{}.", layer));
    claim(kOutputNorm);
    if (!config_.ties_embeddings() || unclaimed_.contains("lm_head.weight")) claim(kOutput);
    if (!unclaimed_.empty())
      fail("{} holds tensor {}, which its config.json does not call for; use the model's own config.json", folder_name_,
           unclaimed_.begin()->first);
  }

  // Takes the role's weight, and the bias that a layer's matrix may have.
  void claim(const TensorRole& role, const std::string& source_prefix = "", const std::string& gguf_prefix = "") {
    const std::string source = source_prefix + std::string(role.source), gguf = gguf_prefix + std::string(role.gguf);
    const int64_t columns = config_.size(role.columns), rows = config_.size(role.rows);
    const int64_t head = role.rotated && config_.family().interleaves_rope ? config_.size(Extent::Head) : 0;
    if (role.rows == Extent::None) return take(source + ".weight", gguf + ".weight", {columns}, head);
    take(source + ".weight", gguf + ".weight", {columns, rows}, head);
    if (!source_prefix.empty() && unclaimed_.contains(source + ".bias"))
      take(source + ".bias", gguf + ".bias", {rows}, head);
  }

  void take(const std::string& source, const std::string& gguf, const std::vector<int64_t>& shape, int64_t head) {
    const auto node = unclaimed_.extract(source);
    if (node.empty()) fail("{} lacks tensor {}; download all of the model's files again", folder_name_, source);
    const Tensor& found = node.mapped();
    if (found.shape != shape)
      fail("tensor {} of {} is [{}], but config.json makes it [{}]; use the model's own config.json", source,
           folder_name_, fmt::join(found.shape.rbegin(), found.shape.rend(), ", "),
           fmt::join(shape.rbegin(), shape.rend(), ", "));
    tensors_.push_back({{gguf, found.type, shape, found.data}, head});
  }

  void describe_sampling(const JsonFile& generation) {
    constexpr std::pair<const char*, const char*> kKeys[] = {
        {"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}, {"repetition_penalty", "penalty_repeat"}};
    for (const auto& [key, gguf_key] : kKeys)
      if (const auto value = generation.find<float>(key))
        metadata_.set(fmt::format("general.sampling.{}", gguf_key), *value);
    if (generation["top_k"].is_number_unsigned())  // -1 stands for none
      metadata_.set("general.sampling.top_k", generation.require<int32_t>(generation.root(), "top_k"));
  }

  ModelConfig config_;
  std::string folder_name_;
  Metadata metadata_;
  std::vector<MappedFile> files_;
  std::map<std::string, Tensor> unclaimed_;
  std::vector<SourceTensor> tensors_;
};

}  // namespace ix
