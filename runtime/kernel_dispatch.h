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

extern const KernelTable kScalarKernels, kAvx2Kernels, kAvxVnniKernels, kAvx512Kernels, kAvx512VnniKernels, kAmxKernels,
    kAmxModelKernels, kScalarAmxModelKernels, kNeonKernels, kNeonDotKernels, kNeonI8mmKernels, kSimd128Kernels;

// The tables that this CPU has the instructions for. The first is the default, which AMX is not until it has been
// timed.
inline std::vector<const KernelTable*> usable_kernels() {
  std::vector<const KernelTable*> tables;
  [[maybe_unused]] const CpuFeatures cpu = cpu_features();
#if defined(__x86_64__)
  if (cpu.avx512 && cpu.avx512_vnni) tables.push_back(&kAvx512VnniKernels);
  if (cpu.avx512 && cpu.avx512_vnni && cpu.amx) tables.push_back(&kAmxKernels);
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

#if defined(__x86_64__)
// For tests: the AMX kernels on a model of the instructions, over the AVX-512 kernels or else over the scalar ones.
inline const KernelTable& amx_model_kernels() {
  return usable_kernels()[0] == &kAvx512VnniKernels ? kAmxModelKernels : kScalarAmxModelKernels;
}
#endif

// Asking binds the whole process to larger signal stacks, so only a user of AMX does. Without it the results are the
// same.
inline const KernelTable& with_permission(const KernelTable* table) {
#if defined(__x86_64__)
  if (table == &kAmxKernels && !os::request_amx()) return kAvx512VnniKernels;
#endif
  return *table;
}

// An empty name, or "auto", picks the best.
inline const KernelTable& pick_kernels(std::string_view name) {
#if defined(__x86_64__)
  if (name == amx_model_kernels().name) return amx_model_kernels();
#endif
  std::vector<std::string_view> names;
  for (const KernelTable* table : usable_kernels()) {
    if (name.empty() || name == "auto" || name == table->name) return with_permission(table);
    names.emplace_back(table->name);
  }
  fail<UsageError>("this CPU has no {} kernels; --isa takes {}", name, fmt::join(names, ", "));
}

}  // namespace ix
