// Jinja's values, which are Python's. All but namespaces are immutable, as in Transformers' sandbox.
#pragma once

#include <cassert>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/strings.h"
#include "runtime/text/jinja/text.h"

namespace ix::jinja {

// clang-format off
enum class Type {
  Undefined,  // text: the name that was not found
  None, Bool, Int, Float, String, List, Tuple,
  Generator,  // what map and select give: a list that is true even if empty
  Dict,       // items: alternating keys and values, in insertion order
  Loop,       // the variable `loop`. items: the sequence; integer: the index
  Namespace,  // integer: a handle. The evaluator owns the namespace, so that values form no cycles
  Macro,      // integer: a handle to its closure
  Function,   // text: its name; items: `self`, if it is a bound method
};
// clang-format on

class Value;
using Values = std::vector<Value>;

class Value {
 public:
  Type type = Type::Undefined;
  bool is_markup = false;  // Jinja2's Markup: a string from the filter `safe` or `escape`
  int64_t integer = 0;     // also holds a Bool
  double real = 0;

  Value() = default;
  Value(bool truth) : type(Type::Bool), integer(truth) {}
  Value(int64_t number) : type(Type::Int), integer(number) {}
  Value(double number) : type(Type::Float), real(number) {}
  Value(const char*) = delete;  // it would silently become a Bool
  Value(Text text) : Value(Type::String, {}, std::move(text)) {}
  Value(Type kind, Values items, Text text = {});

  static Value none() { return handle(Type::None, 0); }
  static Value undefined(std::string_view name) { return {Type::Undefined, {}, Text(name)}; }
  static Value count(size_t number) { return static_cast<int64_t>(number); }
  static Value handle(Type kind, size_t number) { return Value().retyped(kind, number); }

  // Shares the text and items, under another type and `integer`.
  [[nodiscard]] Value retyped(Type kind, size_t number = 0) const {
    Value other = *this;
    other.type = kind;
    other.integer = static_cast<int64_t>(number);
    return other;
  }

  // Appends to a string, with copy-on-write.
  void append(const Text& more);

  [[nodiscard]] const Text& text() const { return body().text; }
  [[nodiscard]] std::string_view view() const { return text().view(); }
  [[nodiscard]] const Values& items() const { return body().items; }

  [[nodiscard]] bool is(Type kind) const { return type == kind; }
  [[nodiscard]] bool is_defined() const { return !is(Type::Undefined); }
  [[nodiscard]] bool has_value() const { return is_defined() && !is(Type::None); }
  [[nodiscard]] bool is_integral() const { return is(Type::Bool) || is(Type::Int); }
  [[nodiscard]] bool is_number() const { return is_integral() || is(Type::Float); }
  [[nodiscard]] bool is_list() const { return is(Type::List) || is(Type::Tuple); }
  [[nodiscard]] bool is_sized() const { return is_list() || is(Type::String) || is(Type::Dict) || !is_defined(); }
  [[nodiscard]] bool is_iterable() const { return is_sized() || is(Type::Generator); }

  [[nodiscard]] bool truthy() const {
    if (is_number()) return as_number() != 0;
    if (!has_value()) return false;
    return !is_sized() || !view().empty() || !items().empty();
  }

  // These three fail if the value has another type.
  [[nodiscard]] double as_number() const {
    if (!is_number()) fail_expecting("a number");
    return is(Type::Float) ? real : static_cast<double>(integer);
  }
  [[nodiscard]] int64_t as_integer() const {
    if (!is_integral()) fail_expecting("an integer");
    return integer;
  }
  [[nodiscard]] const Text& as_string() const {
    if (!is(Type::String)) fail_expecting("a string");
    return text();
  }

  [[nodiscard]] const char* type_name() const {
    constexpr const char* kNames[] = {"undefined", "none", "boolean", "integer",   "float", "string",  "list", "tuple",
                                      "generator", "dict", "loop",    "namespace", "macro", "function"};
    return kNames[static_cast<int>(type)];
  }

  [[noreturn]] void fail_expecting(std::string_view wanted) const {
    if (!is_defined() && !view().empty()) fail("'{:.60}' is undefined", view());
    fail("expected {}, not {}", wanted, type_name());
  }

 private:
  struct Body {
    MemoryCharge charge{0};
    Values items;
    Text text;
    int depth = 0;  // of nesting; it is bounded because printing, comparing and freeing recurse
  };

  static const Body kEmpty;
  [[nodiscard]] const Body& body() const { return body_ ? *body_ : kEmpty; }

  std::shared_ptr<Body> body_;
};

inline const Value::Body Value::kEmpty{};

inline Value::Value(Type kind, Values items, Text text) : type(kind) {
  charge_steps(1 + items.size() / 4 + text.size() / 32);  // a large string comes as fresh pages, which are slow
  int depth = 0;
  for (const Value& item : items) depth = std::max(depth, item.body().depth + 1);
  if (depth > kMaxNesting) fail("its data nests more than {} levels deep", kMaxNesting);
  MemoryCharge charge(sizeof(Body) + items.size() * sizeof(Value) + 2 * text.size());
  body_ = std::make_shared<Body>(Body{std::move(charge), std::move(items), std::move(text), depth});
}

inline void Value::append(const Text& more) {
  assert(is(Type::String));
  if (body_.use_count() != 1) *this = Value(Type::String, {}, text());
  charge_steps(more.size() / 32);
  body_->text.append(more);
  body_->charge = MemoryCharge(sizeof(Body) + 2 * body_->text.size());
}

// The arguments of a call: Python's args and kwargs.
struct Arguments {
  Values positional;
  std::vector<std::pair<Value, Value>> named;

  // The argument at `position`, or else the keyword argument `name`.
  [[nodiscard]] Value get(size_t position, std::string_view name, Value fallback = {}) const {
    if (position < positional.size()) return positional[position];
    for (const auto& [key, value] : named) {
      charge_steps(1);
      if (key.view() == name) return value;
    }
    return fallback;
  }

  [[nodiscard]] size_t bytes() const { return (positional.size() + 2 * named.size()) * sizeof(Value); }

  [[nodiscard]] Arguments without_first(size_t count) const {
    const auto skipped = static_cast<ptrdiff_t>(std::min(count, positional.size()));
    return {{positional.begin() + skipped, positional.end()}, named};
  }
};

}  // namespace ix::jinja
