// Tunes a turbo KV cache to a model. It runs a few fixed tokens, measures each layer's keys and queries, and chooses
// the layer's KeyTuning.
#pragma once

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "core/heap_sort.h"
#include "runtime/model/scratch_sequence.h"

namespace ix {

class KeyTuner {
 public:
  KeyTuner(const Model& model, int layer, Rows queries, Rows keys, int tokens)
      : config_(model.config),
        layer_(*config_.layers[layer].attention()),
        score_scale_(model.rope().score_scale()),
        queries_(queries),
        keys_(keys),
        tokens_(tokens) {}

  [[nodiscard]] KeyTuning tune(CacheType asked) const {
    // Quantizing to 3 and 4 bits adds noise of these fractions of a value's variance. Score errors with a standard
    // deviation of 0.3 measured a KL divergence of 0.013, which grows with their square.
    constexpr double kNoise3 = 0.0345, kNoise4 = 0.0095, kMaxErrorVariance = 0.55 * 0.55;
    KeyTuning tuning{asked};
    double variance = 0;
    for (int head = 0; head < layer_.kv_heads; ++head) variance += add_head(head, tuning) / layer_.kv_heads;
    if (tuning.type == CacheType::Turbo3 && variance * kNoise3 > kMaxErrorVariance) tuning.type = CacheType::Turbo4;
    if (tuning.type == CacheType::Turbo4 && variance * kNoise4 > kMaxErrorVariance) tuning.type = CacheType::Q8_0;
    return tuning;
  }

 private:
  // Appends a KV head's means and scales. Returns the variance of a score's error, were the noise as large as the keys.
  double add_head(int head, KeyTuning& tuning) const {
    const int head_dim = layer_.head.key_dim, group = layer_.group_size();
    std::vector<double> key_power(head_dim), query_power(head_dim), balances;
    for (int c = 0; c < head_dim; ++c) {
      const double mean = moment(keys_, head * head_dim + c, 1);
      // Softmax ignores a shift of all scores, but an attention sink or a softcap does not.
      const bool notices_shift = config_.architecture.has_sinks || config_.attention_softcap > 0;
      tuning.mean.push_back(notices_shift ? 0 : static_cast<float>(mean));
      // A little of the mean is left in, because RoPE moves it at later positions, where it costs the open pages
      // precision.
      key_power[c] = moment(keys_, head * head_dim + c, 2) - 0.999 * mean * mean;
      for (int q = head * group; q < (head + 1) * group; ++q)
        query_power[c] += moment(queries_, q * head_dim + c, 2) / group;
    }
    // A score's error is proportional to |query| |key|, which is least when each channel is as large in both.
    double product = 0;
    for (int c = 0; c < head_dim; ++c) {
      const double key = (key_power[c] + key_power[partner(c)]) / 2;
      const double query = (query_power[c] + query_power[partner(c)]) / 2;
      const double balance = std::log((query + 1e-8) / (key + 1e-8)) / 4;
      balances.push_back(std::isfinite(balance) ? balance : 0);
      product += std::sqrt(query * key);
    }
    std::vector<double> sorted = balances;
    heap_sort(sorted);
    // Only an imbalance beyond a factor of two is corrected. Real text differs from these tokens, so correcting less
    // than that measured worse than leaving it.
    for (const double balance : balances) {
      const double unusual = balance - sorted[head_dim / 2];
      const auto scale =
          static_cast<float>(std::exp(unusual - std::clamp(unusual, -std::numbers::ln2, std::numbers::ln2)));
      tuning.key_scales.push_back(scale);
      tuning.query_scales.push_back(1 / scale);
    }
    return std::pow(product * score_scale_, 2) / head_dim;
  }

  // The first token is left out: its key is unlike any other, and is kept apart.
  [[nodiscard]] double moment(Rows rows, int column, int power) const {
    double sum = 0;
    for (int t = 1; t < tokens_; ++t) sum += power == 1 ? rows[t][column] : double(rows[t][column]) * rows[t][column];
    return sum / (tokens_ - 1);
  }

  // The channel that RoPE rotates this one into. At later positions they mix more than the probe shows.
  [[nodiscard]] int partner(int channel) const {
    const int first = layer_.rotary_offset;
    if (channel < first || channel >= first + layer_.rotary_dim) return channel;
    if (config_.architecture.rope_pairs == RopePairs::Adjacent) return first + ((channel - first) ^ 1);
    return (channel + layer_.rotary_dim / 2) % layer_.rotary_dim;
  }

  const Config& config_;
  const AttentionConfig& layer_;
  double score_scale_;
  Rows queries_, keys_;
  int tokens_;
};

// The options with their key tunings, if the keys' type wants any.
inline LoadOptions with_key_tunings(const ModelFile& file, LoadOptions options) {
  // Vocabularies start with control tokens and bytes, and go on with their commonest pieces.
  constexpr int kTokens = 128, kFirstCommonToken = 300, kCommonTokens = 4000;
  if (!is_turbo(options.key_type)) return options;
  if (const ModelPlan asked(file, options); !asked.kv.is_turbo_cache || !asked.shortage().empty()) return options;
  LoadOptions plain = options;
  plain.key_type = CacheType::F16;
  plain.value_type = CacheType::F16;
  plain.repack = false;
  plain.lock_memory = false;
  plain.masks = nullptr;
  plain.rank_memory.clear();
  plain.adapters.clear();
  plain.draft_head_file = nullptr;
  plain.max_step_tokens = kTokens;
  // The budget does not matter, since only these tokens' pages are allocated, whatever the context.
  plain.ram = SIZE_MAX;
  plain.taken_ram = 0;
  Model model(file, plain);
  model.load();
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): the same tokens every time
  std::vector<Token> tokens(
      model.config.architecture.learned_positions ? std::min(kTokens, model.config.trained_context) : kTokens);
  const auto count = static_cast<int>(tokens.size());
  for (Token& token : tokens)
    token = static_cast<Token>((kFirstCommonToken + random() % kCommonTokens) % model.vocabulary());

  ModelRunner runner(model);
  runner.use_first_experts();
  options.key_tunings.resize(model.config.layers.size(), {options.key_type});
  runner.paged_attention().observer = [&](int layer, Rows queries, Rows keys) {
    options.key_tunings[layer] = KeyTuner(model, layer, queries, keys, count).tune(options.key_type);
  };
  ScratchSequence(model, count).prefill(runner, tokens, 0, count, [](int /*token*/, std::span<float> /*logits*/) {});
  return options;
}

}  // namespace ix
