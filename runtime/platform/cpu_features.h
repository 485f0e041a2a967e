// Detects the SIMD extensions that this CPU has and that the operating system has enabled.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "runtime/platform/os.h"

namespace ix {

struct CpuFeatures {
  bool avx2 = false, avx_vnni = false, avx512 = false, avx512_vnni = false, amx = false;
  bool dot = false, i8mm = false;
};

#if defined(__x86_64__)
struct Cpuid {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;  // all 0 for a leaf that this CPU lacks

  Cpuid(unsigned leaf, unsigned subleaf) { __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx); }
};

// XCR0: the registers that the system saves when it switches threads.
inline unsigned saved_register_state() {
  unsigned low = 0, high = 0;
  if ((Cpuid(1, 0).ecx & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

inline CpuFeatures cpu_features() {
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xE6, kTileState = 0x60000;
  constexpr unsigned kAmxTile = 1 << 24, kAmxInt8 = 1 << 25;  // GCC and Clang name these differently
  const auto has_all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  const Cpuid basic(1, 0), extended(7, 0);
  const unsigned saved = saved_register_state();
  CpuFeatures cpu;
  cpu.avx2 = has_all(saved, kYmmState) && has_all(basic.ecx, bit_FMA | bit_F16C) && has_all(extended.ebx, bit_AVX2);
  cpu.avx_vnni = has_all(Cpuid(7, 1).eax, bit_AVXVNNI);
  cpu.avx512 = cpu.avx2 && has_all(saved, kZmmState) &&
               has_all(extended.ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
  cpu.avx512_vnni = has_all(extended.ecx, bit_AVX512VNNI);
  cpu.amx = has_all(saved, kTileState) && has_all(extended.edx, kAmxTile | kAmxInt8);
  return cpu;
}
#elif defined(__aarch64__)
inline CpuFeatures cpu_features() {
  const os::ArmFeatures arm = os::arm_features();
  return {.dot = arm.dot, .i8mm = arm.i8mm};
}
#else
inline CpuFeatures cpu_features() { return {}; }
#endif

}  // namespace ix
