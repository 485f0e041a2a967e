// A token id: an index into the vocabulary.
#pragma once

#include <cstdint>

namespace ix {

using Token = int32_t;
// In a prompt on its way to the engine, it holds the place of one token of an image.
inline constexpr Token kImageToken = -2;

}  // namespace ix
