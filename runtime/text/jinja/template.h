// A Jinja template: parsed once, rendered from JSON variables on any thread.
#pragma once

#include <ctime>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/evaluator.h"
#include "runtime/text/jinja/parser.h"
#include "runtime/text/json.h"

namespace ix::jinja {

// Whether a string among the variables is trusted like the template's own text. A variable itself is at depth 0.
using TrustRule = std::function<bool(std::string_view key, std::string_view text, int depth)>;

// Error messages quote the template, whose control characters must not reach the terminal.
inline std::string one_line(std::string_view message) {
  std::string line;
  for (size_t at = 0; at < message.size();) {
    const Character next = character_at(message, at);
    line += utf8proc_category(next.code) == UTF8PROC_CATEGORY_CC ? " " : to_utf8(next.code);
    at += next.size;
  }
  return line;
}

// Runs `work(line)` with a fresh step budget. `work` keeps `line` current, and an error gets that number as a prefix.
template <class Work>
std::invoke_result_t<Work, int&> with_line_numbers(Work work) {
  int line = 1;
  Budget::steps = 0;
  try {
    return work(line);
  } catch (const RaisedException& raised) {
    throw RaisedException(one_line(raised.what()));
  } catch (const Error& error) {
    fail("line {}: {}", line, one_line(error.what()));
  }
}

inline Value to_value(const Json& json, std::string_view key, int depth, const TrustRule& trusts) {
  if (depth > kMaxNesting) fail("its data nests more than {} levels deep", kMaxNesting);
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    return Text(text, trusts(key, text, depth));
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer() && json.get<double>() < 0x1p63) return json.get<int64_t>();  // else it overflows
  if (json.is_number()) return json.get<double>();
  if (json.is_null()) return Value::none();
  Values items;
  for (auto entry = json.begin(); entry != json.end(); ++entry) {
    if (json.is_object()) items.emplace_back(Text(entry.key()));
    items.push_back(to_value(*entry, json.is_object() ? std::string_view(entry.key()) : "", depth + 1, trusts));
  }
  return {json.is_object() ? Type::Dict : Type::List, std::move(items)};
}

// Errors read "line 3: cause". A RaisedException holds the template's own words.
class Template {
 public:
  explicit Template(std::string_view source) {
    if (source.size() > kMaxSourceBytes) fail("it is longer than {} MiB", kMaxSourceBytes >> 20);
    root_ = with_line_numbers([&](int& line) { return Parser(source, line).run(); });
  }

  [[nodiscard]] std::vector<TextRun> render(const Json& variables, const TrustRule& trusts, const std::tm& now) const {
    return with_line_numbers([&](int& line) {
      Evaluator evaluator(now, line);
      for (const auto& [name, json] : variables.get_ref<const Json::object_t&>())
        evaluator.define(name, to_value(json, name, 0, trusts));
      return evaluator.run(root_).runs();
    });
  }

 private:
  Node root_;
};

}  // namespace ix::jinja
