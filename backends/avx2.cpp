// The backend for AVX2 with FMA and F16C.
#include "backends/simd/x86.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kAvx2Kernels = make_table("avx2");
}
