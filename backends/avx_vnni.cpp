#include "backends/simd/x86.h"
// The wrapper comes first.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kAvxVnniKernels = make_table("avx-vnni");
}
