// Copies one JSON value out of a stream of text.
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

// Text as it stands between the quotes of a JSON string.
inline std::string json_escaped(std::string_view text) {
  std::string escaped;
  for (const char byte : text) {
    if (const size_t at = std::string_view("\"\\\n\r\t").find(byte); at != std::string_view::npos) {
      escaped += {'\\', "\"\\nrt"[at]};
    } else {
      uint8_t(byte) < ' ' ? escaped += fmt::format("\\u{:04x}", int{byte}) : escaped += byte;
    }
  }
  return escaped;
}

// Mends the slips that have only one reading: line breaks and stray backslashes in strings, a comma before a closing
// bracket, and Python's quotes, True, False and None. Gemma's notation becomes JSON.
class JsonScanner {
 public:
  enum class Status { Reading, Done, Broken };

  explicit JsonScanner(Notation notation = Notation::Json) : notation_(notation) {}

  // Appends what is certain to `out`. Returns the bytes used: all, or those before the value ends or breaks.
  size_t push(std::string_view text, std::string& out) {
    size_t at = 0;
    while (at < text.size() && status_ == Status::Reading)
      at += (quote_ == kMark ? read_marked(text[at], out)
             : quote_ != 0   ? read_quoted(text[at], out)
                             : read(text[at], out))
                ? 1
                : 0;
    return at;
  }

  [[nodiscard]] Status status() const { return status_; }

  // The JSON of a text that holds one value and nothing else.
  static std::optional<std::string> mend(std::string text) {
    JsonScanner scanner;
    std::string json;
    const size_t used = scanner.push(text += ' ', json);
    if (scanner.status_ != Status::Done || text.find_first_not_of(kBlanks, used) != std::string::npos) return {};
    return json;
  }

 private:
  enum class Next { Value, Key, Colon, Comma };

  static constexpr char kMark = kGemmaQuote[0];
  static constexpr size_t kLongestKey = 256;

  // These return whether they used the byte.
  bool read(char byte, std::string& out) {
    const bool is_bare = notation_ == Notation::Gemma;
    const bool in_key = std::string_view(" \t\r\n<\"'{}[](),:").find(byte) == std::string_view::npos;
    const bool has_room = word_.size() < kLongestKey || (byte & 0xC0) == 0x80;
    const bool in_value = std::isalnum(uint8_t(byte)) || byte == '-' || byte == '+' || byte == '.';
    if (notation_ == Notation::Gemma && word_.empty() && (next_ == Next::Value || next_ == Next::Key) &&
        byte == kGemmaQuote[escape_.size()]) {
      if ((escape_ += byte) == kGemmaQuote) out += std::exchange(gap_, {}) + '"', quote_ = kMark, escape_.clear();
    } else if (!escape_.empty()) {
      status_ = Status::Broken;
    } else if (next_ == Next::Key ? is_bare && in_key && has_room : next_ == Next::Value && in_value) {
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
      gap_ += notation_ == Notation::Gemma ? ", " : ",";
      next_ = closers_.back() == ']' ? Next::Value : Next::Key;
    } else if (next_ == Next::Colon && byte == ':') {
      gap_ += is_bare ? ": " : ":";
      next_ = Next::Value;
    } else if ((next_ == Next::Value || next_ == Next::Key) && (byte == '"' || byte == '\'')) {
      out += std::exchange(gap_, {}) + '"';
      quote_ = byte;
    } else if (next_ == Next::Value && (byte == '{' || byte == '[')) {
      out += std::exchange(gap_, {}) + byte;
      closers_ += byte == '{' ? '}' : ']';
      next_ = byte == '{' ? Next::Key : Next::Value;
    } else if (closers_.ends_with(byte) && (next_ == Next::Comma || next_ == Next::Key || byte == ']')) {
      std::erase(gap_, ',');
      out += std::exchange(gap_, {}) + byte;
      closers_.pop_back();
      end_value();
    } else {
      out += std::exchange(gap_, {});
      status_ = Status::Broken;
    }
    return status_ != Status::Broken;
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

  // Within Gemma's marks, only what may become the closing one is held back.
  bool read_marked(char byte, std::string& out) {
    if (byte != kGemmaQuote[escape_.size()]) {
      const bool is_plain = escape_.empty();
      out += json_escaped(is_plain ? std::string(1, byte) : std::exchange(escape_, {}));
      return is_plain;
    }
    if ((escape_ += byte) == kGemmaQuote) escape_.clear(), end_string(out);
    return true;
  }

  void end_string(std::string& out) {
    out += '"';
    quote_ = 0;
    next_ == Next::Key ? void(next_ = Next::Colon) : end_value();
  }

  bool read_escape(char byte, std::string& out) {
    const std::string_view allowed = escape_.size() == 1 ? "\"'\\/bfnrtu" : "0123456789abcdefABCDEF";
    if (allowed.find(byte) == std::string_view::npos) {
      out += '\\' + std::exchange(escape_, {});
      return false;
    }
    escape_ = byte == '\'' ? "'" : escape_ + byte;
    if (!escape_.starts_with("\\u") || escape_.size() == 6) out += std::exchange(escape_, {});
    return true;
  }

  void end_word(std::string& out) {
    const std::string word = word_ == "True" ? "true" : word_ == "False" ? "false" : word_ == "None" ? "null" : word_;
    out += std::exchange(gap_, {}) + word;
    word_.clear();
    Json::accept(word) ? end_value() : void(status_ = Status::Broken);
  }

  void end_value() {
    next_ = Next::Comma;
    if (closers_.empty()) status_ = Status::Done;
  }

  Notation notation_;
  Status status_ = Status::Reading;
  Next next_ = Next::Value;
  char quote_ = 0;                   // that opened the current string
  std::string closers_;              // of the brackets that are open
  std::string gap_, word_, escape_;  // held back: punctuation and blanks, a bare word, an escape or mark
};

}  // namespace ix
