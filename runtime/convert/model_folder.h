// A model folder as Transformers' save_pretrained() writes it, or as a hub snapshot has it.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/json_file.h"
#include "runtime/platform/files.h"

namespace ix {

// `evidence` is the file or tensor that shows it to be an adapter.
[[noreturn]] inline void refuse_adapter(std::string_view where, std::string_view evidence) {
  fail(
      "{} holds a LoRA or other adapter that is not merged ({}); give it to --lora and its base model to -m, or "
      "use a merged release",
      where, evidence);
}

class ModelFolder {
 public:
  static constexpr std::string_view kWeights = "model.safetensors", kWeightIndex = "model.safetensors.index.json";
  static constexpr std::string_view kPooling = "1_Pooling/config.json", kAdapterConfig = "adapter_config.json";
  static constexpr std::string_view kHadamardConfig = "hadamard_packing.json";
  static constexpr std::string_view kCrossEncoder = "config_sentence_transformers.json";
  static constexpr std::string_view kProcessor = "processor_config.json", kImageProcessor = "preprocessor_config.json";
  static constexpr std::string_view kProcessorTemplate = "chat_template.json";
  // Everything that a conversion reads, apart from the model's own weights.
  static constexpr std::string_view kMetadataFiles[] = {"config.json",
                                                        "generation_config.json",
                                                        "tokenizer.json",
                                                        "tokenizer.model",
                                                        "added_tokens.json",
                                                        "tokenizer_config.json",
                                                        "chat_template.jinja",
                                                        "tiktoken.model",
                                                        kWeightIndex,
                                                        "modules.json",
                                                        kPooling,
                                                        "2_Dense/config.json",
                                                        "2_Dense/model.safetensors",
                                                        "3_Dense/config.json",
                                                        "3_Dense/model.safetensors",
                                                        kAdapterConfig,
                                                        kHadamardConfig,
                                                        kCrossEncoder,
                                                        kProcessor,
                                                        kImageProcessor,
                                                        kProcessorTemplate};

  explicit ModelFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // `path` is the folder or its model.safetensors. Empty for any other path.
  static std::optional<ModelFolder> at(const std::filesystem::path& path) {
    std::error_code absent;
    if (std::filesystem::is_directory(path, absent)) return ModelFolder(path);
    if (path.filename() != kWeights) return std::nullopt;
    return ModelFolder(std::filesystem::absolute(path).parent_path());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string name() const { return std::filesystem::canonical(path_).filename().string(); }
  [[nodiscard]] bool has(std::string_view file) const { return std::filesystem::exists(path_ / file); }

  [[nodiscard]] std::string read(std::string_view file) const {
    const MappedFile mapped(path_ / file);
    if (mapped.bytes().size() > kMaxMetadataBytes)
      fail("{} is larger than {} MB; check that it is the right file", (path_ / file).string(),
           kMaxMetadataBytes / 1'000'000);
    std::string text(mapped.bytes().begin(), mapped.bytes().end());
    if (text.starts_with("version https://git-lfs"))
      fail("{} is a Git LFS pointer; run `git lfs pull` or use -hf", (path_ / file).string());
    return text;
  }

  // An absent file reads as an empty object.
  [[nodiscard]] JsonFile json(std::string_view file) const {
    return {has(file) ? read(file) : "{}", (path_ / file).string()};
  }

  [[nodiscard]] JsonFile config() const {
    if (holds_adapter()) refuse_adapter(path_.string(), kAdapterConfig);
    if (has(kHadamardConfig))
      fail("{} holds rotated weights ({}), which cannot be converted; use a release of this model that is not rotated",
           path_.string(), kHadamardConfig);
    if (!has("config.json"))
      fail("{} has no config.json; give a .gguf file or a folder that Transformers saved", path_.string());
    return json("config.json");
  }

  // As in Transformers, model.safetensors takes precedence over an index of shards.
  [[nodiscard]] bool is_sharded() const { return has(kWeightIndex) && !has(kWeights); }

  [[nodiscard]] JsonFile weight_index() const {
    JsonFile index = json(kWeightIndex);
    if (!index["weight_map"].is_object()) index.invalid("weight_map", "an object");
    return index;
  }

  [[nodiscard]] std::set<std::string> weight_files() const {
    if (!is_sharded()) return {std::string(kWeights)};
    const JsonFile index = weight_index();
    std::set<std::string> files;
    for (const auto& file : index["weight_map"]) files.insert(index.as<std::string>(file, "each entry of weight_map"));
    for (const std::string& file : files)
      if (file.find('/') != std::string::npos || !os::is_ordinary_path(file) || !file.ends_with(".safetensors"))
        index.invalid("each entry of weight_map", "the name of a .safetensors file in the same folder");
    return files;
  }

 private:
  static constexpr size_t kMaxMetadataBytes = 100'000'000;

  // Transformers applies an adapter even if full weights lie beside it. But adapter_config.json without the adapter's
  // weights is only left over from a merge.
  [[nodiscard]] bool holds_adapter() const {
    if (!has(kAdapterConfig)) return false;
    const bool has_whole_model =
        std::ranges::all_of(weight_files(), [&](const std::string& file) { return has(file); });
    return !has_whole_model || has("adapter_model.safetensors") || has("adapter_model.bin");
  }

  std::filesystem::path path_;
};

}  // namespace ix
