// Copies one JSON value out of streamed text, and repairs it where that is safe.
#pragma once

#include <cctype>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/strings.h"
#include "runtime/text/json.h"
#include "runtime/text/notation.h"

namespace ix {

// Escapes `text` for use between the quotes of a JSON string.
inline std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (const size_t at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
      escaped += {'\\', "\"\\nrt"[at]};
    } else if (uint8_t(byte) < ' ') {
      escaped += fmt::format("\\u{:04x}", int{byte});
    } else {
      escaped += byte;
    }
  }
  return escaped;
}

// Repairs only unambiguous mistakes: line breaks and stray backslashes in strings, trailing commas, and Python's
// quotes, True, False and None. Also converts Gemma's notation to JSON.
class JsonScanner {
 public:
  enum class Status { Reading, Done, Malformed };

  explicit JsonScanner(Notation notation = Notation::Json) : notation_(notation) {}

  // Appends finished JSON to `out`. Returns how many bytes it consumed: all, or those before the value ends or breaks.
  size_t push(std::string_view text, std::string& out) {
    size_t at = 0;
    while (at < text.size() && status_ == Status::Reading)
      if (read(text[at], out)) ++at;
    return at;
  }

  [[nodiscard]] Status status() const { return status_; }

  // The repaired JSON of a text that holds one value and nothing else.
  static std::optional<std::string> repair(std::string text) {
    JsonScanner scanner;
    std::string json;
    text += ' ';  // ends a bare word
    const size_t used = scanner.push(text, json);
    if (scanner.status_ != Status::Done || text.find_first_not_of(kBlanks, used) != std::string::npos) return {};
    return json;
  }

 private:
  enum class Next { Value, Key, Colon, Comma };

  static constexpr char kGemmaString = kGemmaQuote[0];  // as `quote_`
  static constexpr size_t kMaxKeyBytes = 256;

  // The read functions return whether they consumed the byte. If not, it is read again in the new state.
  bool read(char byte, std::string& out) {
    if (quote_ == kGemmaString) return read_gemma_string(byte, out);
    return quote_ != 0 ? read_quoted(byte, out) : read_unquoted(byte, out);
  }

  // Whether the byte belongs to a number, a keyword, or one of Gemma's unquoted keys.
  [[nodiscard]] bool continues_word(char byte) const {
    if (next_ == Next::Value) return std::isalnum(uint8_t(byte)) || byte == '-' || byte == '+' || byte == '.';
    if (next_ != Next::Key || notation_ != Notation::Gemma) return false;
    const bool is_utf8_continuation = (byte & 0xC0) == 0x80;
    const bool is_delimiter = std::string_view(" \t\r\n<\"'{}[](),:").find(byte) != std::string_view::npos;
    return !is_delimiter && (word_.size() < kMaxKeyBytes || is_utf8_continuation);
  }

  bool read_unquoted(char byte, std::string& out) {
    const bool is_gemma = notation_ == Notation::Gemma;
    const bool may_start_string = next_ == Next::Value || next_ == Next::Key;
    if (is_gemma && word_.empty() && may_start_string && byte == kGemmaQuote[escape_.size()]) {
      escape_ += byte;
      if (escape_ == kGemmaQuote) begin_string(kGemmaString, out);
    } else if (!escape_.empty()) {
      status_ = Status::Malformed;
    } else if (continues_word(byte)) {
      word_ += byte;
    } else if (next_ == Next::Key && !word_.empty()) {
      out += std::exchange(gap_, {}) + '"' + json_escaped(std::exchange(word_, {})) + '"';
      next_ = Next::Colon;
      return false;
    } else if (!word_.empty()) {
      end_word(out);
      return false;
    } else if (kBlanks.find(byte) != std::string_view::npos) {
      if (!closers_.empty()) gap_ += byte;
    } else if (next_ == Next::Comma && byte == ',') {
      gap_ += is_gemma ? ", " : ",";
      next_ = closers_.back() == ']' ? Next::Value : Next::Key;
    } else if (next_ == Next::Colon && byte == ':') {
      gap_ += is_gemma ? ": " : ":";
      next_ = Next::Value;
    } else if (may_start_string && (byte == '"' || byte == '\'')) {
      begin_string(byte, out);
    } else if (next_ == Next::Value && (byte == '{' || byte == '[')) {
      out += std::exchange(gap_, {}) + byte;
      closers_ += byte == '{' ? '}' : ']';
      next_ = byte == '{' ? Next::Key : Next::Value;
    } else if (closers_.ends_with(byte) && (next_ == Next::Comma || next_ == Next::Key || byte == ']')) {
      std::erase(gap_, ',');  // a trailing comma
      out += std::exchange(gap_, {}) + byte;
      closers_.pop_back();
      end_value();
    } else {
      out += std::exchange(gap_, {});
      status_ = Status::Malformed;
    }
    return status_ != Status::Malformed;
  }

  bool read_quoted(char byte, std::string& out) {
    if (!escape_.empty()) return read_escape(byte, out);
    if (byte == '\\') {
      escape_ = byte;
    } else if (byte != quote_) {
      out += json_escaped({&byte, 1});
    } else {
      end_string(out);
    }
    return true;
  }

  // Gemma's strings have no escapes. Only what may become the closing quote is held back.
  bool read_gemma_string(char byte, std::string& out) {
    if (byte != kGemmaQuote[escape_.size()]) {
      const bool is_plain = escape_.empty();
      out += json_escaped(is_plain ? std::string(1, byte) : std::exchange(escape_, {}));
      return is_plain;
    }
    escape_ += byte;
    if (escape_ == kGemmaQuote) end_string(out);
    return true;
  }

  void begin_string(char quote, std::string& out) {
    out += std::exchange(gap_, {}) + '"';
    quote_ = quote;
    escape_.clear();
  }

  void end_string(std::string& out) {
    out += '"';
    quote_ = 0;
    escape_.clear();
    if (next_ != Next::Key) return end_value();
    next_ = Next::Colon;
  }

  bool read_escape(char byte, std::string& out) {
    const std::string_view allowed = escape_.size() == 1 ? "\"'\\/bfnrtu" : "0123456789abcdefABCDEF";
    if (allowed.find(byte) == std::string_view::npos) {
      out += '\\' + std::exchange(escape_, {});  // not an escape, so the backslash is literal
      return false;
    }
    escape_ = byte == '\'' ? "'" : escape_ + byte;
    if (!escape_.starts_with("\\u") || escape_.size() == 6) out += std::exchange(escape_, {});
    return true;
  }

  void end_word(std::string& out) {
    std::string word = std::exchange(word_, {});
    if (word == "True") word = "true";
    if (word == "False") word = "false";
    if (word == "None") word = "null";
    out += std::exchange(gap_, {}) + word;
    if (Json::accept(word)) return end_value();
    status_ = Status::Malformed;
  }

  void end_value() {
    next_ = Next::Comma;
    if (closers_.empty()) status_ = Status::Done;
  }

  Notation notation_;
  Status status_ = Status::Reading;
  Next next_ = Next::Value;
  char quote_ = 0;       // the one that opened the current string, or 0
  std::string closers_;  // a stack, for the brackets that are open
  std::string gap_;      // punctuation and whitespace that are held back
  std::string word_;     // an unfinished number, keyword or unquoted key
  std::string escape_;   // an unfinished escape, or part of Gemma's quote
};

}  // namespace ix
