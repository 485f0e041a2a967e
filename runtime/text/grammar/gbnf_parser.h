// Parses GBNF, llama.cpp's grammar format, into a syntax tree for each rule. docs/constrained-output.md has the
// dialect.
#pragma once

#include <cctype>

#include "runtime/text/grammar/scanner.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace ix::gbnf {

struct Expression {
  enum class Kind { Literal, Class, Token, NotToken, Reference, Count, Sequence, Choice, Repeat, Unordered, Ordered };
  Kind kind;
  std::string text = {};  // of a literal, or a rule's name
  CodePointSet set = {};
  std::vector<Expression> parts = {};
  int min = 0;   // of a repeat
  int max = 0;   // of a repeat, a count or a list; for a token terminal, the token's id
  int line = 0;  // of a reference
};

struct Definition {
  std::string name;
  int line;
  Expression body;
};

class Parser : Scanner {
 public:
  Parser(std::string_view source, const Tokenizer& tokenizer) : Scanner{source}, tokenizer_(tokenizer) {
    if (source.size() > kMaxSourceBytes) fail("the grammar is larger than {} MiB; shorten it", kMaxSourceBytes >> 20);
  }

  // The next rule, if there is one.
  std::optional<Definition> next() {
    skip_whitespace(true);
    if (rest.empty()) return {};
    const int line = line_;
    std::string name = take_name();
    if (name.empty()) reject("expected the name of a rule");
    skip_whitespace(false);
    expect("::=");
    Expression body = choice(0);
    if (!rest.empty() && rest[0] != '\n' && rest[0] != '\r')
      reject(fmt::format("unexpected '{}'", to_utf8(take_code_point(rest))));
    return Definition{std::move(name), line, std::move(body)};
  }

 private:
  using enum Expression::Kind;

  static constexpr size_t kMaxSourceBytes = 8 << 20;
  static constexpr int kMaxItems = 500'000;
  static constexpr int kMaxNesting = 64;
  static constexpr int kMaxStackedRepeats = 4;

  [[noreturn]] void reject(std::string_view cause) const { fail("line {} of the grammar: {}", line_, cause); }

  void expect(std::string_view text) {
    if (!take(text)) reject(fmt::format("expected '{}'", text));
  }

  void skip_whitespace(bool newlines) {
    while (true) {
      if (take("#")) {
        take_while([](char c) { return c != '\n' && c != '\r'; });
      } else if (newlines && take("\n")) {
        ++line_;
      } else if (!take(" ") && !take("\t") && !(newlines && take("\r"))) {
        return;
      }
    }
  }

  std::string take_name() {
    return std::string(take_while([](char c) { return std::isalnum(uint8_t(c)) || c == '-' || c == '_'; }));
  }

  int count() {
    const std::optional<int> count = take_count();
    if (!count) reject("expected a number");
    return *count;
  }

  Expression choice(int depth) {
    if (depth > kMaxNesting) reject(fmt::format("it nests more than {} levels deep", kMaxNesting));
    Expression options{Choice};
    do {
      skip_whitespace(true);
      count_item();
      Expression& sequence = options.parts.emplace_back(Expression{Sequence});
      while (std::optional<Expression> item = atom(depth)) sequence.parts.push_back(repeated(std::move(*item), depth));
    } while (take("|"));
    return options;
  }

  void count_item() {
    ++items_;
    if (items_ > kMaxItems) reject(fmt::format("it has more than {} items; shorten it", kMaxItems));
  }

  Expression repeated(Expression item, int depth) {
    for (int stacked = 0;; ++stacked) {
      count_item();
      skip_whitespace(depth > 0);
      Expression repeat{.kind = Repeat, .max = kUnbounded};
      if (take("+")) {
        repeat.min = 1;
      } else if (take("?")) {
        repeat.max = 1;
      } else if (take("{")) {
        read_bounds(repeat, depth > 0);
      } else if (!take("*")) {
        return item;
      }
      if (stacked == kMaxStackedRepeats) reject("too many repetition marks in a row; use parentheses");
      repeat.parts.push_back(std::move(item));
      item = std::move(repeat);
    }
  }

