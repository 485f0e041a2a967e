#include "backends/simd/neon.h"
// The wrapper comes first.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kNeonDotKernels = make_table("neon-dot");
}
