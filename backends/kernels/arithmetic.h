// The integer arithmetic of a weight format's dot product, and the quantization of activations to int8 for it.
//
// A row is cut into blocks (llama.cpp's super-blocks, in K-quants), a block into groups that share a scale, and a group
// into steps of four values: one lane of a dot instruction. A code is a weight's quantized integer. The sum over a
// group is an exact integer.
#pragma once

namespace ix {
namespace {

// The quantization scheme of a format.
struct Codes {
  int block, group;          // their sizes, in values
  int zero_point, max_code;  // a code runs from 0 to max_code, and stands for code - zero_point
  bool integer_scales;       // groups have small integer scales under the block's float; otherwise floats of their own
  bool has_min;
  int interleave = 1;  // the four codes of a step are this many columns apart
};

// All that a tile needs to know. Many formats share one.
struct Arithmetic {
  int block, group;
  int chain;  // how many steps are summed before the sum is widened to 32 bits
  bool integer_scales, has_min, has_start;
  int groups = block / group, chains = block / 4 / chain;
};

// The zero point as the dot instruction sees it. ISAs that take signed codes get 8-bit ones with the top bit flipped.
constexpr int dot_zero_point(Codes codes) {
  return kSignedCodes && codes.max_code > 127 ? codes.zero_point - 128 : codes.zero_point;
}
constexpr int magnitude_of(Codes codes) { return larger(codes.zero_point, codes.max_code - codes.zero_point); }

constexpr Arithmetic arithmetic_of(Codes codes) {
  int chain = codes.group / 4;
  // Without VNNI, each 16-bit half of a lane takes two products a step. The chain leaves room for activations that
  // average 63, half of full scale; headroom() scales down the blocks that would exceed that.
  while (kNarrowSums && magnitude_of(codes) * 63 * 2 * chain > INT16_MAX) chain /= 2;
  return {codes.block, codes.group, chain, codes.integer_scales, codes.has_min, dot_zero_point(codes) != 0};
}

// One block of one token's quantized activations, like llama.cpp's Q8_0 and Q8_K.
template <Arithmetic A>
struct Activations {
  int8_t codes[A.block];
  float scale;
  // Each chain's sum starts here, which cancels the weights' zero point.
  uint32_t starts[A.has_start ? A.chains : 0];
  // For the mins: the groups' sums of codes in the order 0 2 1 3, or the block's sum of values.
  int16_t group_sums[A.has_min && A.integer_scales ? A.groups : 0];
  float sum[A.has_min && !A.integer_scales ? 1 : 0];
};

using Step = Vector<float, 4>;
using StepInts = Vector<int32_t, 4>;

INLINE Step magnitudes(Step values) { return Step(StepInts(values) & INT32_MAX); }
INLINE Step with_neighbours(Step values) { return values + shuffle_lanes<1, 0, 3, 2>(values, values); }

// The magnitude that is quantized to 127. That is the block's largest, unless wide codes meet 16-bit sums: then it is
// raised until no pair of products saturates and no chain overflows, whatever the weights are.
template <Codes C>
INLINE float headroom(const float* values) {
  constexpr Arithmetic kA = arithmetic_of(C);
  constexpr bool kPairsSaturate = kNarrowSums && C.max_code * 127 * 2 > INT16_MAX;
  constexpr bool kChainsOverflow = kNarrowSums && magnitude_of(C) * 127 * 2 * kA.chain > INT16_MAX;
  constexpr int kChainLimit = INT16_MAX / magnitude_of(C) - kA.chain;  // rounding adds up to a half to each value
  Step largest = {};
  for (int chain = 0; chain < kA.chains; ++chain) {
    Step in_chain = {}, total = {};
    UNROLLED (int i = 0; i < kA.chain; ++i) {
      const auto step = load<Step>(values + 4 * (chain * kA.chain + i));
      in_chain = larger(in_chain, magnitudes(step));
      if constexpr (kPairsSaturate) in_chain = larger(in_chain, magnitudes(with_neighbours(step)));
      total += magnitudes(step);
    }
    if constexpr (kChainsOverflow) in_chain = larger(in_chain, with_neighbours(total) * (127.0f / kChainLimit));
    largest = larger(largest, in_chain);
  }
  return reduce<4>(largest, [](auto a, auto b) { return larger(a, b); });
}

template <Codes C>
void quantize_block(const float* values, int /*count*/, uint8_t* out) {
  constexpr Arithmetic kA = arithmetic_of(C);
  auto& x = *reinterpret_cast<Activations<kA>*>(out);
  float reordered[C.block];
  if constexpr (C.interleave > 1) {
    constexpr int kRun = 4 * C.interleave;
    for (int i = 0; i < C.block; ++i) reordered[i] = values[i / kRun * kRun + i % 4 * C.interleave + i % kRun / 4];
    values = reordered;
  }
  const float largest = headroom<C>(values), inverse = largest > 1e-30f ? 127 / largest : 0;
  x.scale = largest * (1.0f / 127);
  for (int g = 0; g < kA.groups; ++g) {
    int group_sum = 0;
    UNROLLED (int c = 0; c < kA.chains / kA.groups; ++c) {
      const int chain = g * (kA.chains / kA.groups) + c;
      StepInts sums = {};
      UNROLLED (int i = 0; i < kA.chain; ++i) {
        const int at = 4 * (chain * kA.chain + i);
        const auto rounded = StepInts(load<Step>(values + at) * inverse + kRounder);
        const auto bytes = Vector<int8_t, 16>(rounded);
        store(x.codes + at,
              StepInts(shuffle_lanes<0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12>(bytes, bytes))[0]);
        sums += rounded - StepInts(kRounder - Step{});
      }
      const int low = sums[0] + sums[1], high = sums[2] + sums[3];
      if constexpr (kA.has_start) {
        const uint32_t low_start = -dot_zero_point(C) * low, high_start = -dot_zero_point(C) * high;
        x.starts[chain] = kNarrowSums ? (low_start & 0xffff) | high_start << 16 : low_start + high_start;
      }
      group_sum += low + high;
    }
    if constexpr (kA.has_min && kA.integer_scales) x.group_sums[(g & ~3) | (g & 1) << 1 | (g & 2) >> 1] = group_sum;
    if constexpr (kA.has_min && !kA.integer_scales) x.sum[0] = x.scale * float(group_sum);
  }
}

}  // namespace
}  // namespace ix
