// Intel's AMX instructions. amx_model.h says what each does.
//
// They are in assembly, so that they need no compiler flag and can share a file with the AVX-512 kernels. GCC's
// intrinsics also fail to tell the compiler which memory they read.
#pragma once

#include "backends/simd/amx_config.h"

namespace ix {
namespace {

struct AmxHardware {
  INLINE static void configure(const AmxConfig& config) { asm volatile("ldtilecfg %0" : : "m"(config)); }
  INLINE static void release() { asm volatile("tilerelease"); }

  template <int Register>
  INLINE static void zero() {
    asm volatile("tilezero %%tmm%c0" : : "i"(Register));
  }

  template <int Register>
  INLINE static void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(Register) : "memory");
  }

  template <int Register>
  INLINE static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(Register) : "memory");
  }

  template <SignedSide S, int Sums, int Left, int Right>
  INLINE static void dot() {
    if constexpr (S == SignedSide::Both) {  // NOLINT(bugprone-branch-clone): the instructions differ
      asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    } else if constexpr (S == SignedSide::Left) {
      asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(Sums), "i"(Left), "i"(Right));
    }
  }
};

}  // namespace
}  // namespace ix
