// Decodes a Python string literal from streamed text, for Pythonic tool calls.
#pragma once

#include <charconv>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/text/tools/json_scanner.h"
#include "runtime/text/utf8.h"

namespace ix {

// Unlike Python, it accepts a line break in a single-quoted string, which LFM2.5's template writes itself.
class PythonString {
 public:
  using Status = JsonScanner::Status;

  // `prefix` is in lower case. The first quote has been read.
  PythonString(std::string_view prefix, char quote)
      : quote_(quote),
        is_raw_(prefix.find('r') != std::string_view::npos),
        is_bytes_(prefix.find('b') != std::string_view::npos) {}

  [[nodiscard]] Status status() const { return status_; }

  // Appends the decoded text to `out`, escaped for JSON. Returns whether it consumed the byte.
  bool push(char byte, std::string& out) {
    if (delimiter_size_ == 0) return read_opening(byte);
    // Python reads every kind of line ending as a line feed.
    const bool ends_crlf = after_return_ && byte == '\n';
    after_return_ = byte == '\r';
    if (ends_crlf) return true;
    if (after_return_) byte = '\n';

    if (!escape_.empty() && read_escape(byte, out)) return true;
    if (status_ == Status::Malformed) return false;
    if (byte == quote_) {
      ++quotes_;
      if (quotes_ == delimiter_size_) status_ = Status::Done;
      return true;
    }
    out += json_escaped(std::string(quotes_, quote_));
    quotes_ = 0;
    if (byte == '\\') {
      escape_ = byte;
    } else {
      out += json_escaped({&byte, 1});
    }
    return true;
  }

 private:
  // Two quotes are an empty string, unless a third follows.
  bool read_opening(char byte) {
    if (byte == quote_) {
      ++quotes_;
      if (quotes_ < 2) return true;
      delimiter_size_ = 3;
      quotes_ = 0;
      return true;
    }
    delimiter_size_ = 1;
    if (quotes_ == 1) status_ = Status::Done;
    return false;
  }

  bool read_escape(char byte, std::string& out) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    if (escape_.size() > 1) return read_code(byte, out);
    const std::string_view starts_of_codes = is_bytes_ ? "x01234567" : "xuUN01234567";
    if (!is_raw_ && starts_of_codes.find(byte) != std::string_view::npos) {
      escape_ += byte;
      return true;
    }
    escape_.clear();
    const size_t letter = kLetters.find(byte);
    if (is_raw_ || (letter == std::string_view::npos && byte != '\n')) {
      out += json_escaped(std::string{'\\', byte});
    } else if (byte != '\n') {
      out += json_escaped(kMeanings.substr(letter, 1));
    }
    return true;
  }

  // \x41, \u0041, \U00000041 or \101. \N{name} is rejected: Unicode's table of names is larger than this program.
  bool read_code(char byte, std::string& out) {
    const char kind = escape_[1];
    const bool is_octal = kind >= '0' && kind <= '7';
    size_t whole_size = 4;
    if (kind == 'u') whole_size = 6;
    if (kind == 'U') whole_size = 10;
    const bool is_digit = is_octal ? byte >= '0' && byte <= '7' : std::isxdigit(uint8_t(byte)) != 0 && kind != 'N';
    if (is_digit) escape_ += byte;
    if (is_digit && escape_.size() < whole_size) return true;

    uint32_t code = 0;
    std::from_chars(escape_.data() + (is_octal ? 1 : 2), escape_.data() + escape_.size(), code, is_octal ? 8 : 16);
    if ((!is_digit && !is_octal) || code > (is_bytes_ ? 0x7F : 0x10FFFF)) {
      status_ = Status::Malformed;
      out += json_escaped(escape_);
      return is_digit;
    }
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    out += is_surrogate ? fmt::format("\\u{:04x}", code) : json_escaped(to_utf8(int32_t(code)));
    escape_.clear();
    return is_digit;
  }

  char quote_;
  bool is_raw_;
  bool is_bytes_;
  Status status_ = Status::Reading;
  size_t delimiter_size_ = 0;  // one quote or three, once that is known
  size_t quotes_ = 0;          // consecutive ones, which are held back
  bool after_return_ = false;
  std::string escape_;
};

}  // namespace ix
