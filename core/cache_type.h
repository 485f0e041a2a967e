// The formats of the KV cache.
#pragma once

#include <string_view>

namespace ix {

// In order of decreasing size. The turbo types have 4 and 3 bits a value (see backends/kernels/turbo.h).
enum class CacheType { F16, Q8_0, Turbo4, Turbo3 };

inline constexpr std::string_view kCacheTypeNames[] = {"f16", "q8_0", "turbo4", "turbo3"};

[[gnu::always_inline]] constexpr bool is_turbo(CacheType type) { return type >= CacheType::Turbo4; }

}  // namespace ix
