// Random numbers that depend only on their arguments, not on what was drawn before.
#pragma once

#include <cmath>
#include <cstdint>

#include "core/token.h"

namespace ix {

// Output number `step` of SplitMix64, from that state.
inline uint64_t split_mix(uint64_t state, uint64_t step) {
  uint64_t z = state + (step + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

// Between 0 and 1, and never either. A draw that is for no token takes a negative one.
inline double uniform_draw(uint64_t seed, uint64_t position, Token token) {
  const uint64_t bits = split_mix(split_mix(split_mix(seed, 0), position), token);
  return (static_cast<double>(bits >> 12) + 0.5) * 0x1p-52;
}

// A draw from the standard Gumbel distribution.
inline double gumbel_noise(uint64_t seed, uint64_t position, Token token) {
  return -std::log(-std::log(uniform_draw(seed, position, token)));
}

}  // namespace ix
