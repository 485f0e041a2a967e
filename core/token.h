// A token id: an index into the vocabulary.
#pragma once

#include <cstdint>

namespace ix {

using Token = int32_t;

}  // namespace ix
