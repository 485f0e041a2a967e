// The hyperparameters that DeepSeek V4 alone has: compressed attention, hyper-connections and routing by token id.
// DeepSeek publishes them as numbers, and Transformers saves them as lists of the layers' kinds.
#pragma once

#include <vector>

#include "core/kernel_table.h"
#include "runtime/convert/config/hf_config.h"

namespace ix {

class DeepSeekV4Hparams {
 public:
  std::vector<uint32_t> compress_ratios;  // for each layer; empty in any other family
  uint32_t hash_layers = 0;

  DeepSeekV4Hparams() = default;

  DeepSeekV4Hparams(const HfConfig& config, KeyWriter set) {
    const uint32_t layers = config.bounded_int("num_hidden_layers");
    for (uint32_t layer = 0; layer < layers; ++layer) compress_ratios.push_back(read_ratio(config.json(), layer));
    hash_layers = count_hash_layers(config);
    set("attention.compress_ratios", compress_ratios);
    set("hash_layer_count", hash_layers);
    constexpr std::pair<const char*, const char*> kSizes[] = {
        {"q_lora_rank", "attention.q_lora_rank"},
        {"o_groups", "attention.output_group_count"},
        {"o_lora_rank", "attention.output_lora_rank"},
        {"hc_mult", "hyper_connection.count"},
        {"hc_sinkhorn_iters", "hyper_connection.sinkhorn_iterations"}};
    for (const auto& [key, gguf_key] : kSizes) set(gguf_key, config.positive_int(key));
    set("hyper_connection.epsilon", config.positive_float("hc_eps"));
    if (config.positive_float("swiglu_limit") != kSwigluLimit)
      config.unsupported(fmt::format("a swiglu_limit other than {}", kSwigluLimit));
    for (const char* key : {"swiglu_clamp_exp", "swiglu_clamp_shexp"}) set(key, std::vector(layers, kSwigluLimit));
  }

 private:
  static uint32_t read_ratio(const JsonFile& json, uint32_t layer) {
    const JsonFile::Node& types = json["layer_types"];
    const JsonFile::Node& list = types.is_null() ? json["compress_ratios"] : types;
    if (!list.is_array() || layer >= list.size()) json.invalid("compress_ratios or layer_types", "one for each layer");
    if (types.is_null()) return json.as<uint32_t>(list[layer], "each of compress_ratios");
    const auto type = json.as<std::string>(list[layer], "each of layer_types");
    if (type == "sliding_attention") return 0;
    if (!json["compress_rates"].contains(type))
      json.invalid("each of layer_types", "sliding_attention or a key of compress_rates");
    return json.require<uint32_t>(json["compress_rates"], type);
  }

  static uint32_t count_hash_layers(const HfConfig& config) {
    const JsonFile::Node& types = config.json()["mlp_layer_types"];
    if (!types.is_array()) return config.find<uint32_t>("num_hash_layers").value_or(0);
    const auto is_hash = [](const JsonFile::Node& type) { return type == "hash_moe"; };
    if (!std::is_partitioned(types.begin(), types.end(), is_hash))
      config.unsupported("routing by token id after the first layers (mlp_layer_types)");
    return static_cast<uint32_t>(std::count_if(types.begin(), types.end(), is_hash));
  }
};

}  // namespace ix
