// AMX's GEMM of a strip's unpacked column range. It gives the bits that tile.h gives, in one of two ways.
//
// By groups, each group of weights is one tile product. Its sums then go through the vector kernels' own float
// operations. A group fills at most half of a tile's depth, and its sums cost about as much as its product.
//
// By planes, for blocks of 256 with integer scales. A code times its scale has 16 bits, which make a plane of low bytes
// and one of high bytes. Both run at the full depth over the whole block, which leaves one sum for 256 weights.
#pragma once

#include "backends/kernels/amx/input.h"

namespace ix {
namespace {

// One column range of all the tokens.
struct AmxRange {
  Codes codes;
  const uint8_t* unpacked;
  int blocks;
  const uint8_t* input;  // the first token's row of it
  AmxInput layout;
  int tokens;
  Floats* totals;    // [token][kStripPanels]
  uint8_t* scratch;  // of kUnpackedBytes
};

template <class Amx, Arithmetic A>
class AmxGemm {
 public:
  static void multiply(MatrixUnit<Amx>& unit, const AmxRange& range, PacedPrefetcher& next) {
    AmxGemm gemm(unit, range, next);
    if constexpr (A.integer_scales && A.block == AmxInput::kRangeValues) {
      if (range.tokens >= kMinPlaneTokens && gemm.block_sums_are_exact()) return gemm.by_planes();
    }
    for (int first = 0; first < range.tokens; first += kAmxRows) gemm.by_groups(first);
  }

 private:
  static_assert(A.chains == A.groups && MatrixUnit<Amx>::kProducts == kStripPanels);
  using Sums = typename MatrixUnit<Amx>::Sums;
  using OneOutput = Tile<A, 1, 1, const Unpacked<A>>;
  using Shorts = Vector<int16_t, 2 * kLanes>;

  // By a count of instructions, making the planes costs what they save on three tiles of tokens.
  static constexpr int kMinPlaneTokens = 4 * kAmxRows;
  static constexpr int kPlanePanels = 2;  // their planes take 16 KiB, and so stay in L1

  struct Planes {
    Words low[A.block / 4], high[A.block / 4];
  };

  AmxGemm(MatrixUnit<Amx>& unit, const AmxRange& range, PacedPrefetcher& next)
      : unit_(unit), range_(range), weights_(reinterpret_cast<const Unpacked<A>*>(range.unpacked)), next_(next) {}

  [[nodiscard]] INLINE const uint8_t* row_of(int token) const { return range_.input + token * range_.layout.row_bytes; }
  [[nodiscard]] INLINE const Activations<A>* activations(int token) const {
    return reinterpret_cast<const Activations<A>*>(row_of(token));
  }
  [[nodiscard]] INLINE OneOutput output(int token, int block, int panel) const {
    return {weights_ + block * kStripPanels + panel, activations(token) + block,
            range_.totals + token * kStripPanels + panel};
  }

  // A round is one group of the strip's four panels, times a tile of tokens.
  void by_groups(int first) {
    const int tokens = smaller(kAmxRows, range_.tokens - first);
    BlockSum block_sums[A.integer_scales ? kAmxRows : 1][kStripPanels];
    const auto multiply = [&](int round) {
      const int block = round / A.groups, column = round % A.groups * A.group;
      next_.advance(A.group * kStripPanels);
      unit_.template load_left<0>(activations(first)[block].codes + column, range_.layout.row_bytes);
      unit_.template add_four_products<SignedSide::Left>(
          [&](int panel) { return weights_[block * kStripPanels + panel].quads + column / 4; });
    };
    const auto add_group = [&](int round, const Sums& sums) {
      const int block = round / A.groups, g = round % A.groups;
      for (int t = 0; t < tokens; ++t)
        UNROLLED (int p = 0; p < kStripPanels; ++p) {
          OneOutput tile = output(first + t, block, p);
          const Ints sum = sums[p][t] + tile.zero_point_correction(0, g);
          if constexpr (A.integer_scales) {
            block_sums[t][p] = add_scaled(g == 0 ? BlockSum{} : block_sums[t][p], sum, tile.w->scale(g));
            tile.block_sums[0][0] = block_sums[t][p];
          } else {
            tile.add(0, 0, to_floats(sum) * tile.w->factor(g), tile.x->scale);
          }
          if (g + 1 == A.groups) tile.finish();
        }
    };
    unit_.set_shape(kAmxRows, A.group);
    unit_.run_rounds(range_.blocks * A.groups, multiply, add_group);
  }

