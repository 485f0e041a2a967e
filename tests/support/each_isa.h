// Runs a test once for each set of kernels that this CPU has.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "runtime/kernel_dispatch.h"

namespace ix::testing {

class EachIsa : public ::testing::TestWithParam<const KernelTable*> {
 protected:
  const KernelTable& kernels = with_permission(GetParam());
  std::mt19937 random{7};
};

inline std::vector<const KernelTable*> kernels_and_amx_model() {
  std::vector<const KernelTable*> tables = usable_kernels();
#if defined(__x86_64__)
  tables.push_back(&amx_model_kernels());
#endif
  return tables;
}

inline std::string isa_name(const ::testing::TestParamInfo<const KernelTable*>& info) {
  std::string name = info.param->name;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

}  // namespace ix::testing

#define TEST_ON_EACH_ISA(Suite) \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, ::testing::ValuesIn(::ix::usable_kernels()), ::ix::testing::isa_name)
#define TEST_ON_EACH_ISA_AND_AMX_MODEL(Suite)                                                       \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, ::testing::ValuesIn(::ix::testing::kernels_and_amx_model()), \
                           ::ix::testing::isa_name)
