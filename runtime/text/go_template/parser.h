// Parses Go's text/template, the language of an Ollama model's TEMPLATE, into an AST.
#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/text/jinja/lexer.h"

namespace ix::go_template {

struct Node {
  // The comment beside each kind lists what `text` holds, in quotes, and then the children.
  enum class Kind {
    String,    // "value": a literal, or the text between actions
    Integer,   // "digits"
    Dot,       //
    Variable,  // "$name"
    Fields,    // a chain such as $x.A.B: the operand, then a String for each field name
    Call,      // "function", arguments
    Pipeline,  // ":=" or "=" if it has variables; commands, of which each is the last argument of the next
    Block,     // statements
    If,        // pipeline, block, else block
    With,      // likewise
    Range,     // likewise
    Break,
    Continue,
  };

  Kind kind;
  int line = 0;
  std::string text = {};
  std::vector<Node> children = {};
  std::vector<std::string> variables = {};
};

class Parser {
 public:
  // `line` is kept at the current source line, for error messages.
  Parser(std::string_view source, int& line) : rest_(source), line_(line) {}

  Node run() {
    Node root = block();
    if (!rest_.empty()) fail("an 'end' or 'else' closes nothing");
    return root;
  }

  // Whether the template reads a field of this name anywhere.
  [[nodiscard]] bool reads(std::string_view field) const { return std::ranges::count(fields_, field) > 0; }

 private:
  using enum Node::Kind;
  static constexpr std::string_view kSpaces = " \t\r\n";

  std::string_view advance(size_t count) {
    const std::string_view passed = rest_.substr(0, count);
    rest_.remove_prefix(passed.size());
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    return passed;
  }

  void skip_spaces() { advance(rest_.find_first_not_of(kSpaces)); }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    advance(text.size());
    return true;
  }

  // The identifier or number that comes next, which is left unread.
  [[nodiscard]] std::string_view peek_word() const {
    const auto is_letter = [](unsigned char byte) { return std::isalnum(byte) != 0 || byte == '_' || byte >= 0x80; };
    return rest_.substr(0, std::ranges::find_if_not(rest_, is_letter) - rest_.begin());
  }

  bool accept_word(std::string_view wanted) {
    skip_spaces();
    return peek_word() == wanted && accept(wanted);
  }

  [[noreturn]] void expected(std::string_view wanted) const {
    if (rest_.empty()) fail("expected {} before the end", wanted);
    fail("expected {}, not '{}'", wanted, rest_.substr(0, std::min<size_t>(rest_.find('\n'), 20)));
  }

  [[nodiscard]] bool sees_closing() const { return rest_.starts_with("}}") || rest_.starts_with("-}}"); }

  void close_action() {
    skip_spaces();
    if (accept("-}}")) return skip_spaces();
    if (!accept("}}")) expected("'}}'");
  }

  // Adds the text before the next action to `block`, and opens that action. False if there is none.
  bool open_action(Node& block) {
    std::string_view text = advance(rest_.find("{{"));
    const bool opened = accept("{{");
    // A trim marker is a minus and a space. Without the space, the minus is a number's sign.
    if (rest_.size() > 1 && rest_[0] == '-' && kSpaces.find(rest_[1]) != std::string_view::npos) {
      text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
      advance(1);
    }
    if (!text.empty()) block.children.push_back({String, line_, std::string(text)});
    skip_spaces();
    return opened;
  }

  // Parses actions up to the end of the source, or to an `end` or `else`, which is left unread.
  Node block() {
    const jinja::RecursionGuard guard(depth_, jinja::kMaxNesting);
    Node node{Block, line_};
    while (open_action(node) && peek_word() != "end" && peek_word() != "else") {
      if (accept("/*")) {
        advance(rest_.find("*/"));
        if (!accept("*/")) fail("a comment is not closed");
      } else {
        node.children.push_back(statement());
      }
      close_action();
    }
    return node;
  }

  Node statement() {
    if (accept_word("if")) return branch(If);
    if (accept_word("with")) return branch(With);
    if (accept_word("range")) return branch(Range);
    if (accept_word("break")) return {Break, line_};
    if (accept_word("continue")) return {Continue, line_};
    if (is_among(peek_word(), "define template block")) fail("the action '{}' is not supported", peek_word());
    return pipeline();
  }

