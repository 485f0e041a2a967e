// The Makefile reads the version from here too.
#pragma once

namespace ix {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace ix
