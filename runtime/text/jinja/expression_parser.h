// A recursive-descent parser of Jinja's expressions, with Jinja2's precedence.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/jinja/ast.h"
#include "runtime/text/jinja/lexer.h"

namespace ix::jinja {

class ExpressionParser {
 protected:
  using enum Node::Kind;

  // `line` is kept at the current source line, for error messages.
  ExpressionParser(std::string_view source, int& line) : lexemes_(Lexer(source, line).run()), line_(line) {}

  [[nodiscard]] const Lexeme& peek(size_t ahead = 0) const {
    return lexemes_[std::min(at_ + ahead, lexemes_.size() - 1)];
  }
  [[nodiscard]] bool sees(Lexeme::Kind kind) const { return peek().kind == kind; }

  // Whether one of these keywords or symbols comes next.
  [[nodiscard]] bool sees(std::string_view words, size_t ahead = 0) const {
    const Lexeme& next = peek(ahead);
    return (next.kind == Lexeme::Kind::Name || next.kind == Lexeme::Kind::Symbol) && is_among(next.text, words);
  }

  std::string take() {
    line_ = peek().line;
    return lexemes_[at_++].text;
  }
  bool accept(std::string_view word) {
    if (!sees(word)) return false;
    take();
    return true;
  }

  [[noreturn]] void expected(std::string_view wanted) {
    line_ = peek().line;
    if (sees(Lexeme::Kind::End)) fail("expected {} before the end", wanted);
    fail("expected {}, not '{:.40}'", wanted, peek().text.substr(0, peek().text.find('\n')));
  }
  void expect(std::string_view word) {
    if (!accept(word)) expected(fmt::format("'{}'", word));
  }
  std::string name() {
    if (!sees(Lexeme::Kind::Name)) expected("a name");
    return take();
  }

  static void add_child(Node& parent, Node child) {
    parent.height = std::max(parent.height, child.height + 1);
    if (parent.height > kMaxNesting) fail("it nests more than {} levels deep", kMaxNesting);
    parent.children.push_back(std::move(child));
  }

  template <class... Children>
  Node make(Node::Kind kind, std::string text = "", Children... children) const {
    Node node{kind, line_, 0, std::move(text), {}};
    (add_child(node, std::move(children)), ...);
    return node;
  }

  template <class Read>
  void comma_separated(std::string_view closing, Read read) {
    while (!accept(closing)) {
      read();
      if (!accept(",")) return expect(closing);
    }
  }

  // One expression, or a tuple without parentheses. In a `for` tag, `if` starts the loop's filter, not a conditional.
  Node tuple(bool with_conditional = true) {
    const auto read = [&] { return with_conditional ? expression() : binary(); };
    Node first = read();
    if (!sees(",")) return first;
    Node node = make(Tuple, "", std::move(first));
    while (accept(",") && !sees(") }} %}")) add_child(node, read());
    return node;
  }

  Node expression() {
    const RecursionGuard guard(depth_, kMaxNesting);
    Node node = binary();
    while (accept("if")) {
      Node condition = binary();
      node = make(Conditional, "", std::move(condition), std::move(node), accept("else") ? expression() : make(Absent));
    }
    return node;
  }

  // Binary operators, lowest precedence first. `not` and the comparisons lie between `and` and the sums.
  static constexpr std::string_view kPrecedence[] = {"or", "and", "+ -", "~", "* / // %", "**"};
  static constexpr size_t kSumLevel = 2;

  Node binary(size_t level = 0) {
    const auto operand = [&] {
      if (level + 1 == kSumLevel) return comparison();
      return level + 1 == std::size(kPrecedence) ? unary() : binary(level + 1);
    };
    Node node = operand();
    while (sees(kPrecedence[level])) {
      node = make(Binary, take(), std::move(node));
      add_child(node, operand());
    }
    return node;
  }

  Node comparison() {
    if (accept("not")) {
      const RecursionGuard guard(depth_, kMaxNesting);
      return make(Unary, "not", comparison());
    }
    Node node = make(Comparison, "", binary(kSumLevel));
    while (sees("== != < <= > >= in") || (sees("not") && sees("in", 1))) {
      std::string op = take();
      if (op == "not") op += " " + take();
      add_child(node, make(Keyword, std::move(op), binary(kSumLevel)));
    }
    return node.children.size() > 1 ? std::move(node) : std::move(node.children[0]);
  }

  // An operand with its filters and tests, which bind tighter than any binary operator.
  Node unary() {
    Node node = signed_primary();
    while (true) {
      if (accept("|")) {
        node = filter(std::move(node));
      } else if (accept("is")) {
        node = test(std::move(node));
      } else {
        return node;
      }
    }
  }

  Node signed_primary() {
    if (!sees("- +")) return postfix(primary());
    const RecursionGuard guard(depth_, kMaxNesting);
    std::string sign = take();
    return make(Unary, std::move(sign), signed_primary());
  }

  Node filter(Node subject) {
    Node node = make(Filter, name(), std::move(subject));
    if (accept("(")) arguments(node);
    return node;
  }

  Node test(Node subject) {
    const bool negated = accept("not");
    Node node = make(Test, name(), std::move(subject));
    if (accept("(")) {
      arguments(node);
    } else if (sees("[ {") || (!sees(Lexeme::Kind::Symbol) && !sees("else or and"))) {
      add_child(node, postfix(primary()));  // one argument needs no parentheses: x is divisibleby 3
    }
    return negated ? make(Unary, "not", std::move(node)) : std::move(node);
  }

  void arguments(Node& call) {
    comma_separated(")", [&] {
      const bool is_keyword = sees("=", 1);
      if (!is_keyword && !sees("* **")) return add_child(call, expression());
      std::string label = is_keyword ? name() : take();
      if (is_keyword) take();
      add_child(call, make(is_keyword ? Keyword : Spread, std::move(label), expression()));
    });
  }

  Node postfix(Node node) {
    while (sees(". [ (")) {
      if (accept("(")) {
        node = make(Call, "", std::move(node));
        arguments(node);
      } else if (take() == "[") {
        node = subscript(std::move(node));
      } else if (sees(Lexeme::Kind::Number)) {
        node = make(Item, "", std::move(node), primary());
      } else {
        node = make(Attribute, name(), std::move(node));
      }
    }
    return node;
  }

  Node subscript(Node object) {
    Node node = make(Item, "", std::move(object), sees(":") ? make(Absent) : expression());
    if (sees(":")) {
      node.kind = Slice;
      for (int part = 0; part < 2; ++part) add_child(node, accept(":") && !sees(": ]") ? expression() : make(Absent));
    }
    expect("]");
    return node;
  }

  Node primary() {
    if (sees(Lexeme::Kind::Name)) return make(Name, take());
    Node node = make(String);
    if (sees(Lexeme::Kind::Number)) {
      node = make(Number, take());
      std::erase(node.text, '_');
    } else if (sees(Lexeme::Kind::String)) {
      while (sees(Lexeme::Kind::String)) node.text += take();
    } else if (accept("(")) {
      node = sees(")") ? make(Tuple) : tuple();
      expect(")");
    } else if (accept("[")) {
      node.kind = List;
      comma_separated("]", [&] { add_child(node, expression()); });
    } else if (accept("{")) {
      node.kind = Dict;
      comma_separated("}", [&] {
        add_child(node, expression());
        expect(":");
        add_child(node, expression());
      });
    } else {
      expected("an expression");
    }
    return node;
  }

  std::vector<Lexeme> lexemes_;
  int& line_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace ix::jinja
