// What a conversion is told about single tensors.
#pragma once

#include "core/importance.h"

namespace ix {

struct Recipe {
  std::map<std::string, TensorType> types;  // without a mix, the tensors that are not here stay as they are
  Importance importance;
};

}  // namespace ix
