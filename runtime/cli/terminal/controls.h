// Strips control characters from messages, which quote files, rows and arguments that may hold terminal escapes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ix {

// Control bytes become spaces, but for those in `kept`.
inline std::string without_controls(std::string text, std::string_view kept = "\n\t") {
  for (char& byte : text)
    if ((static_cast<uint8_t>(byte) < ' ' || byte == 0x7F) && kept.find(byte) == std::string_view::npos) byte = ' ';
  return text;
}

}  // namespace ix
