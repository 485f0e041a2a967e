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
    collect_tensors(describe_pooling(folder));
    metadata_.set("general.type", "model");
    metadata_.set("general.name", name);
    VocabularyConverter(folder, config_.json(), config_.size(Extent::Vocabulary), metadata_).convert();
    describe_sampling(folder.json("generation_config.json"));
  }
  SafetensorsModel(const SafetensorsModel&) = delete;

  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] const std::vector<SourceTensor>& tensors() const { return tensors_; }

 private:
  void collect_tensors(bool embeds) {
    for (const auto& [name, divisors] : config_.rope_divisors()) {
      const std::span bytes(reinterpret_cast<const uint8_t*>(divisors.data()), divisors.size() * sizeof(float));
      tensors_.push_back(SourceTensor::whole({name, TensorType::F32, {std::ssize(divisors)}, bytes}));
    }
    const Family& family = config_.family();
    const std::string root(checkpoint_.has_any(std::string(family.layers)) ? "" : family.root);
    const auto source_prefix = [&](uint64_t layer) { return fmt::format("{}{}{}.", root, family.layers, layer); };
    TensorCutter ends(config_, checkpoint_, tensors_, root);
    ends.cut_all(roles::kBeforeLayers, config_.end_parts());
    for (uint32_t layer = 0; layer < config_.layers(); ++layer) {
      TensorCutter(config_, checkpoint_, tensors_, source_prefix(layer), layer)
          .cut_all(roles::kLayer, config_.parts(layer));
      // Gemma 4 is published with these even where it never uses them.
      for (const char* unused : {"self_attn.k_", "self_attn.v_"})
        if (config_.layer_settings().shares_keys(layer)) checkpoint_.skip_all(source_prefix(layer) + unused);
    }
    for (uint64_t extra = 0; extra < config_.prediction_layers(); ++extra)
      checkpoint_.skip_all(source_prefix(config_.layers() + extra));
    ends.cut_all(roles::kAfterLayers, config_.end_parts());
    if (!(config_.ties_embeddings() || config_.is_encoder() || embeds) || checkpoint_.has("lm_head.weight"))
      TensorCutter(config_, checkpoint_, tensors_).cut(roles::kOutput);
    checkpoint_.check_all_taken();
  }

  // From the files of sentence-transformers. False if there is no pooling, or more after it than a normalization.
  bool describe_pooling(const ModelFolder& folder) {
    const JsonFile modules("{\"list\": " + (folder.has("modules.json") ? folder.read("modules.json") : "[]") + "}",
                           (folder.path() / "modules.json").string());
    const JsonFile pooling = folder.json(ModelFolder::kPooling);
    const auto is_plain = [&](const JsonFile::Node& module) {
      const auto type = modules.require<std::string>(module, "type");
      return type.ends_with("Transformer") || type.ends_with("Pooling") || type.ends_with("Normalize");
    };
    constexpr std::pair<const char*, const char*> kModes[] = {{"mean", "pooling_mode_mean_tokens"},
                                                              {"cls", "pooling_mode_cls_token"},
                                                              {"lasttoken", "pooling_mode_lasttoken"}};
    const auto mode = std::ranges::find_if(kModes, [&](const auto& each) {
      return pooling["pooling_mode"] == each.first || pooling[each.second] == JsonFile::Node(true);
    });
    if (mode != std::end(kModes) && std::all_of(modules["list"].begin(), modules["list"].end(), is_plain)) {
      KeyWriter{metadata_, config_.family().architecture}("pooling_type", static_cast<uint32_t>(1 + mode - kModes));
      return true;
    }
    if (config_.is_encoder() && !modules["list"].empty())
      fail("{} asks for more than mean, CLS or last-token pooling, which cannot be converted; use another model",
           modules.name());
    return false;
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