  // The vector kernels add up a block's groups in floats. That equals the planes' integer sum as long as no partial sum
  // can pass 2^24, which Q4_K's and Q5_K's nearly never can, and Q6_K's mostly can.
  [[nodiscard]] bool block_sums_are_exact() const {
    Floats highest = {}, lowest = {};
    for (int p = 0; p < kStripPanels; ++p)
      for (int g = 0; g < A.groups; ++g) {
        highest = larger(highest, weights_[p].scale(g));
        lowest = smaller(lowest, weights_[p].scale(g));
      }
    const auto largest_weight = int64_t(reduce_max(larger(highest, -lowest))) * magnitude_of(range_.codes);
    // Weights that are never negative make positive products with the positive codes only.
    const bool has_one_sign = range_.codes.zero_point == 0 && !any_above(-lowest, 0);
    int reach = 0;
    for (int token = 0; token < range_.tokens; ++token) {
      const auto [positive, negative] = load<CodeSums>(row_of(token) + range_.layout.code_sums_at());
      reach = larger(reach, has_one_sign ? larger(positive, negative) : positive + negative);
    }
    return largest_weight <= INT16_MAX && largest_weight * reach <= 1 << 24;
  }

  void make_planes(const Unpacked<A>& weights, Planes& planes) const {
    constexpr uint32_t kLowBytes = 0x00ff00ff;
    const auto zero_point = int16_t(range_.codes.zero_point);
    for (int g = 0; g < A.groups; ++g) {
      const Words scale = Words(__builtin_convertvector(weights.scale(g), Ints)) & 0xffff;
      const auto scaled = [&](Words codes) {
        return Words((Shorts(codes & kLowBytes) - zero_point) * Shorts(scale | scale << 16));
      };
      UNROLLED (int i = 0; i < A.group / 4; ++i) {
        const int quad = g * A.group / 4 + i;
        const Words even = scaled(weights.quad(quad)), odd = scaled(weights.quad(quad) >> 8);
        planes.low[quad] = (even & kLowBytes) | (odd << 8 & ~kLowBytes);
        planes.high[quad] = (even >> 8 & kLowBytes) | (odd & ~kLowBytes);
      }
    }
  }

  // A round is the whole block of two panels, times a tile of tokens.
  void by_planes() {
    static_assert(kPlanePanels * sizeof(Planes) <= kUnpackedBytes);
    auto* planes = reinterpret_cast<Planes*>(range_.scratch);
    unit_.set_shape(kAmxRows, kAmxRowBytes);
    for (int panel = 0; panel < kStripPanels; panel += kPlanePanels) {
      for (int p = 0; p < kPlanePanels; ++p) make_planes(weights_[panel + p], planes[p]);
      const auto multiply = [&](int round) {
        const int8_t* codes = activations(round * kAmxRows)->codes;
        for (int column = 0; column < A.block; column += 2 * kAmxRowBytes) {
          add_planes<0>(codes, planes, column);
          add_planes<1>(codes, planes, column + kAmxRowBytes);
        }
      };
      const auto finish_block = [&](int round, const Sums& sums) {
        const int first = round * kAmxRows;
        for (int t = 0; t < smaller(kAmxRows, range_.tokens - first); ++t)
          UNROLLED (int p = 0; p < kPlanePanels; ++p) {
            OneOutput tile = output(first + t, 0, panel + p);
            tile.block_sums[0][0] = to_floats(join_planes(sums[2 * p][t], sums[2 * p + 1][t]));
            tile.finish();
          }
      };
      unit_.run_rounds(ceil_div(range_.tokens, kAmxRows), multiply, finish_block);
    }
  }

  template <int Left>
  INLINE void add_planes(const int8_t* codes, const Planes* planes, int column) {
    next_.advance(kAmxRowBytes * kPlanePanels);
    unit_.template load_left<Left>(codes + column, range_.layout.row_bytes);
    unit_.template load_right<0>(planes[0].low + column / 4);
    unit_.template add_product<SignedSide::Left, 0, Left, 0>();
    unit_.template load_right<1>(planes[0].high + column / 4);
    unit_.template add_product<SignedSide::Both, 1, Left, 1>();
    unit_.template load_right<0>(planes[1].low + column / 4);
    unit_.template add_product<SignedSide::Left, 2, Left, 0>();
    unit_.template load_right<1>(planes[1].high + column / 4);
    unit_.template add_product<SignedSide::Both, 3, Left, 1>();
  }

  MatrixUnit<Amx>& unit_;
  const AmxRange range_;  // a copy, which the compiler need not read again after each store
  const Unpacked<A>* const weights_;
  PacedPrefetcher& next_;
};

}  // namespace
}  // namespace ix
