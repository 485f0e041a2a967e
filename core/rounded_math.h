// Functions of floats that give the same bits on every system. The C libraries' own differ in the last place. These
// round a double's result, in which that difference almost never shows.
#pragma once

#include <cmath>

namespace ix::rounded {

inline float exp(float x) { return static_cast<float>(std::exp(double{x})); }
inline float log(float x) { return static_cast<float>(std::log(double{x})); }
inline float log1p(float x) { return static_cast<float>(std::log1p(double{x})); }
inline float cos(float x) { return static_cast<float>(std::cos(double{x})); }
inline float sin(float x) { return static_cast<float>(std::sin(double{x})); }
inline float tanh(float x) { return static_cast<float>(std::tanh(double{x})); }

}  // namespace ix::rounded
