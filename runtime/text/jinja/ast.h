// The abstract syntax tree (AST) of a Jinja template.
#pragma once

#include <string>
#include <vector>

namespace ix::jinja {

struct Node {
  // The comment beside each kind lists what `text` holds, in quotes, and then the children.
  enum class Kind {
    // Expressions
    Absent,       // an optional part that was left out
    String,       // "value"
    Number,       // "digits"
    Name,         // "name"
    List,         // items
    Tuple,        // items
    Dict,         // alternating keys and values
    Attribute,    // "name", object
    Item,         // object, key
    Slice,        // object, begin, end, step
    Call,         // function, arguments
    Filter,       // "name", subject, arguments
    Test,         // "name", subject, arguments
    Keyword,      // "name", value: an argument, or a macro's parameter with its default
    Spread,       // "*" or "**", value: *args or **kwargs in a call
    Unary,        // "operator", operand
    Binary,       // "operator", left, right
    Comparison,   // first operand, then a Keyword for each operator and its right operand
    Conditional,  // condition, value, other value
    Capture,      // statements: its value is the text that they print
    // Statements. Any expression is one too, and prints its value
    Block,     // statements
    If,        // alternating conditions and blocks, then maybe the else block
    For,       // target, sequence, condition, block, else block
    Set,       // target, value
    Macro,     // "name", parameters, Capture. As an argument, it is the body of a call tag
    Break,     //
    Continue,  //
  };

  Kind kind = Kind::Absent;
  int line = 0;
  int height = 0;  // of the subtree; it is bounded because the destructor recurses
  std::string text;
  std::vector<Node> children;

  [[nodiscard]] bool is(Kind other) const { return kind == other; }
  const Node& operator[](size_t child) const { return children[child]; }
};

}  // namespace ix::jinja
