// Reads an importance matrix (imatrix), which says how much each column of a tensor matters to quantization.
// llama.cpp writes them as GGUF, and in an older .dat format.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "core/dequantize.h"
#include "core/gguf.h"

namespace ix {

// By tensor: a number for each column, or for each column of each expert. Only their ratios count.
using Importance = std::map<std::string, std::vector<float>>;

// These metadata keys tie a calibration to one exact set of weights, so a requantized copy must drop them.
inline constexpr std::string_view kCalibrationPrefix = "inference_x.calibration.";

inline Importance importance_in_gguf(const Gguf& file) {
  constexpr std::string_view kEnd = ".in_sum2";
  Importance found;
  for (const Tensor& tensor : file.tensors) {
    if (!tensor.name.ends_with(kEnd)) continue;
    std::vector<float>& values = found[tensor.name.substr(0, tensor.name.size() - kEnd.size())];
    values.resize(tensor.values());
    dequantize(tensor.type, tensor.data.data(), values.data(), values.size());
  }
  return found;
}

// The number of tensors, then for each: its name's length, its name, the number of calls, the number of floats, and
// the floats.
inline Importance importance_in_dat(std::span<const uint8_t> bytes) {
  const auto take = [&](size_t count) {
    if (count > bytes.size()) fail("it is cut short, or is no importance matrix");
    return std::exchange(bytes, bytes.subspan(count)).first(count);
  };
  const auto number = [&] {
    uint32_t value = 0;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return size_t{value};
  };
  Importance found;
  for (size_t left = number(); left > 0; --left) {
    const std::span<const uint8_t> name = take(number());
    number();  // the number of calls
    const std::span<const uint8_t> floats = take(number() * sizeof(float));
    std::vector<float>& values = found[{name.begin(), name.end()}];
    values.resize(floats.size() / sizeof(float));
    dequantize(TensorType::F32, floats.data(), values.data(), values.size());
  }
  return found;
}

}  // namespace ix
