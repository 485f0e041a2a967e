// The backend for AVX-512 with VNNI, and those that add AMX to it. They share all their other code.
#include "backends/simd/x86.h"
// The kernels are written over the SIMD wrapper, so they must follow it.
#include "backends/kernels/amx/table.h"
#include "backends/simd/amx.h"
#include "backends/simd/amx_model.h"

namespace ix {
extern constinit const KernelTable kAvx512VnniKernels = make_table("avx512-vnni");
extern constinit const KernelTable kAmxKernels = make_amx_table<AmxHardware>("amx");
extern constinit const KernelTable kAmxModelKernels = make_amx_table<AmxModel>("amx-model");
}  // namespace ix
