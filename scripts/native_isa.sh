#!/bin/sh
# Prints the backend that runtime/kernel_dispatch.h would pick on this CPU, or nothing if the compiler cannot tell.
macros=$(c++ -march=native -dM -E -x c++ /dev/null 2>/dev/null) || exit 0
has() {
  for macro; do
    case $macros in *" $macro "*) ;; *) return 1 ;; esac
  done
}

# macOS hides AVX-512 from a program until it has used it, so the dispatch never picks it there.
if has __AVX512BW__ __AVX512DQ__ __AVX512VL__ && ! has __APPLE__; then
  if has __AVX512VNNI__; then echo avx512_vnni; else echo avx512; fi
elif has __AVX2__ __FMA__ __F16C__; then
  if has __AVXVNNI__; then echo avx_vnni; else echo avx2; fi
elif has __x86_64__; then
  echo scalar
fi
# On ARM a compiler that does not know the CPU leaves features out, so only the best backend is certain.
if has __ARM_FEATURE_DOTPROD __ARM_FEATURE_MATMUL_INT8; then echo neon_i8mm; fi
