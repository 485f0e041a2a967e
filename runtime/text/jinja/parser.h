// Parses a Jinja template into an AST. The statements are here, and the expressions in the base class.
#pragma once

#include "runtime/text/jinja/expression_parser.h"

namespace ix::jinja {

class Parser : ExpressionParser {
 public:
  Parser(std::string_view source, int& line) : ExpressionParser(source, line) {}

  Node run() { return block(Block, ""); }

 private:
  // Parses statements up to one of the `end_tags`, whose name is left unread, or up to the end if there are none.
  Node block(Node::Kind kind, std::string_view end_tags) {
    const RecursionGuard guard(depth_, kMaxNesting);
    Node node = make(kind);
    while (!sees(Lexeme::Kind::End)) {
      if (sees(Lexeme::Kind::Data)) {
        add_child(node, make(String, take()));
      } else if (take() == "{{") {
        add_child(node, tuple());
        expect("}}");
      } else if (sees(end_tags)) {
        return node;
      } else {
        add_child(node, statement());
        expect("%}");
      }
    }
    if (!end_tags.empty()) expected(fmt::format("'{}'", end_tags.substr(end_tags.rfind(' ') + 1)));
    return node;
  }

  Node body(Node::Kind kind, std::string_view end_tags) {
    expect("%}");
    return block(kind, end_tags);
  }

  Node body_and_end_tag(Node::Kind kind, std::string_view end_tag) {
    Node node = body(kind, end_tag);
    take();
    return node;
  }

  Node statement() {
    const std::string tag = name();
    if (tag == "if") return if_statement();
    if (tag == "for") return for_statement();
    if (tag == "set") return set_statement();
    if (tag == "macro") return macro_statement();
    if (tag == "call") return call_statement();
    if (tag == "break" || tag == "continue") return make(tag == "break" ? Break : Continue);
    if (tag == "generation") return body_and_end_tag(Capture, "endgeneration");  // Transformers' marker for training
    if (tag == "filter") return filtered_body(filter(make(Absent)), "endfilter");
    fail("the tag '{:.40}' is out of place or not supported", tag);
  }

  Node if_statement() {
    Node node = make(If);
    do {
      add_child(node, tuple());
      add_child(node, body(Block, "elif else endif"));
    } while (accept("elif"));
    if (take() == "else") add_child(node, body_and_end_tag(Block, "endif"));
    return node;
  }

  Node for_statement() {
    Node node = make(For, "", target());
    expect("in");
    add_child(node, tuple(false));
    add_child(node, accept("if") ? expression() : make(Absent));
    add_child(node, body(Block, "else endfor"));
    add_child(node, take() == "else" ? body_and_end_tag(Block, "endfor") : make(Block));
    return node;
  }

  Node set_statement() {
    Node node = make(Set, "", target());
    add_child(node, accept("=") ? tuple() : filtered_body(make(Absent), "endset"));
    return node;
  }

  // In `{% filter f %}` and `{% set x | f %}` the filters come first, and their subject is the body that follows.
  Node filtered_body(Node filters, std::string_view end_tag) {
    while (accept("|")) filters = filter(std::move(filters));
    Node subject = body_and_end_tag(Capture, end_tag);
    return with_subject(std::move(filters), subject);
  }

  // Puts `subject` in place of the Absent node at the bottom of a chain of filters.
  static Node with_subject(Node filters, Node& subject) {
    if (filters.is(Absent)) return std::move(subject);
    std::vector<Node> children = std::exchange(filters.children, {});
    children[0] = with_subject(std::move(children[0]), subject);
    for (Node& child : children) add_child(filters, std::move(child));
    return filters;
  }

  Node macro_statement() {
    Node macro = make(Macro, name());
    expect("(");
    parameters(macro);
    add_child(macro, body_and_end_tag(Capture, "endmacro"));
    return macro;
  }

  // The body becomes a macro, which the call gets as its argument `caller`.
  Node call_statement() {
    Node caller = make(Macro, "caller");
    if (accept("(")) parameters(caller);
    Node call = expression();
    if (!call.is(Call)) fail("the tag 'call' needs a call");
    add_child(caller, body_and_end_tag(Capture, "endcall"));
    add_child(call, make(Keyword, "caller", std::move(caller)));
    return call;
  }

  void parameters(Node& macro) {
    comma_separated(")", [&] {
      std::string parameter = name();
      add_child(macro, make(Keyword, std::move(parameter), accept("=") ? expression() : make(Absent)));
    });
  }

  // The target of an assignment: a name, a namespace's attribute, or a tuple of targets.
  Node target() {
    const RecursionGuard guard(depth_, kMaxNesting);
    Node targets = make(Tuple);
    do {
      const bool bracketed = accept("(");
      Node one = bracketed ? target() : make(Name, name());
      if (bracketed) expect(")");
      if (accept(".")) one = make(Attribute, name(), std::move(one));
      if (targets.children.empty() && !sees(",")) return one;
      add_child(targets, std::move(one));
    } while (accept(","));
    return targets;
  }
};

}  // namespace ix::jinja
