// The backend for WebAssembly's SIMD128.
#include "backends/simd/wasm.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/table.h"

namespace ix {
extern constinit const KernelTable kSimd128Kernels = make_table("simd128");
}
