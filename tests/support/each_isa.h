// Runs a test once for each set of kernels that this CPU has.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "runtime/kernel_dispatch.h"

namespace ix::testing {

class EachIsa : public ::testing::TestWithParam<const KernelTable*> {
 protected:
  const KernelTable& kernels = *GetParam();
  std::mt19937 random{7};
};

inline std::string isa_name(const ::testing::TestParamInfo<const KernelTable*>& info) {
  std::string name = info.param->name;
  std::replace(name.begin(), name.end(), '-', '_');
  return name;
}

}  // namespace ix::testing

#define TEST_ON_EACH_ISA(Suite) \
  INSTANTIATE_TEST_SUITE_P(Isa, Suite, ::testing::ValuesIn(::ix::usable_kernels()), ::ix::testing::isa_name)
