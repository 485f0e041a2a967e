// The Jinja lexer, with Transformers' settings: trim_blocks and lstrip_blocks.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/value.h"

namespace ix::jinja {

// Jinja2 calls this a token, a word that is taken here.
struct Lexeme {
  // Data is the text outside tags. The tags' own delimiters are symbols.
  enum class Kind { Data, Symbol, Name, String, Number, End };
  Kind kind;
  std::string text;
  int line;
};

// How many digits follow \x, \u or \U, in Python as in Go. 0 for any other letter.
constexpr size_t hex_escape_digits(char letter) {
  if (letter == 'x') return 2;
  if (letter == 'u') return 4;
  return letter == 'U' ? 8 : 0;
}

class Lexer {
 public:
  // `line` is kept at the current source line, for error messages.
  Lexer(std::string_view source, int& line) : line_(line) {
    // Jinja2 normalizes line breaks, and drops the last one.
    for (size_t i = 0; i < source.size(); ++i)
      if (source.substr(i, 2) != "\r\n") source_ += source[i] == '\r' ? '\n' : source[i];
    if (source_.ends_with('\n')) source_.pop_back();
    rest_ = source_;
  }

  std::vector<Lexeme> run() {
    read_data();
    while (!rest_.empty()) {
      const char tag = rest_[1];
      advance(is_among(rest_.substr(2, 1), "- +") ? 3 : 2);
      if (tag == '#') {
        skip_comment();
      } else {
        read_tag(tag == '%');
      }
      read_data();
    }
    emit(Kind::End, "");
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;

  void emit(Kind kind, std::string_view text) { lexemes_.push_back({kind, std::string(text), line_}); }

  std::string_view advance(size_t count) {
    const std::string_view passed = rest_.substr(0, count);
    rest_.remove_prefix(passed.size());
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    return passed;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  void skip_space() { advance(skip_forward(rest_, 0, is_space)); }

  // Reads up to the next tag, and drops the whitespace that the tag strips by its minus or by lstrip_blocks.
  void read_data() {
    size_t end = rest_.find('{');
    while (end != npos && !is_among(rest_.substr(end, 2), "{{ {% {#")) end = rest_.find('{', end + 1);
    std::string_view data = rest_.substr(0, end);
    const std::string_view tag = rest_.substr(data.size(), 3);
    const size_t last_line = data.rfind('\n') + 1;
    const size_t trailing_space = skip_backward(data, is_space);
    const bool starts_line = last_line > 0 || data.data() == source_.data() || data.data()[-1] == '\n';
    if (tag.ends_with('-')) {
      data = data.substr(0, trailing_space);
    } else if (!tag.empty() && tag[1] != '{' && !tag.ends_with('+') && starts_line && trailing_space <= last_line) {
      data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(Kind::Data, data);
    advance(end);
  }

  // Reads a closing delimiter, if it comes next, and the whitespace that it strips by its minus or by trim_blocks.
  bool accept_closing(const std::string& delimiter) {
    if (accept("-" + delimiter)) {
      skip_space();
      return true;
    }
    if (delimiter == "}}") return accept(delimiter);
    return accept("+" + delimiter) || accept(delimiter + "\n") || accept(delimiter);
  }

  void skip_comment() {
    const size_t end = rest_.find("#}");
    if (end == npos) fail("a comment is not closed");
    advance(end > 0 && is_among(rest_.substr(end - 1, 1), "- +") ? end - 1 : end);
    accept_closing("#}");
  }

  void read_tag(bool is_statement) {
    const std::string closing = is_statement ? "%}" : "}}";
    emit(Kind::Symbol, is_statement ? "{%" : "{{");
    int open_braces = 0;  // inside a dict literal, }} does not close the tag
    skip_space();
    while (open_braces > 0 || !accept_closing(closing)) {
      if (rest_.empty()) fail("a tag is not closed");
      open_braces += (rest_[0] == '{') - (rest_[0] == '}');
      read_lexeme();
      skip_space();
    }
    lexemes_.push_back({Kind::Symbol, closing, lexemes_.back().line});
  }

  void read_lexeme() {
    const auto is_letter = [](int32_t code) {
      return code < 0x80 ? std::isalnum(code) || code == '_' : !is_space(code);
    };
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    if (const size_t size = number_size()) return emit(Kind::Number, advance(size));
    if (const size_t size = skip_forward(rest_, 0, is_letter)) return emit(Kind::Name, advance(size));
    emit(Kind::Symbol, advance(is_among(rest_.substr(0, 2), "== != <= >= // **") ? 2 : 1));
  }

  // The length of the number that comes next, or 0.
  [[nodiscard]] size_t number_size() const {
    // The end of the digits at `from`, or `otherwise` if there are none.
    const auto digits = [&](size_t from, size_t otherwise) {
      if (from >= rest_.size() || rest_[from] < '0' || rest_[from] > '9') return otherwise;
      return std::min(rest_.find_first_not_of("0123456789_", from), rest_.size());
    };
    size_t end = digits(0, 0);
    if (end == 0 || rest_.data()[-1] == '.') return end;  // x.0.1 is two indices
    if (rest_.substr(end, 1) == ".") end = digits(end + 1, end);
    if (is_among(rest_.substr(end, 1), "e E")) end = digits(end + 1 + is_among(rest_.substr(end + 1, 1), "- +"), end);
    return end;
  }

  void read_string() {
    const std::string_view quote = advance(1);
    Lexeme lexeme{Kind::String, "", line_};
    while (!accept(quote)) {
      if (rest_.empty()) {
        line_ = lexeme.line;
        fail("a string is not closed");
      }
      lexeme.text += accept("\\") ? read_escape() : std::string(advance(1));
    }
    lexemes_.push_back(std::move(lexeme));
  }

  // Python's escapes, after the backslash. An unknown one keeps its backslash.
  std::string read_escape() {
    constexpr std::string_view kLetters = "nrtabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\r\t\a\b\f\v\\'\"";
    if (rest_.empty() || accept("\n")) return "";
    if (const size_t at = kLetters.find(rest_[0]); at != npos) {
      advance(1);
      return {kMeanings[at]};
    }
    const size_t hex_digits = hex_escape_digits(rest_[0]);  // 0 for an octal escape
    if (hex_digits > 0) advance(1);
    const std::string_view digits = rest_.substr(0, hex_digits > 0 ? hex_digits : 3);
    int32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, hex_digits > 0 ? 16 : 8).ptr;
    const size_t size = digits.starts_with('-') ? 0 : advance(end - digits.data()).size();
    if (size < hex_digits || (size > 0 && !utf8proc_codepoint_valid(code))) fail("a string has a bad escape");
    return size > 0 ? to_utf8(code) : "\\";
  }

  std::string source_;
  std::string_view rest_;
  int& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace ix::jinja
