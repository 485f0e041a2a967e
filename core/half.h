// Portable conversions of F16 ("half") and BF16. Rounding is to nearest even, as in hardware.
// 112 is the difference between the exponent biases of F32 and F16.
#pragma once

#include <bit>
#include <cstdint>

namespace ix {

// Always inlined: backends include this file, and must not leave the linker a copy built for a newer CPU.
[[gnu::always_inline]] inline float half_to_float(uint16_t half) {
  const uint32_t sign = uint32_t{half & 0x8000u} << 16, rest = uint32_t{half & 0x7fffu} << 13;
  if ((half & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  if ((half & 0x7c00) == 0) return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(float(half & 0x3ff) * 0x1p-24f));
  return std::bit_cast<float>(sign | (rest + (112u << 23)));
}

[[gnu::always_inline]] inline uint16_t float_to_half(float value) {
  const uint32_t bits = std::bit_cast<uint32_t>(value), sign = bits >> 16 & 0x8000, rest = bits & 0x7fffffff;
  if (rest > 0x7f800000) return sign | 0x7e00;   // NaN
  if (rest >= 0x477ff000) return sign | 0x7c00;  // 65520 and above round to infinity
  // Adding 0.5 lines a subnormal half up with the float's last bits, and rounds it.
  if (rest < 0x38800000) return sign | (std::bit_cast<uint32_t>(std::bit_cast<float>(rest) + 0.5f) & 0x7ff);
  return sign | (rest - (112u << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
}

[[gnu::always_inline]] inline float bfloat_to_float(uint16_t bfloat) {
  return std::bit_cast<float>(uint32_t{bfloat} << 16);
}

[[gnu::always_inline]] inline uint16_t float_to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffff) > 0x7f800000) return bits >> 16 | 0x40;  // keeps NaN from rounding to infinity
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace ix
