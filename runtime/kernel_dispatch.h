// Runtime CPU dispatch: picks the backend's KernelTable for this CPU. The rest of the runtime is built for the baseline
// ISA, and calls the kernels only through that table.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/kernel_table.h"
#include "runtime/platform/cpu_features.h"

namespace ix {

extern const KernelTable kScalarKernels, kAvx2Kernels, kAvxVnniKernels, kAvx512Kernels, kAvx512VnniKernels,
    kNeonKernels, kNeonDotKernels, kNeonI8mmKernels, kSimd128Kernels;

// The tables that this CPU can run, the best first.
inline std::vector<const KernelTable*> usable_kernels() {
  std::vector<const KernelTable*> tables;
  [[maybe_unused]] const CpuFeatures cpu = cpu_features();
#if defined(__x86_64__)
  if (cpu.avx512 && cpu.avx512_vnni) tables.push_back(&kAvx512VnniKernels);
  if (cpu.avx512) tables.push_back(&kAvx512Kernels);
  if (cpu.avx2 && cpu.avx_vnni) tables.push_back(&kAvxVnniKernels);
  if (cpu.avx2) tables.push_back(&kAvx2Kernels);
#elif defined(__aarch64__)
  if (cpu.dot && cpu.i8mm) tables.push_back(&kNeonI8mmKernels);
  if (cpu.dot) tables.push_back(&kNeonDotKernels);
  tables.push_back(&kNeonKernels);
#elif defined(__wasm_simd128__)
  tables.push_back(&kSimd128Kernels);
#endif
#ifndef IX_WITHOUT_SCALAR  // it would add a third to the WebAssembly module
  tables.push_back(&kScalarKernels);
#endif
  std::erase_if(tables,
                [](const KernelTable* table) { return table->name == nullptr; });  // see KERNELS in the Makefile
  return tables;
}

// An empty name, or "auto", picks the best.
inline const KernelTable& pick_kernels(std::string_view name) {
  std::vector<std::string_view> names;
  for (const KernelTable* table : usable_kernels()) {
    if (name.empty() || name == "auto" || name == table->name) return *table;
    names.emplace_back(table->name);
  }
  fail<UsageError>("this CPU has no {} kernels; --isa takes {}", name, fmt::join(names, ", "));
}

}  // namespace ix
