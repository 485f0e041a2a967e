// What the recurrent mixers have in common: a state of fixed size for each head, and a causal depthwise convolution.
#pragma once

#include "runtime/model/batch.h"
#include "runtime/model/linear.h"

namespace ix {

// A head's state is its state matrix, if it has one, and then the records of the last tokens. A record is a token's
// inputs to the head, starting with the channels of the convolution.
struct RecurrentStateLayout {
  int heads = 0;
  int conv_kernel = 0, conv_channels = 0;
  int matrix_floats = 0, record_floats = 0;

  // How many earlier records the convolution reads.
  [[nodiscard]] int history() const { return conv_kernel - 1; }
  [[nodiscard]] size_t head_bytes() const {
    constexpr int kCacheLineFloats = 16;
    return sizeof(float) *
           round_up(matrix_floats + (history() + kMaxRecurrentDrafts) * record_floats, kCacheLineFloats);
  }
};

// Appends one head's convolution weights, [tap][channel], from the file's [channel][tap]. The head's channels are the
// given ranges, each a first channel and a count.
inline void append_conv_weights(const std::vector<float>& stored, int conv_kernel,
                                std::initializer_list<std::pair<int, int>> ranges, std::vector<float>& out) {
  for (int tap = 0; tap < conv_kernel; ++tap)
    for (const auto& [first, count] : ranges)
      for (int channel = first; channel < first + count; ++channel)
        out.push_back(stored[size_t(channel) * conv_kernel + tap]);
}

}  // namespace ix
