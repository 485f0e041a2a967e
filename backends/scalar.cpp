// The backend for any CPU, in plain C++.
#include "backends/simd/scalar.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/amx/table.h"
#include "backends/simd/amx_model.h"

namespace ix {
extern constinit const KernelTable kScalarKernels = make_table("scalar");
#ifdef __x86_64__
extern constinit const KernelTable kScalarAmxModelKernels = make_amx_table<AmxModel>("amx-model");
#endif
}  // namespace ix
