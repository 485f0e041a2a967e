// Per-tensor inputs to quantization, like llama-quantize's --tensor-type and --imatrix.
#pragma once

#include "core/importance.h"

namespace ix {

struct QuantRecipe {
  std::map<std::string, TensorType> types;  // these override the mix; without a mix, other tensors keep their type
  Importance importance;
};

}  // namespace ix
