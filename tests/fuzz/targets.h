// One fuzzer holds several targets, since each would take minutes to compile. FUZZ_TARGET names the one to run.
#pragma once

#include <cstdlib>
#include <map>
#include <span>
#include <string>

#include "core/error.h"

namespace ix::fuzz {

using Target = void (*)(const std::string& input);

inline std::span<const uint8_t> bytes_of(const std::string& text) {
  return {reinterpret_cast<const uint8_t*>(text.data()), text.size()};
}

inline void require(bool holds) {
  if (!holds) std::abort();
}

// Refusing an input with our own error is right. Any other exception is a finding.
inline int run(const std::map<std::string, Target>& targets, const uint8_t* data, size_t size) {
  static const Target target = targets.at(std::getenv("FUZZ_TARGET"));
  try {
    target(std::string(data, data + size));
  } catch (const Error&) {
    return 0;
  }
  return 0;
}

}  // namespace ix::fuzz
