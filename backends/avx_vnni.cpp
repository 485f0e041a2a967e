// The backend for AVX2 with AVX-VNNI.
#include "backends/simd/x86.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kAvxVnniKernels = make_table("avx-vnni");
}
