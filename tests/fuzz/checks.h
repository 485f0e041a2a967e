// What the targets share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <span>
#include <string>

namespace ix::fuzz {

inline std::span<const uint8_t> bytes_of(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

// In the folder where the fuzzer runs.
inline std::string saved(const std::string& name, std::string_view bytes) {
  std::ofstream(name, std::ios::binary) << bytes;
  return name;
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

}  // namespace ix::fuzz
