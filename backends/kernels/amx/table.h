// A backend's KernelTable with its large integer products moved to AMX. Its results stay the same to the bit.
#pragma once

#include "backends/kernels/amx/attention.h"
#include "backends/kernels/amx/matmul.h"
#include "backends/kernels/table.h"

namespace ix {
namespace {

template <class Amx>
constexpr KernelTable make_amx_table(const char* name) {
  static_assert(!kNarrowSums && !kSignedCodes, "AMX makes the sums that VNNI makes");
  KernelTable table = make_table(name);
  table.attend = [](const AttentionTask& task, uint8_t* scratch) { attend(task, scratch, &kAmxPageProducts<Amx>); };
  table.attend_split = [](const AttentionTask& task, int split, uint8_t* partial, uint8_t* scratch) {
    attend_split(task, split, partial, scratch, &kAmxPageProducts<Amx>);
  };
  table.input_bytes = amx_input_bytes;
  table.prepare_input = prepare_amx_input;
  table.matmul = amx_matmul<Amx>;
  return table;
}

}  // namespace
}  // namespace ix
