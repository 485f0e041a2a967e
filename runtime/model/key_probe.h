// Looks at a model's keys and queries on a few fixed tokens, and chooses how a turbo cache treats each layer's keys.
#pragma once

#include <cmath>
#include <numbers>
#include <random>
#include <vector>

#include "runtime/model/scratch_sequence.h"

namespace ix {

class KeyTuner {
 public:
  KeyTuner(const Model& model, int layer, Rows queries, Rows keys, int tokens)
      : config_(model.config),
        layer_(config_.layers[layer]),
        score_scale_(model.rope().score_scale()),
        queries_(queries),
        keys_(keys),
        tokens_(tokens) {}

  [[nodiscard]] KeyTuning tune(CacheType asked) const {
    // Of a value's variance, 3 and 4 bits lose these shares. Score errors that deviate by 0.3 measured a KL divergence
    // of 0.013, and it goes with their square.
    constexpr double kLoss3 = 0.0345, kLoss4 = 0.0095, kMostError = 0.55 * 0.55;
    KeyTuning tuning{asked};
    double variance = 0;
    for (int head = 0; head < layer_.kv_heads; ++head) variance += add_head(head, tuning) / layer_.kv_heads;
    if (tuning.type == CacheType::Turbo3 && variance * kLoss3 > kMostError) tuning.type = CacheType::Turbo4;
    if (tuning.type == CacheType::Turbo4 && variance * kLoss4 > kMostError) tuning.type = CacheType::Q8_0;
    return tuning;
  }

 private:
  // Returns what the variance of a score's error would be if the keys lost all of theirs.
  double add_head(int head, KeyTuning& tuning) const {
    const int width = layer_.head.key_width, group = layer_.heads / layer_.kv_heads;
    std::vector<double> of_key(width), of_query(width), balances;
    for (int c = 0; c < width; ++c) {
      const double mean = moment(keys_, head * width + c, 1);
      // Softmax ignores a shift of all scores, but a sink or a cap does not.
      tuning.centre.push_back(config_.architecture.sinks || config_.score_cap > 0 ? 0 : static_cast<float>(mean));
      // Far on, the centre is out of date, and a large mean then costs the open pages some of their 8 bits.
      of_key[c] = moment(keys_, head * width + c, 2) - 0.999 * mean * mean;
      for (int q = head * group; q < (head + 1) * group; ++q) of_query[c] += moment(queries_, q * width + c, 2) / group;
    }
    // A score's error goes with |query| |key|, which is least when each channel is as large in both.
    double product = 0;
    for (int c = 0; c < width; ++c) {
      const double key = (of_key[c] + of_key[partner(c)]) / 2, query = (of_query[c] + of_query[partner(c)]) / 2;
      const double balance = std::log((query + 1e-8) / (key + 1e-8)) / 4;
      balances.push_back(std::isfinite(balance) ? balance : 0);
      product += std::sqrt(query * key);
    }
    std::vector<double> sorted = balances;
    std::ranges::sort(sorted);
    // Real text differs from these tokens: evening out less than a factor of two measured worse than leaving it.
    for (const double balance : balances) {
      const double unusual = balance - sorted[width / 2];
      const auto scale =
          static_cast<float>(std::exp(unusual - std::clamp(unusual, -std::numbers::ln2, std::numbers::ln2)));
      tuning.key_scales.push_back(scale), tuning.query_scales.push_back(1 / scale);
    }
    return std::pow(product * score_scale_, 2) / width;
  }

  // The first token is left out: its key is unlike any other, and is kept apart.
  [[nodiscard]] double moment(Rows rows, int column, int power) const {
    double sum = 0;
    for (int t = 1; t < tokens_; ++t) sum += power == 1 ? rows[t][column] : double(rows[t][column]) * rows[t][column];
    return sum / (tokens_ - 1);
  }

  // RoPE mixes a channel with this one, further than a few positions show.
  [[nodiscard]] int partner(int channel) const {
    const int first = layer_.latent.rank;
    if (channel < first || channel >= first + layer_.rope_width) return channel;
    if (config_.architecture.rope_pairs == RopePairs::Adjacent) return first + ((channel - first) ^ 1);
    return (channel + layer_.rope_width / 2) % layer_.rope_width;
  }

  const Config& config_;
  const LayerConfig& layer_;
  double score_scale_;
  Rows queries_, keys_;
  int tokens_;
};

// The options with their key tunings, if the keys' type wants any.
inline LoadOptions with_key_tunings(const ModelFile& file, LoadOptions options) {
  constexpr int kTokens = 128, kCommonTokens = 4000;  // vocabularies start with bytes and then their commonest pieces
  if (!is_turbo(options.key_type)) return options;
  if (const Model asked(file, options); !asked.kv.has_blocks || !asked.shortage().empty()) return options;
  LoadOptions plain = options;
  plain.key_type = plain.value_type = CacheType::F16, plain.repack = plain.lock_memory = false;
  // Only these tokens' pages are made, whatever the context.
  plain.chunk = kTokens, plain.ram = SIZE_MAX, plain.taken_ram = 0, plain.masks = nullptr;
  Model model(file, plain);
  model.load();
  std::mt19937 random;  // NOLINT(cert-msc51-cpp): the same tokens every time
  std::vector<Token> tokens(
      model.config.architecture.learned_positions ? std::min(kTokens, model.config.trained_context) : kTokens);
  const auto count = static_cast<int>(tokens.size());
  for (Token& token : tokens) token = static_cast<Token>((300 + random() % kCommonTokens) % model.vocabulary());

  Transformer transformer(model);
  transformer.use_first_experts();
  options.key_tunings.resize(model.config.layers.size(), {options.key_type});
  transformer.attention().observer = [&](int layer, Rows queries, Rows keys) {
    options.key_tunings[layer] = KeyTuner(model, layer, queries, keys, count).tune(options.key_type);
  };
  ScratchSequence(model, count).read(transformer, tokens, 0, count, [](int /*token*/, std::span<float> /*logits*/) {});
  return options;
}

}  // namespace ix
