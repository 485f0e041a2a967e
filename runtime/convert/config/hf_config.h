// A Transformers config.json as its config class would load it: with the family's defaults and aliases applied.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/json_file.h"
#include "core/metadata.h"
#include "core/spelling.h"
#include "core/strings.h"
#include "runtime/convert/config/family_aliases.h"
#include "runtime/convert/config/multimodal.h"

namespace ix {

class HfConfig {
 public:
  using Node = JsonFile::Node;

  explicit HfConfig(JsonFile json)
      : json_(with_current_layer_types(text_model_of(std::move(json)))),
        family_(identify()),
        defaults_(family_.defaults, "the family's defaults") {
    Node resolved = json_.root();
    const JsonFile aliases(family_.aliases, "the family's aliases");
    for (const auto& [alias, name] : aliases.root().items())
      if (!json_[alias].is_null()) resolved[name.get<std::string>()] = json_[alias];
    // Text stays causal when only the image tokens are bidirectional.
    if (json_["use_bidirectional_attention"] == "vision") resolved.erase("use_bidirectional_attention");
    json_ = {resolved.dump(), json_.name()};
  }

  [[nodiscard]] const JsonFile& json() const { return json_; }
  [[nodiscard]] const JsonFile& defaults() const { return defaults_; }
  [[nodiscard]] const Family& family() const { return family_; }

  // A classifier of whole texts, with one label, in a family that rerankers are made of.
  static bool is_reranker(const JsonFile& json) {
    const auto classifies = [](const Node& name) {
      return name.is_string() &&
             is_among(
                 name.get<std::string>(),
                 "BertForSequenceClassification XLMRobertaForSequenceClassification Qwen3ForSequenceClassification");
    };
    const Node& classes = json["architectures"];
    return std::any_of(classes.begin(), classes.end(), classifies) &&
           (json["id2label"].size() == 1 || json["num_labels"] == 1);
  }

  // Whether the family's modeling code reads this key. Published configs often carry keys that it ignores.
  [[nodiscard]] bool uses(const std::string& key) const { return defaults_.root().contains(key); }

  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& key) const {
    return json_[key].is_null() ? defaults_.find<T>(key) : json_.find<T>(key);
  }

  // For a key that only some families use. Here an explicit null means "off", and not "the default".
  template <class T>
  [[nodiscard]] std::optional<T> find_if_used(const std::string& key) const {
    if (!uses(key)) return std::nullopt;
    return json_.root().contains(key) ? json_.find<T>(key) : defaults_.find<T>(key);
  }

  [[nodiscard]] uint32_t positive_int(const std::string& key, uint32_t fallback = 0) const {
    const uint32_t value = find<uint32_t>(key).value_or(fallback);
    if (value == 0) json_.invalid(key, "a positive whole number");
    return value;
  }

  // For a size that we allocate by before any tensor's shape confirms it.
  [[nodiscard]] uint32_t bounded_int(const std::string& key, uint32_t fallback = 0) const {
    constexpr uint32_t kMaxSize = 1024;
    const uint32_t size = positive_int(key, fallback);
    if (size > kMaxSize) json_.invalid(key, fmt::format("at most {}", kMaxSize));
    return size;
  }

  [[nodiscard]] float positive_float(const std::string& key, float fallback = 0) const {
    return positive_float(json_.root(), key, defaults_.find<float>(key).value_or(fallback));
  }

  [[nodiscard]] float positive_float(const Node& parent, const std::string& key, float fallback = 0) const {
    const float value = json_.find<float>(parent, key).value_or(fallback);
    if (value <= 0) json_.invalid(key, "a positive number");
    return value;
  }

  [[noreturn]] void unsupported(const std::string& what) const {
    fail("{} asks for {}, which cannot be converted; use another release of this model", json_.name(), what);
  }

 private:
  // These classes keep the model_type of their base model, but compute something else.
  static void check_class(const JsonFile& whole) {
    constexpr std::pair<std::string_view, std::string_view> kUnsupportedClasses[] = {
        {"Classification", "a classifier"},
        {"QuestionAnswering", "a model that marks answers in a text"},
        {"Bidirectional", "a decoder that was changed to see later tokens"},
        {"Eagle3", "a drafter for another model"},
        {"DFlash", "a drafter for another model"},
        {"DSpark", "a drafter for another model"}};
    for (const Node& entry : whole["architectures"]) {
      const auto name = whole.as<std::string>(entry, "each entry of architectures");
      if (is_reranker(whole)) continue;
      for (const auto& [fragment, what] : kUnsupportedClasses)
        if (name.find(fragment) != std::string::npos)
          fail(
              "{} describes {} ({}), which cannot be converted; use a language model, an embedding model or a reranker",
              whole.name(), what, name);
    }
  }

