// Looks at a body's strings without parsing it, which takes a fiftieth of the time. It need not be valid JSON.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace ix::raw_json {

// Where the run of backslashes that ends before `end` starts.
inline size_t start_of_backslashes(std::string_view text, size_t end) {
  while (end > 0 && text[end - 1] == '\\') --end;
  return end;
}

// Calls use(part, is_string) for the parts in order. A string's part lacks its quotes, and keeps its escapes.
template <class Use>
void split(std::string_view body, const Use& use) {
  for (size_t open = body.find('"'); open != std::string_view::npos; open = body.find('"', 1)) {
    use(body.substr(0, open + 1), false);
    body.remove_prefix(open + 1);
    size_t close = body.find('"');
    while (close != std::string_view::npos && (close - start_of_backslashes(body, close)) % 2 == 1)
      close = body.find('"', close + 1);
    close = std::min(close, body.size());
    use(body.substr(0, close), true);
    body.remove_prefix(close);
  }
  use(body, false);
}

// About `bytes` of a string's part, up to the end of a character or an escape.
inline std::string_view start_of(std::string_view text, size_t bytes) {
  constexpr size_t kLongestEscape = 6;
  if (bytes >= text.size()) return text;
  for (size_t end = bytes; end > 0 && end + kLongestEscape > bytes; --end)
    if (text[end - 1] == '\\') return text.substr(0, start_of_backslashes(text, end));
  while (bytes > 0 && (text[bytes] & 0xC0) == 0x80) --bytes;
  return text.substr(0, bytes);
}

// The same JSON with its long strings cut in proportion, so that about `bytes` of them are left.
inline std::string excerpt(std::string_view body, size_t bytes) {
  constexpr uint64_t kKeptWhole = 256;  // keys, names and ids
  std::string shorter;
  split(body, [&](std::string_view part, bool is_string) {
    shorter += is_string ? start_of(part, std::max(kKeptWhole, uint64_t{bytes} * part.size() / body.size())) : part;
  });
  return shorter;
}

}  // namespace ix::raw_json
