// A model's sizes and options, read from its metadata and checked. Architectures differ only by their row here.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernel_table.h"
#include "core/metadata.h"
#include "runtime/model/load_options.h"

namespace ix {

struct Architecture {
  std::string_view name;
  RopePairs rope_pairs;
  bool head_norms;  // queries and keys are normalized head by head before RoPE
};

// clang-format off
inline constexpr Architecture kArchitectures[] = {
    {"llama", RopePairs::Adjacent, false},
    {"qwen2", RopePairs::Halves,   false},
    {"qwen3", RopePairs::Halves,   true},
};
// clang-format on

inline const Architecture& find_architecture(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    names.push_back(architecture.name);
  }
  fail("the architecture {} is not supported; use a model of one of these: {}", name, fmt::join(names, ", "));
}

inline constexpr int kMostLayers = 1024;

// The keys under the architecture's name, with their ranges checked.
class ArchitectureKeys {
 public:
  explicit ArchitectureKeys(const Metadata& metadata)
      : metadata_(metadata), prefix_(std::string(metadata.require<std::string_view>("general.architecture")) + ".") {}

  template <class T>
  [[nodiscard]] std::optional<T> find(const std::string& key) const {
    return metadata_.find<T>(prefix_ + key);
  }

  // Required unless there is a fallback. `layer` picks from keys that list a size for each layer.
  [[nodiscard]] int size(const std::string& key, int most, std::optional<int> fallback = {}, size_t layer = 0) const {
    const auto entry = metadata_.entries().find(prefix_ + key);
    if (entry != metadata_.entries().end() && entry->second.count > kMostLayers)
      out_of_range(key + "'s length", double(entry->second.count));
    const std::vector<int> sizes = metadata_.list<int>(prefix_ + key);
    if (sizes.empty() && fallback) return *fallback;
    const int value = sizes.empty() ? metadata_.require<int>(prefix_ + key) : sizes[std::min(layer, sizes.size() - 1)];
    if (value < 1 || value > most) out_of_range(key, value);
    return value;
  }

  // Zero means unset, as it does to llama.cpp.
  [[nodiscard]] float positive(const std::string& key, float fallback) const {
    const float value = find<float>(key).value_or(0);
    if (!std::isfinite(value) || value < 0) out_of_range(key, value);
    return value > 0 ? value : fallback;
  }

  [[noreturn]] void out_of_range(const std::string& key, double value) const {
    fail("the model's {}{} is {}, which is out of range; convert or download the model again", prefix_, key, value);
  }

 private:
  const Metadata& metadata_;
  std::string prefix_;
};

struct LayerConfig {
  int heads = 0, kv_heads = 0, ffn_width = 0;
  int window = 0;  // 0: the whole sequence
  HeadLayout head;

  bool operator==(const LayerConfig&) const = default;
  [[nodiscard]] int query_width() const { return heads * head.key_width; }
  [[nodiscard]] int key_width() const { return kv_heads * head.key_width; }
  [[nodiscard]] int value_width() const { return kv_heads * head.value_width; }
  [[nodiscard]] int mixed_width() const { return heads * head.value_width; }
};

struct Config {
  static constexpr int kMostHeads = 1024, kWidestHead = 1024, kWidest = 1 << 20;
  static constexpr int kLongestContext = 1 << 30;

  Architecture architecture;
  int width = 0, trained_context = 0, rope_width = 0;
  float norm_epsilon = 0;
  std::vector<LayerConfig> layers;  // without the trailing multi-token-prediction blocks

  Config(const Metadata& metadata, const LoadOptions& options)
      : architecture(find_architecture(metadata.require<std::string_view>("general.architecture"))) {
    const ArchitectureKeys keys(metadata);
    if (keys.find<int>("expert_count").value_or(0) > 0)
      fail("this {} model has experts, which are not supported; use a dense model", architecture.name);
    width = keys.size("embedding_length", kWidest);
    trained_context = keys.size("context_length", kLongestContext);
    norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon", 1e-5f);
    const int blocks = keys.size("block_count", kMostLayers),
              extra = keys.find<int>("nextn_predict_layers").value_or(0);
    if (extra < 0 || extra >= blocks) keys.out_of_range("nextn_predict_layers", extra);
    for (int i = 0; i < blocks - extra; ++i) layers.push_back(read_layer(keys, i, options));
    const int key_width = layers[0].head.key_width;
    rope_width = keys.size("rope.dimension_count", key_width, key_width);
    for (const LayerConfig& layer : layers)
      if (rope_width % 2 != 0 || rope_width > layer.head.key_width)
        keys.out_of_range("rope.dimension_count", rope_width);
  }

 private:
  [[nodiscard]] LayerConfig read_layer(const ArchitectureKeys& keys, int index, const LoadOptions& options) const {
    LayerConfig layer;
    layer.ffn_width = keys.size("feed_forward_length", kWidest, {}, index);
    layer.heads = keys.size("attention.head_count", std::min(width, kMostHeads), {}, index);
    layer.kv_heads = keys.size("attention.head_count_kv", layer.heads, layer.heads, index);
    if (layer.heads % layer.kv_heads != 0) keys.out_of_range("attention.head_count_kv", layer.kv_heads);
    layer.window = std::max(0, keys.find<int>("attention.sliding_window").value_or(0));
    layer.head = {options.key_tunings.empty() ? options.key_type : options.key_tunings[index].type, options.value_type,
                  keys.size("attention.key_length", kWidestHead, width / layer.heads),
                  keys.size("attention.value_length", kWidestHead, width / layer.heads)};
    return layer;
  }
};

}  // namespace ix
