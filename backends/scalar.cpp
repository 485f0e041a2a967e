#include "backends/simd/scalar.h"
// The wrapper comes first.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kScalarKernels = make_table("scalar");
}
