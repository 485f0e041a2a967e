// AMX's instructions in plain C++, after Intel's Software Developer's Manual, so that the AMX kernels can be tested on
// any CPU. It traps wherever the manual has the processor raise an exception.
#pragma once

#include <type_traits>

#include "backends/simd/amx_config.h"

namespace ix {
namespace {

class AmxModel {
 public:
  // LDTILECFG. It also zeroes all the registers.
  ONE_COPY void configure(const AmxConfig& config) {
    require(config.palette == 1 && config.start_row == 0);
    for (const uint8_t byte : config.reserved) require(byte == 0);
    for (int i = 0; i < 16; ++i) {
      require(config.rows[i] <= (i < kAmxRegisters ? kAmxRows : 0) && config.row_bytes[i] <= kAmxRowBytes);
      require((config.rows[i] == 0) == (config.row_bytes[i] == 0));
    }
    config_ = config;
    std::memset(tiles_, 0, sizeof tiles_);
  }

  // TILERELEASE
  void release() { config_ = {}; }

  // TILEZERO
  template <int Register>
  void zero() {
    require_usable(Register);
    std::memset(tiles_[Register], 0, sizeof tiles_[Register]);
  }

  // TILELOADD
  template <int Register>
  ONE_COPY void load(const void* from, int64_t stride) {
    zero<Register>();
    for (int row = 0; row < config_.rows[Register]; ++row)
      std::memcpy(tiles_[Register][row], static_cast<const uint8_t*>(from) + row * stride, config_.row_bytes[Register]);
  }

  // TILESTORED
  template <int Register>
  ONE_COPY void store(void* to, int64_t stride) const {
    require_usable(Register);
    for (int row = 0; row < config_.rows[Register]; ++row)
      std::memcpy(static_cast<uint8_t*>(to) + row * stride, tiles_[Register][row], config_.row_bytes[Register]);
  }

  // TDPBSSD and its kin: sums[m][n] += left[m][4k + i] * right[k][4n + i], in 32 bits that wrap.
  template <SignedSide S, int Sums, int Left, int Right>
  void dot() {
    static_assert(Sums != Left && Sums != Right && Left != Right);
    using LeftByte = std::conditional_t<S == SignedSide::Right, uint8_t, int8_t>;
    using RightByte = std::conditional_t<S == SignedSide::Left, uint8_t, int8_t>;
    multiply<LeftByte, RightByte>(Sums, Left, Right);
  }

 private:
  static void require(bool holds) {
    if (!holds) __builtin_trap();
  }

  void require_usable(int tile) const { require(config_.rows[tile] > 0 && config_.row_bytes[tile] % 4 == 0); }

  template <class LeftByte, class RightByte>
  ONE_COPY void multiply(int sums, int left, int right) {
    require_usable(sums);
    require_usable(left);
    require_usable(right);
    require(config_.rows[sums] == config_.rows[left] && config_.row_bytes[sums] == config_.row_bytes[right]);
    require(config_.row_bytes[left] / 4 == config_.rows[right]);
    for (int m = 0; m < config_.rows[sums]; ++m)
      for (int n = 0; n < config_.row_bytes[sums] / 4; ++n) {
        auto sum = ix::load<uint32_t>(&tiles_[sums][m][4 * n]);
        for (int k = 0; k < config_.rows[right]; ++k)
          for (int i = 0; i < 4; ++i)
            sum += LeftByte(tiles_[left][m][4 * k + i]) * RightByte(tiles_[right][k][4 * n + i]);
        ix::store(&tiles_[sums][m][4 * n], sum);
      }
  }

  AmxConfig config_;
  uint8_t tiles_[kAmxRegisters][kAmxRows][kAmxRowBytes];
};

}  // namespace
}  // namespace ix
