// What decides, besides their content, whether two sequences may share entries of the prefix cache.
#pragma once

#include <cstdint>

namespace ix {

struct CacheScope {
  uint64_t id = 0;

  // The salt keeps clients apart. LongRoPE's short and long factors make different keys of the same tokens.
  static CacheScope of(uint64_t salt, bool long_rope) { return {salt << 1 | uint64_t{long_rope}}; }

  [[nodiscard]] bool has_long_rope() const { return (id & 1) != 0; }
  bool operator==(const CacheScope&) const = default;
};

}  // namespace ix
