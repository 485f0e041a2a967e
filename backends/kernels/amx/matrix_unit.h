// How all the AMX kernels use the tile registers. `Amx` is the instructions, or the model of them.
//
// A row of a left operand is one token's or query's bytes. A row of a right operand is a vector of quads, just as a
// panel or a KV page holds them for VNNI. So a row of sums is the vector that VNNI's dot products would have made.
#pragma once

#include "backends/simd/amx_config.h"

namespace ix {
namespace {

// With fewer tokens or queries, most of a tile's rows would be idle, and the vector kernels run instead.
constexpr int kMinAmxRows = 9;

template <class Amx>
class MatrixUnit {
 public:
  // Four products are in flight, in registers 0 to 3, and two operands of each side.
  static constexpr int kProducts = 4;
  using Sums = Ints[kProducts][kAmxRows];

  // The thread may run another library's AMX code in between, so nothing is kept from one kernel call to the next.
  // Without tiles in use, the system has less to save, and the core may sleep deeper.
  INLINE ~MatrixUnit() {
    if (rows_ > 0) amx_.release();
  }

  // A left operand has `rows` rows of `depth` bytes.
  INLINE void set_shape(int rows, int depth) {
    if (rows == rows_ && depth == depth_) return;
    rows_ = rows;
    depth_ = depth;
    AmxConfig config;
    for (int tile = 0; tile < kAmxRegisters; ++tile) {
      config.rows[tile] = tile >= kRight ? depth / 4 : rows;
      config.row_bytes[tile] = tile >= kLeft && tile < kRight ? depth : sizeof(Words);
    }
    amx_.configure(config);
  }

  template <int Left>
  INLINE void load_left(const void* from, size_t stride) {
    amx_.template load<kLeft + Left>(from, stride);
  }

  template <int Right>
  INLINE void load_right(const void* from, size_t stride = sizeof(Words)) {
    amx_.template load<kRight + Right>(from, stride);
  }

  template <SignedSide S, int Product, int Left, int Right>
  INLINE void add_product() {
    amx_.template dot<S, Product, kLeft + Left, kRight + Right>();
  }

  // One left operand times four right ones. right_at(product) gives each one's address.
  template <SignedSide S, class RightAt>
  INLINE void add_four_products(const RightAt& right_at, size_t stride = sizeof(Words)) {
    load_right<0>(right_at(0), stride);
    add_product<S, 0, 0, 0>();
    load_right<1>(right_at(1), stride);
    add_product<S, 1, 0, 1>();
    load_right<0>(right_at(2), stride);
    add_product<S, 2, 0, 0>();
    load_right<1>(right_at(3), stride);
    add_product<S, 3, 0, 1>();
  }

  // In each round, multiply(round) adds products to sums that start at zero, and use(round, sums) takes those. The
  // vector units use one round's sums while the matrix unit makes the next one's.
  template <class Multiply, class Use>
  INLINE void run_rounds(int rounds, const Multiply& multiply, const Use& use) {
    Sums sums;
    for (int round = 0; round <= rounds; ++round) {
      if (round < rounds) {
        zero_sums();
        multiply(round);
      }
      if (round > 0) use(round - 1, sums);
      if (round < rounds) store_sums(sums);
    }
  }

 private:
  static constexpr int kLeft = 4, kRight = 6;  // the first registers of the operands

  INLINE void zero_sums() {
    amx_.template zero<0>();
    amx_.template zero<1>();
    amx_.template zero<2>();
    amx_.template zero<3>();
  }

  INLINE void store_sums(Sums& sums) {
    amx_.template store<0>(sums[0], sizeof(Ints));
    amx_.template store<1>(sums[1], sizeof(Ints));
    amx_.template store<2>(sums[2], sizeof(Ints));
    amx_.template store<3>(sums[3], sizeof(Ints));
  }

  Amx amx_;
  int rows_ = 0, depth_ = 0;
};

// Where 16-bit numbers were multiplied as two planes of bytes.
INLINE Ints join_planes(Ints low_sums, Ints high_sums) { return Ints(Words(low_sums) + (Words(high_sums) << 8)); }

}  // namespace
}  // namespace ix