  // The text_config of a multimodal model or an assistant, with the settings that it inherits. Any other config is
  // returned as it is.
  static JsonFile text_model_of(JsonFile whole) {
    const auto type = whole.require<std::string>(whole.root(), "model_type");
    check_class(whole);
    const Family* family = find_family(&Family::model_type, type);
    const bool is_assistant = family != nullptr && family->is_assistant();
    if (!is_assistant && std::ranges::count(kMultimodalTypes, type) == 0) return whole;
    Node text = whole["text_config"];
    // Qwen2-VL is published with the text model's settings at the top.
    if (type == "qwen2_vl" || type == "qwen2_5_vl") {
      if (text.is_null()) text = whole.root();
      if (text.is_object()) text["model_type"] = type + "_text";
    }
    if (!text.is_object()) whole.invalid("text_config", "an object");
    // Before Transformers 5, only text_config said whether the embeddings are tied.
    const std::string tied = "tie_word_embeddings";
    text[tied] = whole.find<bool>(tied).value_or(true) || whole.find<bool>(text, tied).value_or(false);
    for (const char* key : {"quantization_config", "quantization", "bos_token_id", "eos_token_id"})
      if (!whole[key].is_null()) text[key] = whole[key];
    if (is_assistant) {
      for (const char* key : {"model_type", "backbone_hidden_size", "use_ordered_embeddings", "num_centroids",
                              "centroid_intermediate_top_k"})
        if (!whole[key].is_null()) text[key] = whole[key];
    }
    return {text.dump(), whole.name()};
  }

  // Granite and Nemotron are published with older names for the kinds of layers, or with a letter for each.
  static JsonFile with_current_layer_types(JsonFile json) {
    Node types = json[json["layers_block_type"].is_null() ? "layer_types" : "layers_block_type"];
    if (types.is_null())
      for (const char letter : json.find<std::string>("hybrid_override_pattern").value_or(""))
        types.push_back(std::string(1, letter));
    if (!types.is_array()) return json;
    constexpr std::pair<const char*, const char*> kNames[] = {{"attention", "full_attention"},
                                                              {"*", "full_attention"},
                                                              {"mamba", "linear_attention"},
                                                              {"M", "linear_attention"},
                                                              {"-", "mlp"},
                                                              {"E", "moe"}};
    for (const auto& [old_name, name] : kNames) std::replace(types.begin(), types.end(), Node(old_name), Node(name));
    Node current = json.root();
    current["layer_types"] = types;
    if (json["model_type"] == "nemotron_h") current["num_hidden_layers"] = types.size();
    return {current.dump(), json.name()};
  }

  [[nodiscard]] bool meets_conditions_of(const Family& family) const {
    const JsonFile conditions(family.only_if, "the family's conditions");
    for (const auto& [key, wanted] : conditions.root().items()) {
      const Node& own = json_[key];
      if (own != wanted && (!own.is_array() || std::find(own.begin(), own.end(), wanted) == own.end())) return false;
    }
    return true;
  }

  [[nodiscard]] const Family& identify() const {
    const auto type = json_.require<std::string>(json_.root(), "model_type");
    std::vector<std::string_view> known;
    for (const Family* family : all_families()) {
      if (family->model_type == type && meets_conditions_of(*family)) return *family;
      if (!family->is_assistant()) known.push_back(family->model_type);
    }
    const bool is_encoder = type.find("bert") != std::string::npos;
    fail("{} describes a {} model, which cannot be converted; the nearest type that can is {}", json_.name(), type,
         nearest_relative(type, known).value_or(is_encoder ? "bert" : "qwen3_5"));
  }

  JsonFile json_;
  const Family& family_;
  JsonFile defaults_;
};

// Sets GGUF keys under an architecture's prefix.
struct KeyWriter {
  Metadata& metadata;
  std::string_view architecture;

  template <class T>
  void operator()(std::string_view key, const T& value) const {
    metadata.set(fmt::format("{}.{}", architecture, key), value);
  }
};

}  // namespace ix
