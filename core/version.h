// The program's version and build. The Makefile reads the version from here too.
#pragma once

namespace ix {

inline constexpr const char* kVersion = "0.1.0";
extern const char* const kCommit;
extern const char* const kBuild;  // a checksum of the objects that were linked

}  // namespace ix
