// Renders a Jinja AST by walking it: scopes, statements, expressions and macros.
#pragma once

#include <cassert>
#include <ctime>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "runtime/text/jinja/ast.h"
#include "runtime/text/jinja/filters.h"
#include "runtime/text/jinja/globals.h"

namespace ix::jinja {

class Evaluator {
 public:
  // `line` is kept at the current source line, for error messages.
  Evaluator(const std::tm& now, int& line) : now_(now), line_(line), scopes_(1) {
    for (const char* name : {"dict", "namespace", "raise_exception", "range", "strftime_now"})
      define(name, {Type::Function, {}, Text(name)});
    for (const char* name : {"true", "True"}) define(name, true);
    for (const char* name : {"false", "False"}) define(name, false);
    for (const char* name : {"none", "None"}) define(name, Value::none());
  }

  // `name` must outlive the evaluator.
  void define(std::string_view name, Value value) {
    charge_steps_for_bytes(name.size());
    scopes_.back().variables[name].value = std::move(value);
  }

  Text run(const Node& root) {
    Text out;
    if (execute(root, out) != Flow::Next) fail("break or continue is outside a loop");
    return out;
  }

 private:
  using enum Node::Kind;
  enum class Flow { Next, Break, Continue };

  struct Variable {
    Value value;
    MemoryCharge charge{2 * sizeof(Variable)};
  };
  struct Scope {
    std::unordered_map<std::string_view, Variable> variables;
    size_t parent = 0;
  };
  struct Closure {
    const Node* macro;
    size_t scope;
    MemoryCharge charge{sizeof(Closure)};
  };

  // Runs `work` in a new scope that sees `parent`'s variables.
  template <class Work>
  auto scoped(size_t parent, Work work) {
    scopes_.push_back({{}, parent});
    auto result = work();
    scopes_.pop_back();
    return result;
  }
  [[nodiscard]] size_t innermost() const { return scopes_.size() - 1; }

  [[nodiscard]] Value look_up(std::string_view name) const {
    for (size_t at = innermost();; at = scopes_[at].parent) {
      charge_steps_for_bytes(name.size());
      if (const auto found = scopes_[at].variables.find(name); found != scopes_[at].variables.end())
        return found->second.value;
      if (at == 0) return Value::undefined(name);
    }
  }

  Flow execute(const Node& node, Text& out) {
    const RecursionGuard guard(depth_, kMaxRecursion);
    line_ = node.line;
    charge_steps(1);
    switch (node.kind) {
      case Block:
        return execute_all(node, out);
      case Capture:
        return scoped(innermost(), [&] { return execute_all(node, out); });
      case If:
        for (size_t i = 0; i < node.children.size(); i += 2) {
          if (i + 1 == node.children.size()) return execute(node[i], out);
          if (evaluate(node[i]).truthy()) return execute(node[i + 1], out);
        }
        break;
      case For:
        return for_loop(node, out);
      case Set:
        if (node[0].is(Attribute) && is_sum(node[1])) {
          assign_sum(node[0], node[1]);
        } else {
          assign(node[0], evaluate(node[1]));
        }
        break;
      case Macro:
        define(node.text, evaluate(node));
        break;
      case Break:
        return Flow::Break;
      case Continue:
        return Flow::Continue;
      default:
        out.append(to_string(evaluate(node)).text());
    }
    return Flow::Next;
  }

  Flow execute_all(const Node& block, Text& out) {
    for (const Node& statement : block.children) {
      const MemoryCharge output_so_far(2 * out.size());  // the bytes and their trust bits
      if (const Flow flow = execute(statement, out); flow != Flow::Next) return flow;
    }
    return Flow::Next;
  }

  Flow for_loop(const Node& node, Text& out) {
    const Node& target = node[0];
    const Node& condition = node[2];
    Value list = to_list(evaluate(node[1]));
    if (!condition.is(Absent)) {
      Values kept;
      for (const Value& entry : list.items()) {
        const bool passes = scoped(innermost(), [&] {
          assign(target, entry);
          return evaluate(condition).truthy();
        });
        if (passes) kept.push_back(entry);
      }
      list = {Type::List, std::move(kept)};
    }
    if (list.items().empty()) return scoped(innermost(), [&] { return execute(node[4], out); });
    for (size_t i = 0; i < list.items().size(); ++i) {
      const Flow flow = scoped(innermost(), [&] {
        define("loop", list.retyped(Type::Loop, i));
        assign(target, list.items()[i]);
        return execute(node[3], out);
      });
      if (flow == Flow::Break) break;
    }
    return Flow::Next;
  }