  void read_bounds(Expression& repeat, bool newlines) {
    skip_whitespace(newlines);
    repeat.min = count();
    repeat.max = repeat.min;
    skip_whitespace(newlines);
    if (take(",")) {
      skip_whitespace(newlines);
      repeat.max = take_count().value_or(kUnbounded);
      skip_whitespace(newlines);
    }
    expect("}");
    if (repeat.min > repeat.max) reject("a repetition's minimum is above its maximum");
  }

  std::optional<Expression> atom(int depth) {
    if (take("\"")) return literal();
    if (take("[")) return character_class();
    if (take(".")) return Expression{.kind = Class, .set = ~CodePointSet()};
    if (take("@unordered")) return member_list(Unordered, depth);
    if (take("@ordered")) return member_list(Ordered, depth);
    if (take("@")) return Expression{.kind = Count, .max = count()};
    if (take("!")) return Expression{.kind = NotToken, .max = token()};
    if (rest.starts_with('<')) return Expression{.kind = Token, .max = token()};
    if (take("(")) {
      Expression group = choice(depth + 1);
      expect(")");
      return group;
    }
    std::string name = take_name();
    if (name.empty()) return {};
    return Expression{.kind = Reference, .text = std::move(name), .line = line_};
  }

  // The result's parts are the separator, and then the members.
  Expression member_list(Expression::Kind kind, int depth) {
    Expression list{.kind = kind, .max = kUnbounded};
    if (take("{")) {
      list.max = count();
      expect("}");
    }
    expect("(");
    do {
      list.parts.push_back(choice(depth + 1));
    } while (take(","));
    expect(")");
    return list;
  }

  Expression literal() {
    Expression literal{Literal};
    const int line = line_;
    while (!take("\"")) {
      const int code = character('"', line);
      if (code >= kFirstSurrogate && code <= kLastSurrogate) reject("a surrogate is no character; use \\UXXXXXXXX");
      literal.text += to_utf8(code);
    }
    return literal;
  }

  Expression character_class() {
    const bool negated = take("^");
    const int line = line_;
    CodePointRanges ranges;
    while (!take("]")) {
      const int first = character(']', line);
      const bool is_range = !rest.starts_with("-]") && take("-");
      ranges.emplace_back(first, is_range ? character(']', line) : first);
    }
    const CodePointSet set(std::move(ranges));
    return {.kind = Class, .set = negated ? ~set : set};
  }

  int character(char closer, int opening_line) {
    if (rest.empty()) fail("line {} of the grammar: the closing {} is missing", opening_line, closer);
    if (first_character(rest).kind != Utf8Character::Kind::Whole) reject("it is not valid UTF-8");
    line_ += int(rest[0] == '\n');
    if (!take("\\")) return take_code_point(rest);
    for (const auto& [letter, digits] : {std::pair{"x", 2}, {"u", 4}, {"U", 8}}) {
      if (!take(letter)) continue;
      if (const std::optional<int> code = take_hex(digits)) return *code;
      reject(fmt::format("expected a code point of {} hexadecimal digits", digits));
    }
    constexpr std::string_view kNames = "tnr\\\"[]-^";
    constexpr std::string_view kMeanings = "\t\n\r\\\"[]-^";
    for (size_t i = 0; i < kNames.size(); ++i)
      if (take(kNames.substr(i, 1))) return kMeanings[i];
    reject(R"(unknown escape; use \t \n \r \\ \" \[ \] \xXX \uXXXX or \UXXXXXXXX)");
  }

  int token() {
    expect("<");
    if (take("[")) {
      const int id = count();
      expect("]>");
      if (id >= tokenizer_.size()) reject(fmt::format("the model has only {} tokens", tokenizer_.size()));
      return id;
    }
    const std::string text = fmt::format("<{}>", take_while([](char c) { return c != '>' && c != '\n'; }));
    expect(">");
    if (const auto found = tokenizer_.find(text)) return *found;
    reject(
        fmt::format("{} is not one token of this model; put it in quotes", replace_invalid_bytes(text.substr(0, 80))));
  }

  const Tokenizer& tokenizer_;
  int line_ = 1;
  int items_ = 0;
};

}  // namespace ix::gbnf
