// A request's sampling parameters. session/options/table.h has their flags, request fields and ranges.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/token.h"

namespace ix {

// The letters are those of llama.cpp's --sampler-seq.
enum class SamplerStage : char {
  Penalties = 'e',
  Dry = 'd',
  TopNSigma = 's',
  TopK = 'k',
  TypicalP = 'y',
  TopP = 'p',
  MinP = 'm',
  Xtc = 'x',
  Temperature = 't',
  Infill = 'i',
};
inline constexpr std::string_view kDefaultSamplerStages = "edskypmxt";

// DRY's sequence breakers as tokens: each way to spell one, sorted.
using BreakerTokens = std::vector<std::vector<Token>>;

// What the infill stage knows of the vocabulary.
struct InfillTokens {
  std::function<std::string_view(Token)> piece;
  std::vector<Token> end_tokens;
  std::optional<Token> fallback_end;  // for when no candidate is likely; none if the answer may not end
};

// The defaults are llama.cpp's.
struct SamplingOptions {
  float temperature = 0.8f;  // 0 or less: the likeliest token
  float dynatemp_range = 0, dynatemp_exponent = 1;
  int top_k = 40;       // 0 or less: off
  float typical_p = 1;  // 1 or more: off
  float top_p = 0.95f;
  float min_p = 0.05f;
  float top_n_sigma = -1;  // 0 or less: off
  float xtc_probability = 0, xtc_threshold = 0.1f;
  int min_keep = 0;  // typical-p, top-p, min-p and XTC leave at least so many candidates
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int repeat_last_n = 64;  // -1: the whole sequence
  // OpenAI's meaning of the presence and frequency penalties: they count all the generated tokens, and only those.
  bool penalizes_answer_only = false;
  float dry_multiplier = 0, dry_base = 1.75f;
  int dry_allowed_length = 2, dry_penalty_last_n = 64;
  std::string dry_sequence_breakers = R"(["\n",":","\"","*"])";  // as JSON
  int mirostat = 0;                                              // its version; 0: off
  float mirostat_tau = 5, mirostat_eta = 0.1f;
  std::string stages;  // a SamplerStage for each, in order; empty: kDefaultSamplerStages
  uint64_t seed = 0;
  std::vector<Token> banned;
  std::vector<std::pair<Token, float>> biases;  // logit_bias

  // The session makes these for the stages that need them, since the engine knows no text.
  std::shared_ptr<const BreakerTokens> breakers;
  std::shared_ptr<const InfillTokens> infill;

  // If it is among the stages.
  [[nodiscard]] bool has_effect(SamplerStage stage) const {
    using enum SamplerStage;
    // clang-format off
    switch (stage) {
      case Penalties:   return repeat_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
      case Dry:         return dry_multiplier != 0 && dry_base >= 1 && dry_penalty_last_n != 0;
      case TopNSigma:   return top_n_sigma > 0;
      case TopK:        return top_k > 0;
      case TypicalP:    return typical_p < 1;
      case TopP:        return top_p < 1;
      case MinP:        return min_p > 0;
      case Xtc:         return xtc_probability > 0 && xtc_threshold <= 0.5f;
      case Temperature: return temperature != 1 || dynatemp_range > 0;
      case Infill:      return true;
    }
    // clang-format on
    return false;
  }
};

}  // namespace ix
