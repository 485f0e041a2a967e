// What the targets share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <span>
#include <string>

namespace ix::fuzz {

inline std::span<const uint8_t> bytes_of(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace ix::fuzz
