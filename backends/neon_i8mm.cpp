// The backend for NEON with the dot product and i8mm.
#include "backends/simd/neon.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kNeonI8mmKernels = make_table("neon-i8mm");
}
