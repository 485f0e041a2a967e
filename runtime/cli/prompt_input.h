// Text as it comes from arguments, files and pipes.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

#include "core/strings.h"
#include "runtime/platform/standard_input.h"

namespace ix {

// \n \r \t \' \" \\ and \xHH. Any other backslash stays.
inline std::string expand_escapes(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\", kMeanings = "\n\r\t'\"\\";
  std::string out;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view escape = text[at] == '\\' ? text.substr(at + 1, 3) : "";
    const char* end = escape.data() + escape.size();
    uint8_t byte = 0;
    if (!escape.empty() && kLetters.find(escape[0]) != std::string_view::npos) {
      out += kMeanings[kLetters.find(text[++at])];
    } else if (escape.size() == 3 && escape[0] == 'x' && std::from_chars(&escape[1], end, byte, 16).ptr == end) {
      out += static_cast<char>(byte);
      at += escape.size();
    } else {
      out += text[at];
    }
  }
  return out;
}

inline std::string read_bytes(const std::string& path) { return path == "-" ? read_standard_input() : read_file(path); }

// Without what editors add: a byte order mark, carriage returns before newlines, and the last newline.
inline std::string read_text(const std::string& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    fail("{} is UTF-16 text; save it as UTF-8", path == "-" ? "standard input" : path);
  std::string text;
  for (size_t at = bytes.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0; at < bytes.size(); ++at)
    if (bytes[at] != '\r' || bytes[at + 1] != '\n') text += bytes[at];
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// The text piped in beside -p. Scripts often pass on a pipe that nobody writes to, so the wait for it is bounded.
inline std::string read_piped_text() {
  constexpr std::chrono::seconds kPatience(2);
  if (input_is_terminal() || input_is_partly_read()) return {};
  const InputState state = wait_for_input(kPatience);
  if (state == InputState::Silent)
    fmt::print(stderr, "warning: no input came in {} s, so the prompt is -p alone; `-f -` waits, `</dev/null` skips\n",
               kPatience.count());
  return state == InputState::Ready ? read_text("-") : "";
}

}  // namespace ix
