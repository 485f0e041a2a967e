// The readers that a server of many models adds: presets, models' names, Ollama's manifests and LoRA adapters.
#pragma once

#include "runtime/cli/options/ini_file.h"
#include "runtime/convert/peft_adapter.h"
#include "runtime/hub/model_names.h"
#include "runtime/hub/ollama_manifest.h"
#include "runtime/model/model.h"
#include "runtime/protocol/duration.h"
#include "tests/fuzz/checks.h"

namespace ix::fuzz {

inline void presets(const std::string& input) {
  if (const std::optional<KeepAlive> time = parse_duration(input)) require(!std::isnan(time->count()));
  for (const IniSection& section : parse_ini(input, "input"))
    for (const auto& [key, value] : section.settings) require(!key.empty() && value.find('\n') == std::string::npos);
}

// Neither a name nor a manifest may lead outside the store.
inline void names(const std::string& input) {
  if (input.starts_with('{')) {
    const OllamaManifest manifest("store", input, "input");
    for (const auto& [path, size] : manifest.blobs()) require(path.lexically_normal().parent_path() == "store/blobs");
    std::ignore = manifest.adapters();
    return;
  }
  static const ModelNames known({"qwen3:4b", "me/qwen3:latest", "Org/Model-GGUF/model-Q4_0.gguf", "Org/Model", "a"});
  std::ignore = known.suggestion(input);
  std::ignore = known.find(input, NameMatch::Words);
  const OllamaName name(input);
  const std::filesystem::path path = name.path().lexically_normal();
  require(std::distance(path.begin(), path.end()) == 4 && *path.begin() == OllamaName::kHost);
  require(OllamaName(name.text()).path() == name.path());
}

// A GGUF adapter, or PEFT's: its configuration on one line, and then its weights.
inline void adapters(const std::string& input) {
  if (input.starts_with(kGgufMagic)) {
    std::ignore = LoraAdapter::from_gguf(GgufParser(bytes_of(input), "input").parse(), "input", "llama").bytes();
    return;
  }
  const size_t weights_at = input.find('\n') + 1;
  const std::string weights = input.substr(weights_at);
  const std::vector<StoredTensor> tensors = SafetensorsParser(bytes_of(weights), "input").parse();
  static const ModelFile llama("../model.gguf"), hybrid("../hybrid.gguf");
  const Metadata& model = (weights_at % 2 == 0 ? llama : hybrid).metadata();
  std::ignore = PeftReader(JsonFile(input.substr(0, weights_at), "input"), model, "input").read(tensors).bytes();
}

}  // namespace ix::fuzz
