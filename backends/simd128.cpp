#include "backends/simd/wasm.h"
// The wrapper comes first.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kSimd128Kernels = make_table("simd128");
}
