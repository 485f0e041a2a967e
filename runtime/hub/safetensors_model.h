// A folder of safetensors, seen as GGUF would have it: its keys, and its tensors under GGUF's names.
#pragma once

#include <string>
#include <vector>

#include "runtime/hub/checkpoint.h"
#include "runtime/hub/model_config.h"
#include "runtime/hub/model_folder.h"
#include "runtime/hub/tensor_cutter.h"
#include "runtime/hub/vocabulary_converter.h"

namespace ix {

class SafetensorsModel {
 public:
  SafetensorsModel(const ModelFolder& folder, const std::string& name)
      : config_(folder.config()), checkpoint_(folder, config_.json()), metadata_(config_.metadata()) {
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
  void collect_tensors() {
    for (const auto& [name, divisors] : config_.rope_divisors()) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(divisors.data()), divisors.size() * sizeof(float));
      tensors_.push_back(SourceTensor::whole({name, TensorType::F32, {std::ssize(divisors)}, bytes}));
    }
    const auto source_prefix = [](uint64_t layer) { return fmt::format("model.layers.{}.", layer); };
    TensorCutter ends(config_, checkpoint_, tensors_);
    ends.cut(roles::kEmbedding);
    for (uint32_t layer = 0; layer < config_.layers(); ++layer)
      TensorCutter(config_, checkpoint_, tensors_, source_prefix(layer), fmt::format("blk.{}.", layer))
          .cut_layer(config_.parts(layer));
    for (uint64_t extra = 0; extra < config_.prediction_layers(); ++extra)
      checkpoint_.skip_all(source_prefix(config_.layers() + extra));
    ends.cut(roles::kOutputNorm);
    if (!config_.ties_embeddings() || checkpoint_.has("lm_head.weight")) ends.cut(roles::kOutput);
    checkpoint_.check_all_taken();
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
  Checkpoint checkpoint_;
  Metadata metadata_;
  std::vector<SourceTensor> tensors_;
};

}  // namespace ix