  void assign(const Node& target, const Value& value) {
    if (target.is(Name)) return define(target.text, value);
    if (target.is(Attribute)) {
      const Value owner = evaluate(target[0]);
      if (!owner.is(Type::Namespace)) owner.fail_expecting("a namespace");
      Values entries = namespaces_[owner.integer].items();
      put_key(entries, Text(target.text), value);
      namespaces_[owner.integer] = {Type::Dict, std::move(entries)};
      return;
    }
    const Value list = to_list(value);
    if (list.items().size() != target.children.size())
      fail("expected {} values to unpack, not {}", target.children.size(), list.items().size());
    for (size_t i = 0; i < list.items().size(); ++i) assign(target[i], list.items()[i]);
  }

  static bool is_sum(const Node& node) { return node.is(Binary) && node.text == "+"; }

  // Templates gather their tools with ns.text = ns.text + more, which would be quadratic if the text were copied.
  void assign_sum(const Node& target, const Node& sum) {
    std::vector<const Node*> terms;  // after the first, from right to left
    const Node* first = &sum;
    for (; is_sum(*first); first = &(*first)[0]) terms.push_back(&(*first)[1]);
    Value start = evaluate(*first);
    const bool is_text = start.is(Type::String);
    Value total = is_text ? Value(Text()) : start;
    total.is_markup = start.is_markup;
    for (size_t i = terms.size(); i-- > 0;) total = arithmetic("+", total, evaluate(*terms[i]));
    if (!is_text) return assign(target, total);
    if (start.is_markup || total.is_markup) return assign(target, arithmetic("+", start, total));
    assign(target, Value());  // `start` becomes the text's only holder, so append() need not copy it
    start.append(total.text());
    assign(target, start);
  }

  Value evaluate(const Node& node) {
    const RecursionGuard guard(depth_, kMaxRecursion);
    line_ = node.line;
    charge_steps(1);
    switch (node.kind) {
      case String:
        return Text(node.text, true);
      case Number:
        return parse_number(node.text);
      case Name:
        return look_up(node.text);
      case List:
      case Tuple:
      case Dict:
        return collection(node);
      case Attribute:
      case Item:
        return member(node);
      case Slice: {
        const Values parts = arguments(node, 0).positional;
        return slice(parts[0], parts[1], parts[2], parts[3]);
      }
      case Call:
      case Filter:
      case Test:
        return call(node);
      case Unary:
      case Binary:
        return operation(node);
      case Comparison:
        return comparison(node);
      case Conditional:
        return evaluate(node[evaluate(node[0]).truthy() ? 1 : 2]);
      case Capture:
        return run(node);
      case Macro:
        closures_.push_back({&node, innermost()});
        return Value::handle(Type::Macro, closures_.size() - 1);
      default:
        return {};
    }
  }

  Value collection(const Node& node) {
    Values items = arguments(node, 0).positional;
    if (!node.is(Dict)) return {node.is(List) ? Type::List : Type::Tuple, std::move(items)};
    Values entries;
    for (size_t i = 0; i < items.size(); i += 2) put_key(entries, items[i], items[i + 1]);
    return {Type::Dict, std::move(entries)};
  }

  // x.name prefers a method and x["name"] an item, but each falls back on the other.
  Value member(const Node& node) {
    const Value owner = evaluate(node[0]);
    const Value key = node.is(Item) ? evaluate(node[1]) : Text(node.text);
    Value found = item(owner.is(Type::Namespace) ? namespaces_[owner.integer] : owner, key);
    if ((node.is(Attribute) || !found.is_defined()) && has_method(owner, key.view()))
      return {Type::Function, {owner}, key.text()};
    return found;
  }

  Value operation(const Node& node) {
    const std::string_view op = node.text;
    Value left = evaluate(node[0]);
    if (op == "not") return !left.truthy();
    if (node.is(Unary))
      return arithmetic("*", int64_t{op == "-" ? -1 : 1}, left.is_integral() ? left : left.as_number());
    if (op == "and" || op == "or") return left.truthy() == (op == "or") ? left : evaluate(node[1]);
    const Value right = evaluate(node[1]);
    return op == "~" ? concatenate(to_string(left), to_string(right)) : arithmetic(op, left, right);
  }

