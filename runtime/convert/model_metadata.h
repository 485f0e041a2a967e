// All the GGUF metadata of a Transformers folder: hyperparameters, vocabulary, pooling and sampling defaults.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "runtime/convert/config/hparams.h"
#include "runtime/convert/model_folder.h"
#include "runtime/convert/vocab/vocab_converter.h"
#include "runtime/model/config.h"
#include "runtime/model/gguf/normalize.h"
#include "runtime/model/heads/classifier.h"

namespace ix {

class ModelMetadata {
 public:
  // A linear layer that sentence-transformers applies after the pooling.
  struct DenseModule {
    ModelFolder folder;
    std::string gguf_name;
    uint32_t inputs, outputs;
  };

  // Reads no weights. Fails if the model cannot be converted, or if the engine would refuse the result.
  explicit ModelMetadata(const ModelFolder& folder) : hparams_(folder.config()), metadata_(hparams_.metadata()) {
    if (hparams_.is_reranker()) write_reranker(folder);
    has_pooling_ = hparams_.is_reranker() || write_pooling(folder);
    require_runnable();
    metadata_.set("general.type", "model");
    VocabConverter(folder, hparams_.json(), hparams_.size(Dim::Vocab), metadata_).convert();
    write_sampling_defaults(folder.json("generation_config.json"));
    // llama.cpp sizes a model's input by this.
    const size_t deepstack = JsonFile::member(folder.config()["vision_config"], "deepstack_visual_indexes").size();
    if (deepstack > 0)
      KeyWriter{metadata_, hparams_.family().architecture}("n_deepstack_layers", static_cast<uint32_t>(deepstack));
  }

  [[nodiscard]] const Hparams& hparams() const { return hparams_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  [[nodiscard]] bool has_pooling() const { return has_pooling_; }
  [[nodiscard]] const std::vector<DenseModule>& dense_modules() const { return dense_modules_; }

 private:
  // The vocabulary is allocated before any tensor's shape confirms its size. The largest real ones are a tenth of this.
  static constexpr int64_t kMaxVocabSize = 1 << 22;

  void require_runnable() const {
    if (hparams_.size(Dim::Vocab) > kMaxVocabSize)
      hparams_.json().invalid("vocab_size", fmt::format("at most {}", kMaxVocabSize));
    if (hparams_.family().is_assistant()) return;  // it runs only with its target
    try {
      const Config engine_config(normalize_header({.metadata = metadata_, .tensors = {}}).metadata, {});
    } catch (const Error& error) {
      // The error's own advice is meant for a GGUF file.
      fail("{} describes a model that cannot be run: {}; use another model", hparams_.json().name(), cause_of(error));
    }
  }

  // sentence-transformers has kept the function that makes a score of the logit in three places.
  void write_reranker(const ModelFolder& folder) {
    KeyWriter{metadata_, hparams_.family().architecture}("pooling_type", static_cast<uint32_t>(Pooling::Rank));
    const JsonFile& config = hparams_.json();
    std::optional<std::string> function = folder.json(ModelFolder::kCrossEncoder).find<std::string>("activation_fn");
    if (!function) function = config.find<std::string>(config["sentence_transformers"], "activation_fn");
    if (!function) function = config.find<std::string>("sbert_ce_default_activation_function");
    if (function && function->ends_with(".Identity")) metadata_.set(kScoresAreLogitsKey, true);
  }

  // Reads the files of sentence-transformers. False if there is no pooling, or if more than a normalization follows it.
  bool write_pooling(const ModelFolder& folder) {
    const JsonFile modules("{\"list\": " + (folder.has("modules.json") ? folder.read("modules.json") : "[]") + "}",
                           (folder.path() / "modules.json").string());
    const JsonFile pooling = folder.json(ModelFolder::kPooling);
    const bool has_dense_modules = read_dense_modules(folder, modules["list"]);
    const auto is_plain = [&](const JsonFile::Node& module) {
      const auto type = modules.require<std::string>(module, "type");
      if (type.ends_with("Dense")) return has_dense_modules;
      return type.ends_with("Transformer") || type.ends_with("Pooling") || type.ends_with("Normalize");
    };
    // In the order of GGUF's pooling_type, which counts from 1.
    constexpr std::pair<const char*, const char*> kModes[] = {{"mean", "pooling_mode_mean_tokens"},
                                                              {"cls", "pooling_mode_cls_token"},
                                                              {"lasttoken", "pooling_mode_lasttoken"}};
    const auto mode = std::ranges::find_if(kModes, [&](const auto& each) {
      return pooling["pooling_mode"] == each.first || pooling[each.second] == JsonFile::Node(true);
    });
    if (mode != std::end(kModes) && std::all_of(modules["list"].begin(), modules["list"].end(), is_plain)) {
      KeyWriter{metadata_, hparams_.family().architecture}("pooling_type", static_cast<uint32_t>(1 + mode - kModes));
      return true;
    }
    if (hparams_.is_encoder() && !modules["list"].empty())
      fail("{} asks for more than mean, CLS or last-token pooling, which cannot be converted; use another model",
           modules.name());
    return false;
  }

  // GGUF has a place for EmbeddingGemma's two only: right after the pooling, with no bias and no activation.
  bool read_dense_modules(const ModelFolder& folder, const JsonFile::Node& modules) {
    const auto is_dense = [](const JsonFile::Node& module) {
      return JsonFile::member(module, "type").dump().ends_with("Dense\"");
    };
    if (hparams_.family().architecture != "gemma-embedding" || !modules.is_array() ||
        std::count_if(modules.begin(), modules.end(), is_dense) != 2)
      return false;
    const KeyWriter set{metadata_, hparams_.family().architecture};
    auto width = static_cast<uint32_t>(hparams_.size(Dim::Hidden));
    for (const size_t index : {2, 3}) {
      const std::string path = fmt::format("{}_Dense", index), name = fmt::format("dense_{}", index);
      if (index >= modules.size() || JsonFile::member(modules[index], "path") != path) return false;
      const JsonFile config = folder.json(path + "/config.json");
      if (!config.require<std::string>(config.root(), "activation_function").ends_with(".Identity")) return false;
      const auto outputs = config.require<uint32_t>(config.root(), "out_features");
      set(name + "_feat_in", width);
      set(name + "_feat_out", outputs);
      dense_modules_.push_back({ModelFolder(folder.path() / path), name, width, outputs});
      width = outputs;
    }
    return width == hparams_.size(Dim::Hidden);
  }

  void write_sampling_defaults(const JsonFile& generation) {
    constexpr std::pair<const char*, const char*> kKeys[] = {
        {"temperature", "temp"}, {"top_p", "top_p"}, {"min_p", "min_p"}, {"repetition_penalty", "penalty_repeat"}};
    for (const auto& [key, gguf_key] : kKeys)
      if (const auto value = generation.find<float>(key))
        metadata_.set(fmt::format("general.sampling.{}", gguf_key), *value);
    if (generation["top_k"].is_number_unsigned())  // -1 stands for none
      metadata_.set("general.sampling.top_k", generation.require<int32_t>(generation.root(), "top_k"));
  }

  Hparams hparams_;
  Metadata metadata_;
  std::vector<DenseModule> dense_modules_;
  bool has_pooling_ = false;
};

}  // namespace ix
