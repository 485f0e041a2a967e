// What decides, besides their content, whether two sequences may share entries of the prefix cache.
#pragma once

#include <bit>
#include <cstdint>
#include <span>

#include "runtime/engine/sampling/random.h"

namespace ix {

struct CacheScope {
  uint64_t id = 0;

  // The salt keeps clients apart. Other LoRA scales, and LongRoPE's long factors, make other keys of the same tokens.
  static CacheScope of(uint64_t salt, std::span<const float> adapter_scales, bool long_rope) {
    for (const float scale : adapter_scales) salt = split_mix(salt, std::bit_cast<uint32_t>(scale));
    return {salt << 1 | uint64_t{long_rope}};
  }

  [[nodiscard]] bool has_long_rope() const { return (id & 1) != 0; }
  bool operator==(const CacheScope&) const = default;
};

}  // namespace ix
