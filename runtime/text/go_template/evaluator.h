// Executes the AST of a Go template. As in Go, `dot` is the value that "." stands for.
#pragma once

#include <algorithm>
#include <charconv>
#include <ctime>
#include <optional>
#include <string_view>
#include <vector>

#include "runtime/text/go_template/functions.h"
#include "runtime/text/go_template/parser.h"

namespace ix::go_template {

class Evaluator {
 public:
  // `line` is kept at the current source line, for error messages.
  Evaluator(const std::tm& now, int& line, Text& out) : now_(now), line_(line), out_(out) {}

  void run(const Node& root, const Value& data) {
    variables_ = {{"$", data}};
    if (execute(root, data) != Flow::Next) fail("break or continue is outside a loop");
  }

 private:
  using enum Node::Kind;
  enum class Flow { Next, Break, Continue };

  struct Binding {
    std::string_view name;
    Value value;
  };

  Flow execute(const Node& node, const Value& dot) {
    const jinja::RecursionGuard guard(depth_, jinja::kMaxRecursion);
    line_ = node.line;
    jinja::charge_steps(1);
    switch (node.kind) {
      case Block:
        return scoped([&] { return execute_all(node, dot); });
      case If:
      case With:
        return scoped([&] { return branch(node, dot); });
      case Range:
        return scoped([&] { return range_loop(node, dot); });
      case Break:
        return Flow::Break;
      case Continue:
        return Flow::Continue;
      default:  // an action that sets variables prints nothing
        if (const Value value = evaluate(node, dot); node.variables.empty()) out_.append(to_text(value));
        return Flow::Next;
    }
  }

  // Forgets the variables that `work` declares.
  template <class Work>
  Flow scoped(Work work) {
    const size_t outer = variables_.size();
    const Flow flow = work();
    variables_.resize(outer);
    return flow;
  }

  Flow execute_all(const Node& block, const Value& dot) {
    for (const Node& statement : block.children)
      if (const Flow flow = execute(statement, dot); flow != Flow::Next) return flow;
    return Flow::Next;
  }

  Flow branch(const Node& node, const Value& dot) {
    const Value condition = evaluate(node.children[0], dot);
    if (!condition.truthy()) return execute(node.children[2], dot);
    return execute(node.children[1], node.kind == With ? condition : dot);
  }

  // Go visits a map in the order of its keys, and ranges over an integer n from 0 to n - 1.
  Flow range_loop(const Node& node, const Value& dot) {
    const Node& header = node.children[0];
    const Value subject = run_commands(header, dot);
    if (subject.is(Type::String) || subject.is(Type::Bool)) subject.fail_expecting("something to range over");
    const bool is_map = subject.is(Type::Dict);
    const bool is_count = subject.is(Type::Int);
    Values items = is_map ? jinja::to_pairs(subject).items() : subject.items();
    if (is_map) std::stable_sort(items.begin(), items.end(), jinja::less);
    const jinja::MemoryCharge held(items.size() * sizeof(Value));
    jinja::charge_steps(items.size());
    const int64_t count = is_count ? subject.integer : std::ssize(items);
    if (count <= 0) return execute(node.children[2], dot);
    for (int64_t i = 0; i < count; ++i) {
      const Value entry = is_count ? Value(i) : items[i];
      const Value key = is_map ? entry.items()[0] : Value(i);
      const Value item = is_map ? entry.items()[1] : entry;
      const Flow flow = scoped([&] {
        if (header.variables.size() == 2) bind(header, header.variables[0], key);
        if (!header.variables.empty()) bind(header, header.variables.back(), item);
        return execute(node.children[1], item);
      });
      if (flow == Flow::Break) break;
    }
    return Flow::Next;
  }

  Value& variable(std::string_view name) {
    for (size_t i = variables_.size(); i-- > 0;) {
      jinja::charge_steps_for_bytes(name.size());
      if (variables_[i].name == name) return variables_[i].value;
    }
    fail("the variable {:.60} is not declared", name);
  }

  void bind(const Node& pipeline, std::string_view name, const Value& value) {
    if (pipeline.text == ":=") variables_.push_back({name, {}});
    variable(name) = value;
  }

  Value evaluate(const Node& node, const Value& dot) {
    const jinja::RecursionGuard guard(depth_, jinja::kMaxRecursion);
    jinja::charge_steps(1);
    switch (node.kind) {
      case String:
        return Text(node.text, true);
      case Integer:
        return parse_integer(node.text);
      case Variable:
        return variable(node.text);
      case Call:
        return call(node, dot, std::nullopt);
      case Fields: {
        Value value = evaluate(node.children[0], dot);
        for (size_t i = 1; i < node.children.size(); ++i) value = field(value, node.children[i].text);
        return value;
      }
      case Pipeline: {
        Value value = run_commands(node, dot);
        for (const std::string& name : node.variables) bind(node, name, value);
        return value;
      }
      default:
        return dot;
    }
  }

  static int64_t parse_integer(std::string_view digits) {
    int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc() || end != digits.data() + digits.size()) fail("'{:.40}' is not a decimal integer", digits);
    return number;
  }

  Value run_commands(const Node& pipeline, const Value& dot) {
    Value value = evaluate(pipeline.children[0], dot);
    for (size_t i = 1; i < pipeline.children.size(); ++i) {
      if (pipeline.children[i].kind != Call) fail("only a function can follow '|'");
      value = call(pipeline.children[i], dot, value);
    }
    return value;
  }

  Value call(const Node& node, const Value& dot, const std::optional<Value>& piped) {
    const bool is_logical = node.text == "and" || node.text == "or";
    jinja::charge_steps(1);
    Values arguments;
    for (const Node& child : node.children) {
      arguments.push_back(evaluate(child, dot));
      if (is_logical && arguments.back().truthy() == (node.text == "or")) return arguments.back();  // short circuit
    }
    if (piped) arguments.push_back(*piped);
    if (!is_logical) return call_function(node.text, arguments, now_);
    if (arguments.empty()) fail("{} has too few arguments", node.text);
    return arguments.back();
  }

  const std::tm& now_;
  int& line_;
  Text& out_;
  int depth_ = 0;
  std::vector<Binding> variables_;
};

}  // namespace ix::go_template
