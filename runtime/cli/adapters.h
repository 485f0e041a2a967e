// Opens the LoRA adapters that --lora or a Modelfile names.
#pragma once

#include "runtime/cli/commands/trust.h"
#include "runtime/cli/locate.h"
#include "runtime/convert/peft_adapter.h"

namespace ix {

// `model` is the base model's metadata. `trusted` is --trust's files of keys.
inline LoraAdapter open_adapter(const std::filesystem::path& path, const Metadata& model,
                                const std::vector<std::string>& trusted) {
  const bool is_in_folder = path.filename() == PeftReader::kWeights || path.filename() == ModelFolder::kAdapterConfig;
  if (is_in_folder || std::filesystem::is_directory(path)) {
    if (!trusted.empty())
      fail("only a GGUF adapter can be signed; merge {} with `convert --lora`, and sign that", path.string());
    return PeftReader::read(ModelFolder(is_in_folder ? std::filesystem::absolute(path).parent_path() : path), model);
  }
  const MappedFile file(path);
  if (!trusted.empty()) Signature({&file, 1}).verify(trusted);
  return LoraAdapter::from_gguf(GgufParser(file.bytes(), path.string()).parse(), path.string(),
                                model.require<std::string_view>("general.architecture"));
}

inline std::vector<ScaledAdapter> open_adapters(const Options& options, const Metadata& model) {
  std::vector<ScaledAdapter> adapters;
  adapters.reserve(options.adapters.size());
  for (const AdapterSource& source : options.adapters)
    adapters.push_back(
        {std::make_shared<LoraAdapter>(open_adapter(source.path, model, options.model.trusted)), source.scale});
  return adapters;
}

// An Ollama model's adapters are a part of its weights, also for the commands that leave its Modelfile alone.
inline Options with_own_adapters(Options options) {
  const std::optional<LocalModel> model = find_local_model(options.model);
  if (!model || !model->manifest) return options;
  std::vector<AdapterSource> own;
  for (const std::filesystem::path& blob : model->manifest->adapters()) own.push_back({blob.string()});
  options.adapters.insert(options.adapters.begin(), own.begin(), own.end());
  return options;
}

inline Options with_adapters(Options options) {
  if (options.adapters.empty()) return options;
  options.model.located = locate_model(options).string();
  options.load.adapters = open_adapters(options, ModelFile(options.model.located).metadata());
  return options;
}

}  // namespace ix
