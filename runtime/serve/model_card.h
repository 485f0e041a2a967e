// What Ollama's clients are told of a model, in /api/tags, /api/ps and /api/show.
#pragma once

#include <map>
#include <mutex>

#include "runtime/protocol/ollama.h"
#include "runtime/serve/served_models.h"
#include "runtime/session/infill.h"

namespace ix {

// By general.file_type, which is llama.cpp's llama_ftype.
inline std::string quantization_name(const Metadata& metadata) {
  std::string_view names =
      "F32 F16 Q4_0 Q4_1 - - - Q8_0 Q5_0 Q5_1 Q2_K Q3_K_S Q3_K_M Q3_K_L Q4_K_S Q4_K_M Q5_K_S Q5_K_M Q6_K IQ2_XXS "
      "IQ2_XS Q2_K_S IQ3_XS IQ3_XXS IQ1_S IQ4_NL IQ3_S IQ3_M IQ2_S IQ2_M IQ4_XS IQ1_M BF16 - - - TQ1_0 TQ2_0 MXFP4 "
      "NVFP4";
  for (int64_t type = metadata.get<int64_t>("general.file_type", -1); !names.empty(); --type)
    if (const std::string_view name = take_name(names); type == 0 && name != "-") return std::string(name);
  return "unknown";
}

inline Json model_details(const ModelOutline& model) {
  const Metadata& stored = model.stored_metadata;
  const std::string family(stored.require<std::string_view>("general.architecture"));
  const auto count = static_cast<double>(model.parameters);
  return {{"parent_model", ""},
          {"format", model.format},
          {"family", family},
          {"families", {family}},
          {"parameter_size", count >= 1e9 ? fmt::format("{:.1f}B", count / 1e9) : fmt::format("{:.2f}M", count / 1e6)},
          {"quantization_level", quantization_name(stored)},
          {"context_length", stored.get<int64_t>(family + ".context_length", 0)},
          {"embedding_length", stored.get<int64_t>(family + ".embedding_length", 0)}};
}

// Clients ask for the list every few seconds, and a header takes some tens of milliseconds to read.
class ModelDetailsCache {
 public:
  Json of(const ModelEntry& entry) {
    const std::lock_guard lock(mutex_);
    auto& [digest, details] = by_name_[entry.name];
    if (details.is_null() || digest != entry.digest) details = read(entry);
    digest = entry.digest;
    return details;
  }

 private:
  static Json read(const ModelEntry& entry) try {
    return model_details(outline_of(ModelFile(entry.path)));
  } catch (const Error&) {  // a folder of safetensors, or a damaged file, which its first request will report
    return {{"parent_model", ""},   {"format", std::filesystem::is_directory(entry.path) ? "safetensors" : "gguf"},
            {"family", ""},         {"families", Json::array()},
            {"parameter_size", ""}, {"quantization_level", ""}};
  }

  std::mutex mutex_;
  std::map<std::string, std::pair<std::string, Json>> by_name_;
};

// The file's keys. As in Ollama, long lists are left empty unless it is verbose.
inline Json model_info(const ModelOutline& model, bool is_verbose) {
  constexpr size_t kMaxListed = 1024;
  Json info = {{"general.parameter_count", model.parameters}};
  for (const auto& [key, value] : model.stored_metadata.entries()) {
    if (key.starts_with("tokenizer.chat_template")) continue;
    Json elements = Json::array();
    if (is_verbose || value.count <= kMaxListed) value.for_each([&](auto element) { elements.push_back(element); });
    info[key] = value.is_array ? elements : elements[0];
  }
  return info;
}

inline Json model_card(const ModelEntry& entry, const ModelOutline& model, bool sees_images, bool is_verbose) {
  const Metadata& metadata = model.metadata;
  const Tokenizer tokenizer(metadata);
  const TemplateOptions& format = model.chat_template;
  const ChatTemplate chat_template(metadata, tokenizer, format);
  const Pooling pooling = Config(metadata, model.load).pooling;
  Json capabilities = Json::array({pooling == Pooling::Rank ? "rerank" : "embedding"});
  if (pooling == Pooling::None) {
    capabilities = {"completion", "tools"};  // a template without tools is taught them
    if (sees_images) capabilities.push_back("vision");
    if (InfillTokenSet(metadata, tokenizer).exists()) capabilities.push_back("insert");
    if (chat_template.supports_reasoning()) capabilities.push_back("thinking");
  }
  Json card = {{"modelfile", fmt::format("FROM {}\n", entry.name)},
               {"template", pooling == Pooling::None ? chat_template.source() : ""},
               {"details", model_details(model)},
               {"model_info", model_info(model, is_verbose)},
               {"capabilities", std::move(capabilities)},
               {"modified_at", ollama_time(entry.modified)}};
  if (!entry.parameters.empty()) card["parameters"] = entry.parameters;
  if (!format.system.empty()) card["system"] = format.system;
  if (!format.history.empty()) card["messages"] = format.history;
  return card;
}

}  // namespace ix
