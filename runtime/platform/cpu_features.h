// Detects the SIMD extensions that this CPU has and that the operating system has enabled.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ix {

struct CpuFeatures {
  bool avx2 = false, avx_vnni = false, avx512 = false, avx512_vnni = false;
  bool dot = false, i8mm = false;
};

inline CpuFeatures cpu_features() {
  CpuFeatures cpu;
#if defined(__x86_64__)
  // Not every compiler's builtin knows F16C and AVX-VNNI.
  constexpr int kEax = 0, kEcx = 2;
  const auto cpuid_bit = [](unsigned leaf, unsigned subleaf, int which, unsigned bit) {
    unsigned registers[4] = {};
    return __get_cpuid_count(leaf, subleaf, registers, registers + 1, registers + 2, registers + 3) != 0 &&
           (registers[which] & bit) != 0;
  };
  cpu.avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && cpuid_bit(1, 0, kEcx, bit_F16C);
  cpu.avx_vnni = cpuid_bit(7, 1, kEax, bit_AVXVNNI);
  cpu.avx512 = cpu.avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  cpu.avx512_vnni = __builtin_cpu_supports("avx512vnni");
#elif defined(__aarch64__) && defined(__linux__)
  cpu.dot = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  cpu.i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
#endif
  return cpu;
}

}  // namespace ix
