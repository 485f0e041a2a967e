// The formats of the KV cache.
#pragma once

#include <string_view>

namespace ix {

enum class CacheType { F16, Q8_0 };

inline constexpr std::string_view kCacheTypeNames[] = {"f16", "q8_0"};

}  // namespace ix
