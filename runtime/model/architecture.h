// The architectures, which differ only by their row here, and the reading of their metadata.
#pragma once

#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include "core/kernel_table.h"
#include "core/metadata.h"

namespace ix {

// Where queries and keys are normalized before RoPE.
enum class HeadNorms { None, EachHead, EachHeadIfPresent, AllHeads };

struct Architecture {
  std::string_view name;
  RopePairs rope_pairs = RopePairs::Halves;
  HeadNorms head_norms = HeadNorms::None;
  std::string_view ffn_norm = "ffn_norm";
  bool branch_norms = false;    // attention's and the FFN's results are normalized before they are added
  bool wide_embedding = false;  // times the square root of the width
  bool gate_in_up = false;      // ffn_up holds both
  bool latent_attention = false, sinks = false;
  int window_period = 0;  // the last layer of every so many has no window
  float window_base = 0;  // if positive, windowed layers have an unscaled RoPE of their own, by default with this base
  int unturned_period = 0;  // the last layer of every so many has no RoPE
  // Files do not say so, but in the model of so many layers, scores are scaled as if the heads shared out the width.
  int oddly_scaled_layers = 0;
  bool exact_yarn = false;  // the ends of its ramp are not rounded to whole pairs
  Gating gating = Gating::Silu;
  bool sigmoid_routing = false, normalized_routing = true;  // unless the metadata says
  bool weighted_shared_expert = false;
};

inline constexpr Architecture kArchitectures[] = {
    {.name = "llama", .rope_pairs = RopePairs::Adjacent},
    {.name = "qwen2"},
    {.name = "qwen3", .head_norms = HeadNorms::EachHead},
    {.name = "mistral3", .rope_pairs = RopePairs::Adjacent},
    {.name = "granite", .rope_pairs = RopePairs::Adjacent},
    {.name = "smollm3", .rope_pairs = RopePairs::Adjacent, .unturned_period = 4},
    {.name = "phi3", .gate_in_up = true},
    {.name = "gemma2",
     .branch_norms = true,
     .wide_embedding = true,
     .window_period = 2,
     .oddly_scaled_layers = 46,
     .gating = Gating::Gelu},
    {.name = "gemma3",
     .head_norms = HeadNorms::EachHead,
     .branch_norms = true,
     .wide_embedding = true,
     .window_period = 6,
     .window_base = 10000,
     .oddly_scaled_layers = 62,
     .gating = Gating::Gelu},
    {.name = "qwen2moe", .normalized_routing = false, .weighted_shared_expert = true},
    {.name = "qwen3moe", .head_norms = HeadNorms::EachHead},
    {.name = "granitemoe", .rope_pairs = RopePairs::Adjacent},
    {.name = "glm4moe",
     .head_norms = HeadNorms::EachHeadIfPresent,
     .ffn_norm = "post_attention_norm",
     .sigmoid_routing = true,
     .normalized_routing = false},
    {.name = "minimax-m2", .head_norms = HeadNorms::AllHeads, .sigmoid_routing = true},
    {.name = "gpt-oss",
     .ffn_norm = "post_attention_norm",
     .sinks = true,
     .window_period = 2,
     .exact_yarn = true,
     .gating = Gating::Clamped},
    {.name = "deepseek2", .rope_pairs = RopePairs::Adjacent, .latent_attention = true, .normalized_routing = false},
};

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

  // Absent means zero.
  [[nodiscard]] int count(const std::string& key, int most) const {
    const int value = find<int>(key).value_or(0);
    if (value < 0 || value > most) out_of_range(key, value);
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

}  // namespace ix
