// The backend for AVX-512 with VNNI.
#include "backends/simd/x86.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kAvx512VnniKernels = make_table("avx512-vnni");
}
