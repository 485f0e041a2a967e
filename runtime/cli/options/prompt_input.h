// Reads prompts and other text from arguments, files and pipes: escapes, encodings and line ends.
#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/strings.h"
#include "runtime/cli/terminal/log.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/standard_streams.h"
#include "runtime/platform/text_file.h"
#include "runtime/text/utf8.h"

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
      out += kMeanings[kLetters.find(escape[0])];
      ++at;
    } else if (escape.size() == 3 && escape[0] == 'x' && std::from_chars(&escape[1], end, byte, 16).ptr == end) {
      out += static_cast<char>(byte);
      at += escape.size();
    } else {
      out += text[at];
    }
  }
  return out;
}

// Waits for as long as it takes, as `cat` does. A pipe that nobody writes to would look like a hang, so it says so.
inline std::string read_standard_input_patiently() {
  constexpr std::chrono::seconds kMoment(2);
  FileGuard::add_input(kStandardInputPath);
  if (!input_is_terminal() && !os::input_is_closed() && !os::wait_for_input(kMoment))
    print_message("Waiting for standard input; if there is none to come, add <{}\n", os::kNullDevice);
  return read_standard_input();
}

inline std::string read_bytes(const std::string& path) {
  return path == "-" ? read_standard_input_patiently() : read_file(path);
}

// `encoding` is that of --encoding. Nothing means UTF-8, for a file that the flag does not apply to.
using Encoding = std::optional<std::string>;

// UTF-16 or UTF-32, if the bytes start with the byte order mark of either.
inline Encoding wide_encoding_of(std::string_view bytes) {
  if (bytes.starts_with(std::string_view("\xFF\xFE\0\0", 4))) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  return std::nullopt;
}

// Gives UTF-8, or fails with the reason why `bytes` are no text.
inline std::string decode_text(std::string_view bytes, const std::string& name, const Encoding& encoding) {
  // A PDF can be valid text, but that text is not the document's.
  if (bytes.starts_with("%PDF-")) fail("{} is a PDF file, not text; `pdftotext` extracts its text", name);
  std::string text;
  std::string rest(bytes);
  TextDecoder decoder(encoding.value_or("UTF-8"));
  const bool is_whole = decoder.decode(rest, text) && rest.empty();
  decoder.finish(text);
  if (is_whole && text.find('\0') == std::string::npos) return text;

  if (const Encoding wide = wide_encoding_of(bytes)) {
    if (ascii_lowercase(encoding.value_or("")) != ascii_lowercase(*wide))
      fail("{} is {} text; save it as UTF-8{}", name, *wide,
           encoding ? fmt::format(", or give --encoding {}", *wide) : "");
  } else if (bytes.find('\0') != std::string_view::npos) {
    fail("{} is not {} text: it has NUL bytes, as pictures, office files and UTF-16 do; give plain text{}", name,
         encoding.value_or("UTF-8"), encoding ? ", or name its encoding with --encoding" : "");
  }
  fail("line {} of {} is not {} text; save it as UTF-8{}", 1 + std::ranges::count(text, '\n'), name,
       encoding.value_or("UTF-8"), encoding ? ", or name its encoding with --encoding, such as windows-1252" : "");
}

inline std::string read_decoded(const std::string& path, const Encoding& encoding) {
  return decode_text(read_bytes(path), path == "-" ? "standard input" : path, encoding);
}

// Without what editors add: a byte order mark, carriage returns before newlines, and the last newline.
inline std::string read_text(const std::string& path, const Encoding& encoding = {}) {
  const std::string decoded = read_decoded(path, encoding);
  std::string text;
  for (const char byte : without_byte_order_mark(decoded)) {
    if (byte == '\n' && text.ends_with('\r')) text.pop_back();
    text += byte;
  }
  if (text.find('\n') == std::string::npos)
    std::ranges::replace(text, '\r', '\n');  // as the classic Mac OS ended lines
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

// With a blank line between each two.
inline std::string join_texts(std::vector<std::string> texts) {
  std::erase(texts, "");
  return fmt::to_string(fmt::join(texts, "\n\n"));
}

}  // namespace ix
