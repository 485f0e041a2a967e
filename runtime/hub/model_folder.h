// The files of a model as Transformers saves it.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "core/json_file.h"
#include "runtime/platform/files.h"

namespace ix {

class ModelFolder {
 public:
  static constexpr std::string_view kWeights = "model.safetensors", kWeightIndex = "model.safetensors.index.json";
  static constexpr std::string_view kPooling = "1_Pooling/config.json";
  // Everything that a conversion reads, apart from the weights.
  static constexpr std::string_view kDescriptions[] = {"config.json",
                                                       "generation_config.json",
                                                       "tokenizer.json",
                                                       "tokenizer.model",
                                                       "added_tokens.json",
                                                       "tokenizer_config.json",
                                                       "chat_template.jinja",
                                                       "tiktoken.model",
                                                       kWeightIndex,
                                                       "modules.json",
                                                       kPooling};

  explicit ModelFolder(std::filesystem::path path) : path_(std::move(path)) {}

  // The folder that `path` is, or whose weights it names.
  static std::optional<ModelFolder> at(const std::filesystem::path& path) {
    std::error_code absent;
    if (std::filesystem::is_directory(path, absent)) return ModelFolder(path);
    if (path.filename() != kWeights) return std::nullopt;
    return ModelFolder(std::filesystem::absolute(path).parent_path());
  }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::string name() const { return std::filesystem::canonical(path_).filename(); }
  [[nodiscard]] bool has(std::string_view file) const { return std::filesystem::exists(path_ / file); }

  [[nodiscard]] std::string read(std::string_view file) const {
    const MappedFile mapped(path_ / file);
    if (mapped.bytes().size() > kMaxDescriptionBytes)
      fail("{} is larger than {} MB; check that it is the right file", (path_ / file).string(),
           kMaxDescriptionBytes / 1'000'000);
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
    if (!has("config.json"))
      fail("{} has no config.json; give a .gguf file or a folder that Transformers saved", path_.string());
    return json("config.json");
  }

  // As in Transformers, a whole file wins over an index of shards.
  [[nodiscard]] std::set<std::string> weight_files() const {
    if (has(kWeights) || !has(kWeightIndex)) return {std::string(kWeights)};
    const JsonFile index = json(kWeightIndex);
    std::set<std::string> files;
    for (const auto& file : index["weight_map"]) files.insert(index.as<std::string>(file, "each entry of weight_map"));
    for (const std::string& file : files)
      if (file.find('/') != std::string::npos || !file.ends_with(".safetensors"))
        index.invalid("each entry of weight_map", "the name of a .safetensors file in the same folder");
    return files;
  }

 private:
  static constexpr size_t kMaxDescriptionBytes = 100'000'000;

  std::filesystem::path path_;
};

}  // namespace ix
