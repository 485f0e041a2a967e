#include "backends/simd/neon.h"
// The wrapper comes first.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kNeonKernels = make_table("neon");
}
