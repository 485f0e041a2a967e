// The backend for any CPU, in plain C++.
#include "backends/simd/scalar.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kScalarKernels = make_table("scalar");
}
