// A request's sampling parameters. session/options/table.h has their flags, request fields and ranges.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/token.h"

namespace ix {

// The defaults are llama.cpp's.
struct SamplingOptions {
  float temperature = 0.8f;  // 0 or less: the likeliest token
  int top_k = 40;            // 0 or less: off
  float typical_p = 1;       // 1 or more: off
  float top_p = 0.95f;
  float min_p = 0.05f;
  float repeat_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int repeat_last_n = 64;  // -1: the whole sequence
  // OpenAI's meaning of the presence and frequency penalties: they count all the generated tokens, and only those.
  bool penalizes_answer_only = false;
  uint64_t seed = 0;
  std::vector<Token> banned;
  std::vector<std::pair<Token, float>> biases;  // logit_bias
};

}  // namespace ix
