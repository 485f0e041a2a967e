// The integer arithmetic of a weight format's dot product, and the quantization of activations to int8 for it.
//
// A row is cut into blocks (llama.cpp's super-blocks, in K-quants), a block into groups that share a scale, and a group
// into quads of four values: one lane of a dot instruction. A code is a weight's quantized integer. The sum over a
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
  int interleave = 1;  // the four codes of a quad are this many columns apart
};

// All that a tile needs to know. Many formats share one.
struct Arithmetic {
  int block, group;
  int chain;  // how many quads are summed before the sum is widened to 32 bits
  bool integer_scales, has_min;
  bool has_zero_point;  // as the dot instruction sees it: see dot_zero_point()
  int groups = block / group, chains = block / 4 / chain;
};

// The zero point as the dot instruction sees it. ISAs that take signed codes get 8-bit ones with the top bit flipped.
constexpr int dot_zero_point(Codes codes) {
  return kSignedCodes && codes.max_code > 127 ? codes.zero_point - 128 : codes.zero_point;
}
constexpr int magnitude_of(Codes codes) { return larger(codes.zero_point, codes.max_code - codes.zero_point); }

constexpr Arithmetic arithmetic_of(Codes codes) {
  int chain = codes.group / 4;
  // Without VNNI, each 16-bit half of a lane takes two products a quad. The chain leaves room for activations that
  // average 63, half of the int8 range; full_scale() scales down the blocks that would exceed that.
  while (kNarrowSums && magnitude_of(codes) * 63 * 2 * chain > INT16_MAX) chain /= 2;
  return {codes.block, codes.group, chain, codes.integer_scales, codes.has_min, dot_zero_point(codes) != 0};
}

// One block of one token's quantized activations, like llama.cpp's Q8_0 and Q8_K.
template <Arithmetic A>
struct Activations {
  int8_t codes[A.block];
  float scale;
  // Each chain's sum starts here, which cancels the weights' zero point.
  uint32_t zero_point_corrections[A.has_zero_point ? A.chains : 0];
  // For the mins: the groups' sums of codes in the order 0 2 1 3, or the block's sum of values.
  int16_t group_sums[A.has_min && A.integer_scales ? A.groups : 0];
  float sum[A.has_min && !A.integer_scales ? 1 : 0];
};

constexpr int place_of_group_sum(int g) { return (g & ~3) | (g & 1) << 1 | (g & 2) >> 1; }

using Quad = Vector<float, 4>;
using QuadInts = Vector<int32_t, 4>;

INLINE Quad magnitudes(Quad values) { return Quad(QuadInts(values) & INT32_MAX); }
INLINE Quad with_neighbours(Quad values) { return values + shuffle_lanes<1, 0, 3, 2>(values, values); }

// The magnitude that is quantized to 127. That is the block's largest, unless wide codes meet 16-bit sums: then it is
// raised until no pair of products saturates and no chain overflows, whatever the weights are.
template <Codes C>
INLINE float full_scale(const float* values) {
  constexpr Arithmetic kA = arithmetic_of(C);
  constexpr bool kPairsSaturate = kNarrowSums && C.max_code * 127 * 2 > INT16_MAX;
  constexpr bool kChainsOverflow = kNarrowSums && magnitude_of(C) * 127 * 2 * kA.chain > INT16_MAX;
  constexpr int kChainLimit = INT16_MAX / magnitude_of(C) - kA.chain;  // rounding adds up to a half to each value
  Quad largest = {};
  for (int chain = 0; chain < kA.chains; ++chain) {
    Quad in_chain = {}, total = {};
    UNROLLED (int i = 0; i < kA.chain; ++i) {
      const auto quad = load<Quad>(values + 4 * (chain * kA.chain + i));
      in_chain = larger(in_chain, magnitudes(quad));
      if constexpr (kPairsSaturate) in_chain = larger(in_chain, magnitudes(with_neighbours(quad)));
      total += magnitudes(quad);
    }
    if constexpr (kChainsOverflow) in_chain = larger(in_chain, with_neighbours(total) * (127.0f / kChainLimit));
    largest = larger(largest, in_chain);
  }
  return reduce<4>(largest, [](auto a, auto b) { return larger(a, b); });
}

#if IX_LANES == 16
// The same results as quantize_block's own loops, by whole vectors. In decode every thread quantizes the input, so on a
// large machine this is serial work.
template <Codes C>
INLINE void quantize_by_vectors(const float* values, Activations<arithmetic_of(C)>& x) {
  constexpr Arithmetic kA = arithmetic_of(C);
  Floats magnitudes = {};
  UNROLLED (int at = 0; at < C.block; at += kLanes)
    magnitudes = larger(magnitudes, Floats(load<Ints>(values + at) & INT32_MAX));
  const float largest = reduce_max(magnitudes), inverse = largest > 1e-30f ? 127 / largest : 0;
  x.scale = largest * (1.0f / 127);
  UNROLLED (int g = 0; g < kA.groups; ++g) {
    Floats sums = {};
    UNROLLED (int at = g * C.group; at < (g + 1) * C.group; at += kLanes) {
      const Floats rounded = load<Floats>(values + at) * inverse + kRounder;
      store_low_bytes(x.codes + at, Words(rounded));
      sums += to_floats(Ints(rounded) - Ints(splat(kRounder)));
    }
    const auto sum = int(reduce_sum(sums));
    if constexpr (kA.has_zero_point) x.zero_point_corrections[g] = -dot_zero_point(C) * uint32_t(sum);
    if constexpr (kA.has_min && kA.integer_scales) x.group_sums[place_of_group_sum(g)] = sum;
    if constexpr (kA.has_min && !kA.integer_scales) x.sum[0] = x.scale * float(sum);
  }
}
#endif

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
#if IX_LANES == 16
  if constexpr (!kNarrowSums && C.group % kLanes == 0) return quantize_by_vectors<C>(values, x);
#endif
  const float largest = full_scale<C>(values), inverse = largest > 1e-30f ? 127 / largest : 0;
  x.scale = largest * (1.0f / 127);
  for (int g = 0; g < kA.groups; ++g) {
    int group_sum = 0;
    UNROLLED (int c = 0; c < kA.chains / kA.groups; ++c) {
      const int chain = g * (kA.chains / kA.groups) + c;
      QuadInts sums = {};
      UNROLLED (int i = 0; i < kA.chain; ++i) {
        const int at = 4 * (chain * kA.chain + i);
        const auto rounded = QuadInts(load<Quad>(values + at) * inverse + kRounder);
        const auto bytes = Vector<int8_t, 16>(rounded);
        store(x.codes + at,
              QuadInts(shuffle_lanes<0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12>(bytes, bytes))[0]);
        sums += rounded - QuadInts(kRounder - Quad{});
      }
      const int low = sums[0] + sums[1], high = sums[2] + sums[3];
      if constexpr (kA.has_zero_point) {
        const uint32_t low_correction = -dot_zero_point(C) * low, high_correction = -dot_zero_point(C) * high;
        x.zero_point_corrections[chain] =
            kNarrowSums ? (low_correction & 0xffff) | high_correction << 16 : low_correction + high_correction;
      }
      group_sum += low + high;
    }
    if constexpr (kA.has_min && kA.integer_scales) x.group_sums[place_of_group_sum(g)] = group_sum;
    if constexpr (kA.has_min && !kA.integer_scales) x.sum[0] = x.scale * float(group_sum);
  }
}

}  // namespace
}  // namespace ix
