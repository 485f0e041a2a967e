#pragma once

#include <cstdint>

namespace ix {

using Token = int32_t;

}  // namespace ix