  // Parses an if, with or range through its `end`. An `else if` or `else with` shares that `end`.
  Node branch(Node::Kind kind) {
    const jinja::RecursionGuard guard(depth_, jinja::kMaxNesting);
    Node node{kind, line_};
    node.children.push_back(pipeline());
    close_action();
    node.children.push_back(block());
    node.children.push_back({Block, line_});
    if (accept_word("else")) {
      skip_spaces();
      if (peek_word() == "if" || peek_word() == "with") {
        node.children[2].children.push_back(statement());
        return node;
      }
      close_action();
      node.children[2] = block();
    }
    if (!accept_word("end")) expected("'end'");
    return node;
  }

  Node pipeline() {
    const jinja::RecursionGuard guard(depth_, jinja::kMaxNesting);
    Node node{Pipeline, line_};
    read_variables(node);
    do {
      node.children.push_back(command());
    } while (accept("|"));
    return node;
  }

  std::string variable_name() { return "$" + std::string(advance(peek_word().size())); }

  // `$a :=`, `$a =` or `$a, $b :=`. A variable that is followed by anything else is an operand, and is left unread.
  void read_variables(Node& pipeline) {
    skip_spaces();
    const std::string_view start = rest_;
    const int start_line = line_;
    while (pipeline.variables.size() < 2 && accept("$")) {
      pipeline.variables.push_back(variable_name());
      skip_spaces();
      for (const char* sign : {":=", "="}) {
        if (!accept(sign)) continue;
        pipeline.text = sign;
        return;
      }
      if (!accept(",")) break;
      skip_spaces();
    }
    pipeline.variables.clear();
    rest_ = start;
    line_ = start_line;
  }

  Node command() {
    Node node = operand();
    while (!sees_closing() && !rest_.starts_with('|') && !rest_.starts_with(')')) {
      if (node.kind != Call) expected("the end of the action");
      node.children.push_back(operand());
    }
    return node;
  }

  // A term and its chain of fields. It also skips the spaces around them.
  Node operand() {
    skip_spaces();
    Node node{Fields, line_, "", {}};
    node.children.push_back(term());
    while (accept(".")) {
      if (peek_word().empty()) break;  // a dot alone
      fields_.push_back(peek_word());
      node.children.push_back({String, line_, std::string(advance(peek_word().size()))});
    }
    skip_spaces();
    return node.children.size() > 1 ? std::move(node) : std::move(node.children[0]);
  }

  Node term() {
    if (rest_.starts_with('.')) return {Dot, line_};
    if (accept("$")) return {Variable, line_, variable_name()};
    if (accept("\"")) return quoted_string();
    if (accept("`")) {
      Node node{String, line_, std::string(advance(rest_.find('`')))};
      if (!accept("`")) fail("a string is not closed");
      return node;
    }
    if (accept("(")) {
      Node node = pipeline();
      if (!accept(")")) expected("')'");
      return node;
    }
    const std::string sign = accept("-") ? "-" : "";
    if (peek_word().empty()) expected("an operand");
    const bool is_number = std::isdigit(static_cast<unsigned char>(rest_[0])) != 0;
    Node node{is_number ? Integer : Call, line_, sign + std::string(advance(peek_word().size()))};
    if (is_number && rest_.starts_with('.')) fail("numbers with a fraction are not supported");
    return node;
  }

  Node quoted_string() {
    Node node{String, line_};
    while (!accept("\"")) {
      if (rest_.empty() || rest_[0] == '\n') fail("a string is not closed");
      node.text += accept("\\") ? escape() : std::string(advance(1));
    }
    return node;
  }

  std::string escape() {
    constexpr std::string_view kLetters = "nrtabfv\\\"";
    constexpr std::string_view kMeanings = "\n\r\t\a\b\f\v\\\"";
    const std::string_view letter = advance(1);
    if (const size_t at = kLetters.find(letter); !letter.empty() && at != std::string_view::npos)
      return {kMeanings[at]};
    const size_t size = letter.empty() ? 0 : jinja::hex_escape_digits(letter[0]);
    const std::string digits(advance(size));
    const char* end = digits.data() + digits.size();
    int32_t code = 0;
    const bool is_complete = digits.size() == size && std::from_chars(digits.data(), end, code, 16).ptr == end;
    const bool is_code = letter == "x" ? code < 0x80 : size > 0;  // Go's \x is a byte, and text must stay UTF-8
    if (!is_complete || !is_code || !utf8proc_codepoint_valid(code))
      fail("a string has an escape that is not supported");
    return to_utf8(code);
  }

  std::string_view rest_;
  int& line_;
  int depth_ = 0;
  std::vector<std::string_view> fields_;
};

}  // namespace ix::go_template