  bool comparison(const Node& node) {
    Value left = evaluate(node[0]);
    for (size_t i = 1; i < node.children.size(); ++i) {
      Value right = evaluate(node[i][0]);
      if (!compare(node[i].text, left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  // Evaluates the children from `first` on, as the arguments of a call.
  Arguments arguments(const Node& node, size_t first) {
    Arguments out;
    for (size_t i = first; i < node.children.size(); ++i) {
      const Node& child = node[i];
      const MemoryCharge arguments_so_far(out.bytes());
      const Value value = evaluate(child.is(Keyword) || child.is(Spread) ? child[0] : child);
      if (child.is(Keyword)) {
        out.named.emplace_back(Text(child.text), value);
      } else if (!child.is(Spread)) {
        out.positional.push_back(value);
      } else if (child.text == "**") {
        const Value pairs = to_pairs(value);
        charge_steps(pairs.items().size());
        for (const Value& pair : pairs.items()) out.named.emplace_back(pair.items()[0], pair.items()[1]);
      } else {
        const Value list = to_list(value);
        charge_steps(list.items().size());
        for (const Value& entry : list.items()) out.positional.push_back(entry);
      }
    }
    return out;
  }

  // Whether a call is ns.list.append(x) or ns.list.pop(i), as in the Kimi templates that llama.cpp distributes.
  bool is_list_mutation(const Node& call) {
    const Node& method = call[0];
    return call.is(Call) && method.is(Attribute) && is_among(method.text, "append pop") && method[0].is(Attribute) &&
           method[0][0].is(Name) && evaluate(method[0][0]).is(Type::Namespace) && evaluate(method[0]).is(Type::List);
  }

  // The namespace gets a changed copy, so other holders of the list keep the old one.
  Value mutate_list(const Node& method, const Arguments& args) {
    Values items = evaluate(method[0]).items();
    Value result = Value::none();
    if (method.text == "append") {
      items.push_back(args.get(0, ""));
    } else {
      const int64_t index = args.get(0, "", int64_t{-1}).as_integer();
      const int64_t at = index < 0 ? index + std::ssize(items) : index;
      if (at < 0 || at >= std::ssize(items)) fail("pop() finds no item at {}", index);
      result = items[at];
      items.erase(items.begin() + at);
    }
    assign(method[0], {Type::List, std::move(items)});
    return result;
  }

  Value call(const Node& node) {
    if (is_list_mutation(node)) return mutate_list(node[0], arguments(node, 1));
    const Value subject = evaluate(node[0]);
    const Arguments args = arguments(node, 1);
    const MemoryCharge held(args.bytes());
    line_ = node.line;
    if (node.is(Filter)) return apply_filter(node.text, subject, args);
    if (node.is(Test)) return apply_test(node.text, subject, args);
    if (subject.is(Type::Macro)) return call_macro(closures_[subject.integer], args);
    if (!subject.is(Type::Function)) subject.fail_expecting("a function");
    return subject.items().empty() ? call_global(subject.view(), args)
                                   : call_method(subject.items()[0], subject.view(), args);
  }

  Value call_macro(const Closure& closure, const Arguments& args) {
    constexpr int kLeftOut = 1;  // tells a missing argument, which gets the default, from an undefined one
    const Node& macro = *closure.macro;
    const size_t parameters = macro.children.size() - 1;
    if (args.positional.size() > parameters) fail("{:.60} takes at most {} arguments", macro.text, parameters);
    return scoped(std::min(closure.scope, innermost()), [&] {  // a namespace can carry a macro out of its scope
      if (macro.text != "caller") define("caller", args.get(npos, "caller", Value::undefined("caller")));
      for (size_t i = 0; i < parameters; ++i) {
        const Value value = args.get(i, macro[i].text, Value::handle(Type::Undefined, kLeftOut));
        const bool left_out = !value.is_defined() && value.integer == kLeftOut;
        define(macro[i].text, left_out ? evaluate(macro[i][0]) : value);
      }
      return evaluate(macro[parameters]);
    });
  }

  Value call_global(std::string_view name, const Arguments& args) {
    if (name == "raise_exception") raise_exception(args);
    if (name == "range") return range(args);
    if (name == "strftime_now") return strftime_now(args, now_);
    if (name == "dict") return make_dict(args);
    assert(name == "namespace");
    namespaces_.push_back(make_dict(args));
    return Value::handle(Type::Namespace, namespaces_.size() - 1);
  }

  const std::tm& now_;
  int& line_;
  int depth_ = 0;
  std::vector<Scope> scopes_;
  std::vector<Closure> closures_;
  Values namespaces_;  // a dict for each namespace handle
};

}  // namespace ix::jinja
