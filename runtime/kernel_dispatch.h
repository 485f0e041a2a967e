// Picks the kernels for this CPU. The rest of the runtime is built for the baseline ISA, and calls through the table.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/kernel_table.h"

namespace ix {

extern const KernelTable kScalarKernels, kAvx2Kernels, kAvx512Kernels, kAvx512VnniKernels;

// The tables that this CPU can run, the best first.
inline std::vector<const KernelTable*> usable_kernels() {
  std::vector<const KernelTable*> tables;
#ifdef __x86_64__
  // These also check that the operating system saves the wide registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (avx512 && __builtin_cpu_supports("avx512vnni")) tables.push_back(&kAvx512VnniKernels);
  if (avx512) tables.push_back(&kAvx512Kernels);
  if (avx2) tables.push_back(&kAvx2Kernels);
#endif
  tables.push_back(&kScalarKernels);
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
